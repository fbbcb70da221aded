"""What the adapters for agent frameworks have in common."""

from .arguments import Arguments, conformed
from .internals import require, supported
from .invocation import HasGate, Invocation, pause_details, rejection_text
from .models import governed_client, opened_in, through_the_gate, ungovernable
from .results import Codec, ResultView, as_printed

__all__ = [
    "Arguments",
    "Codec",
    "HasGate",
    "Invocation",
    "ResultView",
    "as_printed",
    "conformed",
    "governed_client",
    "opened_in",
    "pause_details",
    "rejection_text",
    "require",
    "supported",
    "through_the_gate",
    "ungovernable",
]
