import pytest
import torch
from torch.testing import assert_close

from tests.ecosystem import distributed
from tests.processes import TORCHRUN, build_accelerate_command, run_python


@pytest.mark.parametrize("launcher", ["torchrun", "accelerate"])
def test_two_processes_equal_one_with_the_doubled_batch(launcher, checkpoint, dataset, tmp_path):
    dataset.save_to_disk(tmp_path / "data")
    command = TORCHRUN if launcher == "torchrun" else build_accelerate_command()
    run_python(*command, distributed.__file__, checkpoint, tmp_path / "data", tmp_path / "results.pt")
    process_count, results = torch.load(tmp_path / "results.pt")
    assert process_count == 2
    assert_close(results, distributed.compute_updates(checkpoint, dataset, tmp_path)[0], atol=1e-5, rtol=1e-4)
