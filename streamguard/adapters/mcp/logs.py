"""A server logs a tool's exception before any middleware sees it, so those records are held."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

from mcp.server.mcpserver.server import logger

from ..frameworks import Invocation

_held: ContextVar[list[logging.LogRecord] | None] = ContextVar("streamguard_logs", default=None)


def install() -> None:
    logger.addFilter(_hold)


def _hold(record: logging.LogRecord) -> bool:
    """Outside a governed call, a record passes."""
    if (records := _held.get()) is not None:
        records.append(record)
    return records is None


@asynccontextmanager
async def checked(invocation: Invocation, name: str) -> AsyncIterator[None]:
    records: list[logging.LogRecord] = []
    reset = _held.set(records)
    try:
        yield
    finally:
        _held.reset(reset)
        for record in records:
            error = record.exc_info[1] if record.exc_info else None
            if await invocation.may_log(name, error, record.getMessage()):
                logger.handle(record)
            else:
                logger.log(record.levelno, "Tool %r failed; its error's text was withheld", name)
