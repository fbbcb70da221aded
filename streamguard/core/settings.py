"""Checks for tables of settings, with messages that name the place and the likely fix."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .errors import ConfigError


def did_you_mean(word: object, known: Collection[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them all."""
    import difflib

    nearest = difflib.get_close_matches(str(word).lower(), known, n=1, cutoff=0.65)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Use one of: {', '.join(known)}."


def check_keys(table: object, known: Collection[str], where: str = "") -> Mapping[str, Any]:
    """Return `table` if it is a table of `known` keys only. `where` opens the error's message."""
    prefix = f"{where}: " if where else ""
    if not isinstance(table, Mapping):
        raise ConfigError(f"{prefix}expected a table with keys from: {', '.join(known)}")
    for key in table:
        if key not in known:
            raise ConfigError(f"{prefix}unknown key {key!r}. {did_you_mean(key, known)}")
    return table


@contextmanager
def located(where: object) -> Iterator[None]:
    """Open the message of any `ConfigError` from this block with `where`."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{where}: {error.message}", code=error.code) from None


def choice(value: object, known: Collection[str], what: str) -> str:
    """One of `known`, whatever its case and the spaces around it."""
    word = str(value).strip().lower()
    if not isinstance(value, str) or word not in known:
        raise ConfigError(f"unknown {what} {value!r}. {did_you_mean(word, known)}")
    return word


def flag(table: Mapping[str, Any], key: str, default: bool) -> bool:
    value = table.get(key, default)
    if not isinstance(value, bool):
        raise ConfigError(f"{key} must be true or false, without quotes, not {value!r}")
    return value


def text(table: Mapping[str, Any], key: str) -> str | None:
    value = table.get(key)
    if value is not None and (not isinstance(value, str) or not value.strip()):
        raise ConfigError(f"{key} must be a string in quotes, and not an empty one")
    return value


def texts(table: Mapping[str, Any], key: str) -> tuple[str, ...]:
    """A list of strings; one string stands for a list of one."""
    value = table.get(key, ())
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ConfigError(f'{key} must be a string or a list of strings, such as ["a", "b"]')
    if not all(item.strip() for item in items):
        raise ConfigError(f"{key} holds an empty string. Remove it.")
    return tuple(items)
