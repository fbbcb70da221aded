"""The gateway's log: one line an event on standard error, as JSON unless that is a terminal."""

import logging
import sys
from pathlib import PurePath
from traceback import extract_tb
from typing import Any

import orjson
import structlog

from ..core.log import log


def configure(level: str) -> None:
    stamp = structlog.processors.TimeStamper("iso")
    render: Any = structlog.processors.JSONRenderer(orjson.dumps)
    output: Any = structlog.BytesLoggerFactory(sys.stderr.buffer)
    if sys.stderr.isatty():
        render = structlog.dev.ConsoleRenderer(repr_native_str=True)
        output = structlog.WriteLoggerFactory(sys.stderr)
    structlog.configure(
        processors=[structlog.processors.add_log_level, stamp, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=output,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_OtherLibraries()], force=True)


def log_failure(error: BaseException) -> None:
    """Its type and place only, since its message may quote a response."""
    frames = extract_tb(error.__traceback__)[-5:]
    places = [f"{PurePath(frame.filename).name}:{frame.lineno}" for frame in frames]
    log("error", "gateway.failed", error=type(error).__name__, at=places)


class _OtherLibraries(logging.Handler):
    """The further lines and the traceback of their messages can show any object's contents."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage().partition("\n")[0]
        log("warning", "gateway.library", source=record.name, message=message)
        if record.exc_info and record.exc_info[1]:
            log_failure(record.exc_info[1])
