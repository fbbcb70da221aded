"""The embedded authorizer: rules, detectors and prices."""

from .policy import Policy
from .prices import Prices

__all__ = ["Policy", "Prices"]
