"""Classify Parquet files that have `id` and `text` columns on a running Ray cluster, and write JSON Lines.

python examples/ray_predict.py CHECKPOINT INPUT OUTPUT_DIRECTORY [--actors N] [--gpus-per-actor 1]

Every node needs the package, and access to the three paths.
"""

import argparse
import json

import pyarrow as pa
import ray

DOCUMENTS_PER_BATCH = 128


class Classifier:
    """Ray builds one for each actor, so each loads the checkpoint once."""

    def __init__(self, checkpoint: str, device: str) -> None:
        from graphtree_hf import GraphTreeForSequenceClassification, GraphTreeProcessor

        self.model = GraphTreeForSequenceClassification.from_pretrained(checkpoint).to(device)
        self.processor = GraphTreeProcessor.from_pretrained(checkpoint)
        self.processor.worker_count = 1  # Ray has given the other cores to other actors.

    def __call__(self, batch: pa.Table) -> dict[str, list[str]]:
        from graphtree_hf.training import predict

        documents = zip(batch["id"].to_pylist(), batch["text"].to_pylist(), strict=True)
        predictions = predict(self.model, self.processor, documents, on_error="record")
        # A row with an error has other fields than a prediction, and the rows of a table must share a schema.
        return {"line": [json.dumps(prediction, default=str) for prediction in predictions]}


class LineDatasink(ray.data.datasource.BlockBasedFileDatasink):
    def write_block_to_file(self, block: ray.data.block.BlockAccessor, file: pa.NativeFile) -> None:
        file.write("".join(f"{line}\n" for line in block.to_arrow()["line"].to_pylist()).encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkpoint", "input", "output_directory"):
        parser.add_argument(name)
    parser.add_argument("--actors", type=int, default=1)
    parser.add_argument("--gpus-per-actor", type=float, default=0)
    args = parser.parse_args()

    ray.init(address="auto")
    ray.data.read_parquet(args.input).select_columns(["id", "text"]).map_batches(
        Classifier,
        fn_constructor_args=(args.checkpoint, "cuda" if args.gpus_per_actor else "cpu"),
        compute=ray.data.ActorPoolStrategy(size=args.actors),
        batch_size=DOCUMENTS_PER_BATCH,
        batch_format="pyarrow",
        num_cpus=1,
        num_gpus=args.gpus_per_actor,
    ).write_datasink(LineDatasink(args.output_directory, file_format="jsonl", mode=ray.data.SaveMode.ERROR))
