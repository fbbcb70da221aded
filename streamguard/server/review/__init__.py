"""The review page, at `/review`."""

from .page import ReviewPage

__all__ = ["ReviewPage"]
