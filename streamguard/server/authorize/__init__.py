"""The embedded policy, served over the Sigil protocol."""

from .app import AuthorizeApp
from .settings import AuthorizeSettings

__all__ = ["AuthorizeApp", "AuthorizeSettings"]
