"""Push a run's model to the Hub. The login and the repository are checked before training."""

from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError, LocalTokenNotFoundError
from transformers import TrainingArguments

from .checkpoints import MODEL_FILES


def prepare_repository(args: TrainingArguments) -> str:
    """Create the repository and its branch if they are missing, check write access, and return the repository's id."""
    api, name = HfApi(token=args.hub_token), args.hub_model_id or Path(args.output_dir).resolve().name
    try:
        api.whoami()
        repository = api.create_repo(name, private=args.hub_private_repo, exist_ok=True).repo_id
        api.auth_check(repository, write=True)
        if args.hub_private_repo and not api.model_info(repository).private:
            raise ValueError(f"hub_private_repo=True, but {repository} exists and is public. Change --hub-model-id.")
        if args.hub_revision and not args.hub_revision.startswith("refs/pr/"):
            api.create_branch(repository, branch=args.hub_revision, exist_ok=True)
    except (LocalTokenNotFoundError, HfHubHTTPError) as error:
        raise OSError(
            f"--push-to-hub cannot write to {name} ({' '.join(str(error).split())}). Run `hf auth login` with a write "
            "token, or change --hub-model-id."
        ) from None
    return repository


def upload_model(args: TrainingArguments, repository: str, file_names: list[str]) -> None:
    """Upload `file_names` from `args.output_dir` in one commit, which also deletes the previous model's other files."""
    HfApi(token=args.hub_token).upload_folder(
        repo_id=repository,
        folder_path=args.output_dir,
        revision=args.hub_revision,
        allow_patterns=file_names,
        delete_patterns=list(MODEL_FILES),
    )
