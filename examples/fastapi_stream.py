"""Stream a model's answer to a browser, once the guard has allowed all of it.

With OPENAI_API_KEY set, run `uv run uvicorn examples.fastapi_stream:app` in a checkout and open
http://127.0.0.1:8000.
"""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI
from fastapi.responses import FileResponse, StreamingResponse
from openai import AsyncOpenAI, OpenAIError
from openai.types.chat import ChatCompletionChunk

from streamguard import Denied, Guard, StreamGuardError

MODEL = "gpt-4o-mini"
# Nothing is sent during the hold, and proxies close a connection that stays silent.
KEEP_ALIVE_SECONDS = 10.0

guard = Guard()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with AsyncOpenAI() as app.state.openai:
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_suffix(".html"))


# A POST, because an EventSource would reconnect and pay for the answer again.
@app.post("/chat")
async def chat(prompt: Annotated[str, Body(embed=True)]) -> StreamingResponse:
    headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
    return StreamingResponse(events(prompt), media_type="text/event-stream", headers=headers)


async def events(prompt: str) -> AsyncIterator[str]:
    # In a task of its own, so that this generator can go on yielding while the answer is held.
    answer = asyncio.create_task(authorized_answer(prompt))
    try:
        while not answer.done():
            yield ": keep-alive\n\n"
            await asyncio.wait([answer], timeout=KEEP_ALIVE_SECONDS)
        pieces = answer.result()
    except Denied as denial:
        yield event("denied", denial.code)
    except (StreamGuardError, OpenAIError) as error:
        # Only the type: an unwrapped SDK's error can quote the model.
        yield event("failed", type(error).__name__)
    else:
        for piece in pieces:
            yield event("text", piece)
        yield event("done", "")
    finally:
        answer.cancel()  # If the browser has left, this closes the connection to the provider.


async def authorized_answer(prompt: str) -> list[str]:
    chunks = guard.stream(completion(prompt), task_id=f"chat-{uuid.uuid4()}")
    return [text async for chunk in chunks for c in chunk.choices if (text := c.delta.content)]


async def completion(prompt: str) -> AsyncIterator[ChatCompletionChunk]:
    async with await app.state.openai.chat.completions.create(
        model=MODEL,
        messages=[{"role": "user", "content": prompt}],
        stream=True,
        stream_options={"include_usage": True},
    ) as stream:
        async for chunk in stream:
            yield chunk


def event(name: str, text: str) -> str:
    """As JSON, so that a line break in the model's text cannot start an event of its own."""
    return f"event: {name}\ndata: {json.dumps(text)}\n\n"
