"""What the adapters for agent frameworks have in common."""

from .arguments import as_authorized, conformed
from .invocation import (
    HasGate,
    Invocation,
    governed_client,
    pause_details,
    rejection_text,
    ungovernable,
)
from .results import Codec, ResultView

__all__ = [
    "Codec",
    "HasGate",
    "Invocation",
    "ResultView",
    "as_authorized",
    "conformed",
    "governed_client",
    "pause_details",
    "rejection_text",
    "ungovernable",
]
