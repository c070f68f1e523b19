import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.testing import assert_close

from tests.deployment.documents import DOCUMENTS
from tests.processes import ROOT, run_python_code

RUN_ON_LOCAL_CLUSTER = """
    import os, subprocess, sys, ray
    context = ray.init(address="local", num_cpus=3, include_dashboard=False, object_store_memory=200_000_000)
    address = context.address_info["gcs_address"]
    assert address.startswith("127.0.0.1:"), address
    subprocess.run([sys.executable, *sys.argv[1:]], env=os.environ | {"RAY_ADDRESS": address}, check=True)
"""


def test_ray_data_writes_each_prediction_once(any_checkpoint, expected_logits, tmp_path):
    pytest.importorskip("ray")
    texts = [*DOCUMENTS, "", None]
    (tmp_path / "input").mkdir()
    for first_id in (0, 1):
        table = pa.table({"id": range(first_id, len(texts), 2), "text": texts[first_id::2]})
        pq.write_table(table, tmp_path / "input" / f"{first_id}.parquet")
    # Without this file Ray asks the cloud providers' metadata services where it runs, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    run_python_code(
        RUN_ON_LOCAL_CLUSTER,
        *(ROOT / "examples" / "ray_predict.py", any_checkpoint, tmp_path / "input", tmp_path / "output", "--actors=2"),
        HOME=str(tmp_path),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On every system, this makes the node's address the loopback one.
    )
    rows = [json.loads(line) for path in (tmp_path / "output").iterdir() for line in path.read_text().splitlines()]
    rows.sort(key=lambda row: row["id"])
    assert [row["id"] for row in rows] == list(range(len(texts))) and all("error" in row for row in rows[-2:])
    assert_close(torch.tensor([row["score"] for row in rows[:-2]]), expected_logits.softmax(1).amax(1))
