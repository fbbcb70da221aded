"""How a store's URL is spelled. No message here quotes a URL, which may hold a password."""

from pathlib import Path

from ..core.errors import ConfigError

SQLITE = "sqlite:///"
POSTGRESQL = ("postgresql://", "postgres://")


def anchor_url(url: str, folder: Path) -> str:
    """Check `url`, and make a relative SQLite path in it absolute, starting from `folder`."""
    if not isinstance(url, str) or not url.startswith((SQLITE, *POSTGRESQL)):
        raise ConfigError(
            "store must be sqlite:///relative.db, sqlite:////absolute/path.db"
            " or postgresql://user@host/database"
        )
    if not url.startswith(SQLITE):
        return url
    return f"{SQLITE}{_sqlite_path(url.removeprefix(SQLITE), folder.absolute())}"


def _sqlite_path(text: str, folder: Path) -> Path:
    if text in ("", ":memory:") or "\0" in text:
        raise ConfigError("a sqlite:/// store needs a file's path; for memory, set no store")
    if "?" in text:
        raise ConfigError("a sqlite:/// store takes a path and no ?options")
    path = Path(text).expanduser() if text.startswith("~/") else Path(text)
    relative, absolute = folder / path, Path(folder.anchor) / path
    if relative == absolute or len(path.parts) == 1 or text.startswith(("./", "../")):
        return relative
    # sqlite:///var/lib/guard.db is relative by one convention and absolute by another.
    if not absolute.parent.is_dir():
        return relative
    if not relative.parent.is_dir():
        return absolute
    raise ConfigError(
        f"the store could be {relative} or {absolute}: write {SQLITE}./{text} for the first"
        f" or {SQLITE}/{text} for the second"
    )
