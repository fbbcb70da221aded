"""Refusing a version of a framework that lacks what its adapter hooks into."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def supported(extra: str) -> Iterator[None]:
    """Around an adapter's imports."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"streamguard cannot govern {extra} as it is installed here ({error}); install the "
            f"`{extra}` extra of llm-streamguard, which picks a version that it supports"
        ) from error


def require(owner: type, *names: str) -> None:
    """A hook that the framework no longer has would never be called, with no error to say so."""
    for name in names:
        if not hasattr(owner, name):
            raise ImportError(f"{owner.__name__} has no {name}")
