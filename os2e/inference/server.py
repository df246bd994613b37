"""An HTTP service that takes a photo's bytes, and nothing else, and answers with its event."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, HTTPException, Request

from os2e.errors import UserError
from os2e.inference.predictor import Options, Prediction, Predictor

_MAX_BATCH = 32
_PHOTO_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


def create_app(recogniser: Predictor, *, max_bytes: int) -> FastAPI:
    # FastAPI's documentation pages would load scripts from other hosts.
    app = FastAPI(title="os2e", docs_url=None, redoc_url=None)
    answer = _batched(recogniser)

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
        prediction = await answer(await _body(request, max_bytes), options)
        if "error" in prediction:
            raise HTTPException(422, prediction["error"])
        return {key: value for key, value in prediction.items() if key != "path"}

    return app


async def _body(request: Request, max_bytes: int) -> bytes:
    too_large = HTTPException(413, f"the photo is larger than the limit of {max_bytes} bytes")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise too_large
    return bytes(body)


def _batched(recogniser: Predictor) -> Callable[[bytes, Options], Awaitable[Prediction]]:
    """Requests that arrive while the networks are busy share the next batch."""
    busy = asyncio.Lock()
    waiting: dict[tuple[object, ...], list[tuple[bytes, asyncio.Future[Prediction]]]] = {}

    async def answer(photo: bytes, options: Options) -> Prediction:
        mine: asyncio.Future[Prediction] = asyncio.get_running_loop().create_future()
        queue = waiting.setdefault(tuple(options.values()), [])
        queue.append((photo, mine))
        async with busy:
            while not mine.done():
                batch, queue[:] = queue[:_MAX_BATCH], queue[_MAX_BATCH:]
                try:
                    predictions = await asyncio.to_thread(
                        recogniser.predict_bytes, [content for content, _ in batch], **options
                    )
                except Exception as error:
                    for _, future in batch:
                        future.set_exception(error)
                else:
                    for (_, future), prediction in zip(batch, predictions, strict=True):
                        future.set_result(prediction)
        return mine.result()

    return answer
