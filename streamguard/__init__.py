"""Hold a language model's response, authorize it, then release it or stop the run."""

from .core.decision import Decision, Finding
from .core.errors import (
    ConfigError,
    Denied,
    EventTooLarge,
    HoldCapacityExceeded,
    IncompleteOutput,
    MalformedOutput,
    ReviewError,
    ReviewPending,
    Stopped,
    StoreError,
    StreamGuardError,
    ToolRejected,
    UnknownRoute,
)
from .core.event import Event, Industry, Output, ToolCall
from .core.records import Review
from .core.stop import StopToken
from .core.usage import Usage
from .gate.checkpoint import Checkpoint
from .gate.run import Run, SyncRun
from .gate.tool_types import ToolContext, ToolResult
from .guard import Guard

__all__ = [
    "Checkpoint",
    "ConfigError",
    "Decision",
    "Denied",
    "Event",
    "EventTooLarge",
    "Finding",
    "Guard",
    "HoldCapacityExceeded",
    "IncompleteOutput",
    "Industry",
    "MalformedOutput",
    "Output",
    "Review",
    "ReviewError",
    "ReviewPending",
    "Run",
    "StopToken",
    "Stopped",
    "StoreError",
    "StreamGuardError",
    "SyncRun",
    "ToolCall",
    "ToolContext",
    "ToolRejected",
    "ToolResult",
    "UnknownRoute",
    "Usage",
]
