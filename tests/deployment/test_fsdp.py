"""Two ranks whose documents need different numbers of encoder calls, chunks and recomputations."""

import multiprocessing
import os
import socket
from copy import copy
from dataclasses import replace

import pytest
import torch.distributed as dist
from accelerate import DistributedType, FullyShardedDataParallelPlugin, PartialState
from accelerate.state import AcceleratorState
from datasets import Dataset
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification

from graphtree_hf.batching import device_limits
from graphtree_hf.training import GraphTreeArguments, GraphTreeTrainer
from tests.builders import TEXTS
from tests.deployment.markers import slow
from tests.test_token_budget import BUDGET, build_text

TIMEOUT_SECONDS = 200
ROWS = {"text": [build_text(0, 0, 9), TEXTS[2], "Add the flour.", build_text(1, 1, 6)], "label": [0, 0, 1, 1]}


def run_on_two_ranks(function):
    def run_rank(rank):
        addresses = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        os.environ.update(addresses, RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
        os.environ["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]
        AcceleratorState._reset_state(reset_partial_state=True)
        function()

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    processes = [multiprocessing.get_context("fork").Process(target=run_rank, args=[rank]) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(TIMEOUT_SECONDS)
        process.kill()
    assert [process.exitcode for process in processes] == [0, 0]


def enable_fsdp_on_cpu(trainer):
    """Accelerate ignores `fsdp` on a CPU. This is the state that it sets on GPUs."""
    PartialState().distributed_type = trainer.accelerator.state.distributed_type = DistributedType.FSDP
    trainer.accelerator.state.fsdp_plugin = FullyShardedDataParallelPlugin(**trainer.args.fsdp_plugin_args)
    trainer.is_fsdp_enabled = True


@pytest.mark.parametrize(
    "settings",
    [
        {"token_budget": BUDGET},
        pytest.param({"gradient_checkpointing": True, "gradient_accumulation_steps": 2}, marks=slow),
        pytest.param({"fsdp_config": {"auto_wrap_policy": "NO_WRAP"}}, marks=slow),
        pytest.param({"fsdp_config": {"activation_checkpointing": True}}, marks=slow),
    ],
    ids=str,
)
def test_two_sharded_ranks_equal_one_process(settings, build_model, processor, tmp_path, monkeypatch):
    limits = replace(device_limits.CPU_LIMITS, max_call_tokens=32, max_stored_tokens=32)
    monkeypatch.setattr(device_limits, "CPU_LIMITS", limits)
    rows = Dataset.from_dict(ROWS)

    def train_and_save(name, batch_size, **flags):
        flags |= {"per_device_train_batch_size": batch_size, "per_device_eval_batch_size": batch_size}
        flags |= {"max_steps": 2, "optim": "sgd", "learning_rate": 0.1, "train_sampling_strategy": "sequential"}
        args = GraphTreeArguments(tmp_path / name, use_cpu=True, **flags, **settings)
        trainer = GraphTreeTrainer(build_model(), args, None, rows, rows, copy(processor))
        if args.fsdp:
            enable_fsdp_on_cpu(trainer)
        trainer.train()
        assert isinstance(trainer.model.get_input_embeddings(), FSDPModule) == bool(args.fsdp)
        trainer.save_model()

    train_and_save("single", batch_size=2)
    run_on_two_ranks(lambda: train_and_save("sharded", batch_size=1, fsdp=True))
    actual, expected = (AutoModelForSequenceClassification.from_pretrained(tmp_path / n) for n in ("sharded", "single"))
    assert_close(actual.state_dict(), expected.state_dict(), atol=1e-5, rtol=1e-4)
    assert actual.ngram_head and actual.config.ngram_weight == pytest.approx(expected.config.ngram_weight, rel=1e-3)


def test_wrapping_the_trees_alone_is_refused(model, processor):
    batch = processor(TEXTS[0], return_tensors="pt")

    def run_forward():
        dist.init_process_group("gloo")
        fully_shard(model.graphtree.score.trees)
        with pytest.raises(ValueError, match="TRANSFORMER_BASED_WRAP"):
            fully_shard(model)(**batch)

    run_on_two_ranks(run_forward)
