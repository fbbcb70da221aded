"""The bounds on one response, and the budget of one task."""

from dataclasses import dataclass, fields
from typing import Any

from .errors import ConfigError


def _require_positive(settings: Any) -> None:
    for spec in fields(settings):
        value = getattr(settings, spec.name)
        if value is None and spec.default is None:
            continue
        kinds = (int, float) if spec.type is float else (int,)
        if type(value) not in kinds or not value > 0:
            what = "number" if spec.type is float else "whole number"
            raise ConfigError(f"{spec.name} must be a positive {what}, not {value!r}")


@dataclass(frozen=True, slots=True)
class Limits:
    max_event_bytes: int = 262_144
    max_hold_bytes: int = 64 << 20
    max_total_hold_bytes: int = 1 << 30
    max_hold_seconds: float = 1800.0
    authorize_timeout: float = 5.0
    """Seconds that each authorizer has for one event."""
    review_seconds: float = 86_400.0
    """How long a review stays open."""

    def __post_init__(self) -> None:
        _require_positive(self)


@dataclass(frozen=True, slots=True)
class Budget:
    """Caps per task. Reaching a cap is allowed; passing it is not."""

    max_tokens: int | None = None
    max_microdollars: int | None = None
    max_tool_calls: int | None = None
    reserve_output_tokens: int = 4096
    """The most output that a call in flight is assumed to produce."""

    def __post_init__(self) -> None:
        _require_positive(self)
