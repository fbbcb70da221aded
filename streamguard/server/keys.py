"""Keys as a config file gives them: written out, named by a variable, or as a digest."""

import hashlib
import os
import re
from collections.abc import Mapping

from ..core.errors import ConfigError
from ..core.settings import check_keys, located, text

MIN_KEY_LENGTH = 16

_KEY = re.compile(r"[!-~]+")


def digest(key: str) -> str:
    """Keys are looked up by this, so the time that a look-up takes says nothing about any key."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def secret(entry: object) -> str:
    """The key itself, from `"key"` or `{ env = "NAME" }`."""
    if not isinstance(entry, str):
        variable = text(check_keys(entry, ("env",)), "env")
        if variable is None:
            raise ConfigError('name the variable that holds the key: { env = "NAME" }')
        if not (entry := os.getenv(variable)):
            # Somebody who pastes the key in place of the name must not find it in a log.
            shown = variable if re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable) else "that env names"
            raise ConfigError(f"the environment variable {shown} is not set")
    if not _KEY.fullmatch(key := entry.strip()):
        raise ConfigError("a key is one or more ASCII characters, without spaces")
    return key


def key_digest(entry: object) -> str:
    """The digest of a key that we only check, which may also be given as `{ sha256 = "..." }`."""
    if not isinstance(entry, str) and "sha256" in (given := check_keys(entry, ("env", "sha256"))):
        found = (text(given, "sha256") or "").strip().lower()
        if len(given) != 1 or not re.fullmatch(r"[0-9a-f]{64}", found):
            raise ConfigError(
                "give either env, a variable's name, or sha256, 64 hexadecimal digits"
            )
        return found
    if len(key := secret(entry)) < MIN_KEY_LENGTH:
        raise ConfigError(f"a key is at least {MIN_KEY_LENGTH} ASCII characters, without spaces")
    return digest(key)


def names_by_digest(table: object, where: str) -> dict[str, str]:
    """From a table of `name = key`, each name by its key's digest."""
    if not isinstance(table, Mapping):
        raise ConfigError(f'{where} must be a table, such as {where}.ana = {{ env = "ANA_KEY" }}')
    names: dict[str, str] = {}
    for name, entry in table.items():
        with located(f"{where}.{name}"):
            if not name.strip():
                raise ConfigError("the name is empty")
            if names.setdefault(found := key_digest(entry), name) != name:
                raise ConfigError(f"{names[found]} has the same key")
    return names
