import asyncio
import json
import runpy
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
import torch
from aiohttp import ClientSession
from aiohttp.test_utils import TestServer
from torch.testing import assert_close

from tests.builders import LABELS
from tests.deployment.documents import DOCUMENTS
from tests.processes import ROOT

SERVICE = runpy.run_path(Path(ROOT, "examples", "service.py"))


@asynccontextmanager
async def start_service(model, processor):
    # aiohttp's TestClient keeps every response, which would count as the service's memory.
    application = SERVICE["create_application"](model, processor)
    async with TestServer(application, host="127.0.0.1") as server, ClientSession(server.make_url("/")) as client:
        yield client


async def post_body(client, body):
    async with client.post("/predict", data=body) as response:
        return response.status, await response.text()


def test_concurrent_requests_are_batched_and_memory_is_flat(saved_model, saved_processor, expected_logits):
    batch_sizes, memory_sizes = [], []
    saved_model.register_forward_hook(lambda _, inputs, output: batch_sizes.append(len(output.logits)))

    async def send_requests():
        async with start_service(saved_model, saved_processor) as client:
            for round_index in range(6):
                texts = [*DOCUMENTS, *(f"Case x{round_index}y{index} was heard." for index in range(18))]
                responses = await asyncio.gather(*(post_body(client, text) for text in texts))
                assert {status for status, _ in responses} == {200}
                scores = [json.loads(body)["score"] for _, body in responses[: len(DOCUMENTS)]]
                assert_close(torch.tensor(scores), expected_logits.softmax(1).amax(1))
                memory_sizes.append(psutil.Process().memory_info().rss)

    asyncio.run(send_requests())
    assert 1 < max(batch_sizes) <= SERVICE["MAX_BATCH_SIZE"]
    assert memory_sizes[-1] - memory_sizes[2] < 30_000_000


def test_bad_requests_and_model_failures_leave_the_service_running(model, processor):
    async def send_requests():
        is_answered = asyncio.Event()

        async def stream_unfinished_body():
            yield b"word " * (SERVICE["MAX_BODY_BYTES"] // 4)
            await is_answered.wait()

        async with start_service(model, processor) as client:
            assert (await post_body(client, stream_unfinished_body()))[0] == 413
            is_answered.set()
            responses = await asyncio.gather(*(post_body(client, body) for body in (b"\xff", " ", DOCUMENTS[0])))
            assert [status for status, _ in responses] == [400, 422, 200]
            with model.register_forward_pre_hook(lambda *_: 1 / 0):
                assert (await post_body(client, DOCUMENTS[0]))[0] == 500
            assert (await post_body(client, DOCUMENTS[0]))[0] == 200

    asyncio.run(send_requests())


def test_a_busy_service_refuses_requests_and_answers_health_checks(model, processor):
    limit, is_released = SERVICE["MAX_PENDING_REQUESTS"], threading.Event()

    def wait_for_release(*_):
        is_released.wait(60)

    async def send_requests():
        async with start_service(model, processor) as client:
            model.register_forward_pre_hook(wait_for_release)
            requests = [asyncio.create_task(post_body(client, "Yes.")) for _ in range(limit + 1)]
            assert (await next(asyncio.as_completed(requests)))[0] == 503
            assert (await client.get("/health")).status == 200
            is_released.set()
            assert [status for status, _ in await asyncio.gather(*requests)].count(200) == limit

    asyncio.run(send_requests())


def test_the_endpoint_handler_returns_json_predictions(any_checkpoint, expected_logits):
    handler = runpy.run_path(Path(ROOT, "examples", "handler.py"))["EndpointHandler"](any_checkpoint)
    *rows, blank = json.loads(json.dumps(handler({"inputs": [*DOCUMENTS, ""], "parameters": {"top_k": 2}})))
    assert_close(torch.tensor([row["score"] for row in rows]), expected_logits.softmax(1).amax(1))
    assert {each["label"] for each in rows[0]["top"]} == set(LABELS) and "blank" in blank["error"]
    assert [row["label"] for row in handler({"inputs": DOCUMENTS[0]})] == [rows[0]["label"]]
    for data in ({"inputs": {"text": "Yes."}}, {"inputs": "Yes.", "parameters": {"truncation": True}}):
        with pytest.raises(ValueError, match=r'"inputs" must be|only "top_k"'):
            handler(data)
