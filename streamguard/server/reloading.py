"""Noticing that the config file should be read again."""

from pathlib import Path

from ..config import Config, load_config
from ..core.errors import ConfigError

CHECK_SECONDS = 0.25


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._loaded = self._seen = self._stamp()
        self._asked = False

    def ask(self) -> None:
        """Make a reload due, whether or not the file has changed."""
        self._asked = True

    def is_due(self) -> bool:
        """A change counts once it has stood for one check, so a file is not read half-written."""
        before, self._seen = self._seen, self._stamp()
        if not (self._asked or before == self._seen != self._loaded):
            return False
        self._asked, self._loaded = False, self._seen
        return True

    def load(self) -> Config:
        # An empty file is a valid config with no rules, and what a failed write leaves behind.
        if self._seen and not self._seen[0]:
            raise ConfigError(f"{self._path}: the file is empty")
        return load_config(self._path)

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            found = self._path.stat()
        except OSError:
            return None
        return found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns
