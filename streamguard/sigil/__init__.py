"""A client of Sigil Sign's `/v1/authorize` that is also an authorizer."""

from .client import SigilClient
from .intent import Intent
from .mapping import default_mapper
from .result import Result, build_rejection_context
from .usage import normalize_model_usage

# The client's usage methods as functions, which take the client first.
record_model_usage = SigilClient.record_model_usage
get_model_usage_report = SigilClient.get_model_usage_report
clear_model_usage = SigilClient.clear_model_usage
check_model_budget = SigilClient.check_model_budget

__all__ = [
    "Intent",
    "Result",
    "SigilClient",
    "build_rejection_context",
    "check_model_budget",
    "clear_model_usage",
    "default_mapper",
    "get_model_usage_report",
    "normalize_model_usage",
    "record_model_usage",
]
