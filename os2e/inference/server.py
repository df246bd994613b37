"""An HTTP service that takes a photo's bytes, and nothing else, and answers with its event."""

import asyncio
import math
import os
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from fastapi import FastAPI, HTTPException, Request
from starlette.requests import ClientDisconnect

from os2e.errors import UserError
from os2e.inference.predictor import Options, Prediction, Predictor
from os2e.parallel import THREADS


class _Lane(NamedTuple):
    """A queue for requests of similar cost, so that small photos never wait for huge ones."""

    max_cost: float
    """In the units of `Predictor.cost`."""
    max_batch: int
    low_priority: bool
    """Whether it gets only the CPU time that the others leave."""


_LANES = (_Lane(3, 32, False), _Lane(50, 2, True), _Lane(math.inf, 1, True))
_PHOTO_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


def create_app(recogniser: Predictor, *, max_bytes: int) -> FastAPI:
    """Build the FastAPI app: `GET /health`, and `POST /predict` for photos up to `max_bytes`."""
    # FastAPI's documentation pages would load scripts from other hosts.
    app = FastAPI(title="os2e", docs_url=None, redoc_url=None)
    recogniser.warm_up()
    lanes = [_batched(recogniser, lane) for lane in _LANES]
    headers = ThreadPoolExecutor(THREADS + 1)  # one more, so that a slow header holds up no other

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "events": recogniser.events}

    @app.post("/predict", openapi_extra=_PHOTO_BODY)
    async def predict(
        request: Request, fast: bool = False, explain: bool = False, always_answer: bool = False
    ) -> dict[str, Any]:
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise HTTPException(415, "send the photo itself as the body, not a form")
        options = Options(fast=fast, explain=explain, always_answer=always_answer)
        try:
            recogniser.check(options)
        except UserError as error:
            raise HTTPException(400, str(error)) from error
        photo = await _body(request, max_bytes)
        cost = await asyncio.get_running_loop().run_in_executor(headers, recogniser.cost, photo)
        answer = lanes[sum(cost > lane.max_cost for lane in _LANES)]
        prediction = await answer(photo, options)
        if "error" in prediction:
            raise HTTPException(422, prediction["error"])
        return {key: value for key, value in prediction.items() if key != "path"}

    return app


async def _body(request: Request, max_bytes: int) -> bytes:
    too_large = HTTPException(413, f"the photo is larger than the limit of {max_bytes} bytes")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                raise too_large
    except ClientDisconnect as error:
        raise HTTPException(400, "the upload was dropped") from error
    return bytes(body)


def _batched(
    recogniser: Predictor, lane: _Lane
) -> Callable[[bytes, Options], Awaitable[Prediction]]:
    """Dynamic batching: requests that arrive while the model is busy share the next batch."""
    busy = asyncio.Lock()
    worker = ThreadPoolExecutor(1, initializer=_lower_priority if lane.low_priority else None)
    waiting: dict[tuple[object, ...], list[tuple[bytes, asyncio.Future[Prediction]]]] = {}

    async def answer(photo: bytes, options: Options) -> Prediction:
        mine: asyncio.Future[Prediction] = asyncio.get_running_loop().create_future()
        queue = waiting.setdefault(tuple(options.values()), [])
        queue.append((photo, mine))
        async with busy:
            while not mine.done():
                batch, queue[:] = queue[: lane.max_batch], queue[lane.max_batch :]
                contents = [content for content, _ in batch]
                try:
                    work = worker.submit(recogniser.predict_bytes, contents, **options)
                    predictions = await asyncio.wrap_future(work)
                except Exception as error:
                    for _, future in batch:
                        future.set_exception(error)
                else:
                    for (_, future), prediction in zip(batch, predictions, strict=True):
                        future.set_result(prediction)
        return mine.result()

    return answer


def _lower_priority() -> None:
    """Give this thread, and those that it starts, the idle priority. `nice` is too mild."""
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
