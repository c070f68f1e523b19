"""An HTTP service that batches concurrent requests. It needs aiohttp.

python examples/service.py CHECKPOINT [PORT]
curl --data-binary @contract.txt 127.0.0.1:8000/predict
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from typing import Any

import torch
from aiohttp import web

from graphtree_hf import GraphTreeForSequenceClassification, GraphTreeProcessor
from graphtree_hf.training import predict

MAX_BODY_BYTES = 1_000_000
MAX_PENDING_REQUESTS = 64
"""With `MAX_BODY_BYTES`, this bounds the text in memory."""
MAX_BATCH_SIZE = 16
READ_TIMEOUT_SECONDS = 30


def create_application(model: Any, processor: GraphTreeProcessor) -> web.Application:
    queue: asyncio.Queue[tuple[str, asyncio.Future]] = asyncio.Queue()
    request_slots = asyncio.Semaphore(MAX_PENDING_REQUESTS)

    def classify_texts(texts: list[str]) -> list[dict[str, Any]]:
        return list(predict(model, processor, enumerate(texts), on_error="record"))

    async def process_batches() -> None:
        """Each batch is the requests that arrived during the previous one, so an idle service adds no delay."""
        while True:
            batch = [await queue.get()]
            batch += [queue.get_nowait() for _ in range(min(queue.qsize(), MAX_BATCH_SIZE - 1))]
            try:
                predictions = await asyncio.to_thread(classify_texts, [text for text, _ in batch])
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
            else:
                for (_, future), prediction in zip(batch, predictions, strict=True):
                    future.set_result(prediction)

    async def handle_prediction(request: web.Request) -> web.Response:
        if request_slots.locked():
            raise web.HTTPServiceUnavailable(text="Too many pending requests.", headers={"Retry-After": "1"})
        async with request_slots:
            try:
                # aiohttp answers 413 as soon as it has read more than `client_max_size`.
                text = await asyncio.wait_for(request.text(), READ_TIMEOUT_SECONDS)
            except (UnicodeError, LookupError):
                raise web.HTTPBadRequest(text="Send UTF-8 text, or name its charset in Content-Type.") from None
            except TimeoutError:
                raise web.HTTPRequestTimeout from None
            future = asyncio.get_running_loop().create_future()
            queue.put_nowait((text, future))
            prediction = await asyncio.shield(future)
        del prediction["id"]
        return web.json_response(prediction, status=422 if "error" in prediction else 200)

    async def handle_health_check(_: web.Request) -> web.Response:
        return web.json_response({"queued": queue.qsize()})

    async def run_worker(_: web.Application) -> AsyncIterator[None]:
        await asyncio.to_thread(classify_texts, ["Load the parsers before the port opens."])
        worker = asyncio.create_task(process_batches())
        yield
        worker.cancel()

    application = web.Application(client_max_size=MAX_BODY_BYTES)
    application.add_routes([web.post("/predict", handle_prediction), web.get("/health", handle_health_check)])
    application.cleanup_ctx.append(run_worker)
    return application


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = GraphTreeForSequenceClassification.from_pretrained(sys.argv[1]).to(device)
    application = create_application(model, GraphTreeProcessor.from_pretrained(sys.argv[1]))
    web.run_app(application, host="127.0.0.1", port=int(sys.argv[2]) if sys.argv[2:] else 8000)
