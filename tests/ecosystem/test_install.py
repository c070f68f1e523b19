"""The package as others install it, away from this checkout."""

import shutil
import subprocess

import pytest

from tests.builders import TEXTS
from tests.processes import ROOT, run_python, run_python_code


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_copy_trains_and_predicts(source, encoder, tmp_path):
    clone, site, pip = tmp_path / "clone", tmp_path / "site", ("-m", "pip", "--quiet", "--no-cache-dir")
    offline_flags = ("--no-deps", "--no-build-isolation", "--no-index")
    shutil.copytree(ROOT / "graphtree_hf", clone / "graphtree_hf", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    if source == "wheel":
        run_python(*pip, "wheel", *offline_flags, "--wheel-dir", tmp_path, clone)
        [requirement] = tmp_path.glob("*.whl")
    else:
        for command in (
            "init",
            "add .",
            "-c user.name=test -c user.email=test@example.com commit --no-gpg-sign -m all",
        ):
            subprocess.run(["git", *command.split()], cwd=clone, check=True, capture_output=True)
        requirement = f"git+{clone.as_uri()}"
    run_python(*pip, "install", *offline_flags, "--target", site, requirement)
    shutil.rmtree(clone)

    for index, text in enumerate(TEXTS * 2):
        (tmp_path / "data" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / "ab"[index % 2] / f"{index}.txt").write_text(f"{text} {index}")
    code = """
        import importlib.metadata, sys, graphtree_hf
        [script] = importlib.metadata.distribution("graphtree_hf").entry_points
        script.load()(["train", "data", "--output", "out", "--encoder", sys.argv[1], "--max-steps", "1"])
        script.load()(["predict", "out", "data/a/0.txt"])
        script.load()(["explain", "out", "data/a/0.txt", "--html", "page.html"])
        print(graphtree_hf.__file__)
    """
    lines = run_python_code(code, encoder, cwd=tmp_path, PYTHONPATH=str(site)).splitlines()
    assert lines[1].startswith('{"id": "data/a/0.txt", "label": ') and lines[-1].startswith(str(site))
    assert (site / "graphtree_hf" / "parsing" / "bundled" / "NOTICE").exists() and (tmp_path / "page.html").exists()
