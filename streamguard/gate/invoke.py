"""Calling a tool's function, sync or async, from async or blocking code."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import anyio

from ..core import jsonio, waiting, workers
from ..core.context import RunState
from .chain import is_async
from .stoppable import Stoppable
from .tool_types import ToolContext, ToolFunction
from .values import to_json

T = TypeVar("T")


async def invoke(function: ToolFunction, context: ToolContext, run: RunState, limit: int) -> Any:
    """The function's whole result: an iterator is read into a list, up to just past `limit`."""
    if is_async(function):
        value = function(context)
    elif waiting.mode.blocking:
        with waiting.application_code():
            value = _call(function, context, limit)
    else:
        value = await outcome_of(workers.in_thread(_call, function, context, limit))
    if not (inspect.isawaitable(value) or isinstance(value, AsyncIterator)):
        return value
    if waiting.mode.blocking:
        return await outcome_of(in_background(_finish(value, context, limit), run))
    return await _finish(value, context, limit)


async def outcome_of(future: Future[T]) -> T:
    """A thread cannot be cancelled, so it is awaited: nothing is left running after a stop."""
    with waiting.shielded():
        try:
            await waiting.wait_until_done(future)
        except BaseException as interruption:
            if not waiting.mode.blocking and isinstance(
                interruption, anyio.get_cancelled_exc_class()
            ):
                await waiting.wait_until_done(future)  # asyncio's own cancel ignores shields.
            raise
    return future.result()


def in_background(awaitable: Awaitable[T], run: RunState) -> Future[T]:
    """Await something for blocking code, and cancel it if the run stops."""

    async def until_stopped() -> T:
        try:
            with Stoppable(run):
                return await awaitable
        finally:
            if inspect.iscoroutine(awaitable):
                awaitable.close()

    return workers.on_background_loop(until_stopped())


def _call(function: ToolFunction, context: ToolContext, limit: int) -> Any:
    return _drained(function(context), context, limit)


def _drained(value: Any, context: ToolContext, limit: int) -> Any:
    if not isinstance(value, Iterator):
        return value
    items = []
    for item in value:
        context.raise_if_stopped()
        items.append(item)
        if (limit := limit - _size(item)) < 0:
            break
    return items


async def _finish(value: Any, context: ToolContext, limit: int) -> Any:
    if inspect.isawaitable(value):
        value = await value
    if not isinstance(value, AsyncIterator):
        return _drained(value, context, limit)
    items = []
    try:
        async for item in value:
            items.append(item)
            if (limit := limit - _size(item)) < 0:
                break
    finally:
        if inspect.isasyncgen(value):
            await value.aclose()
    return items


def _size(item: Any) -> int:
    return len(jsonio.dumps(to_json(item))) + 1
