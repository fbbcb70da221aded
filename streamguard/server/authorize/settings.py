"""The `[gateway.authorize]` table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from ...core.errors import ConfigError
from ...core.settings import check_keys, located, text
from ...sigil.settings import DEFAULT_ISSUER, canonical_origin
from ..keys import names_by_digest
from .keyring import DEFAULT_FILE


@dataclass(frozen=True, slots=True)
class AuthorizeSettings:
    origin: str
    """What clients give as `api_url`. It is signed into each decision."""
    api_keys: Mapping[str, str] = field(repr=False)
    """Each client's name, by the SHA-256 of its key."""
    signing_keys: Path
    hold_status: int = 202
    max_request_bytes: int = 2 << 20
    attestation_issuer: str = DEFAULT_ISSUER

    @classmethod
    def from_table(cls, table: Mapping[str, Any], base_dir: Path) -> Self:
        with located("[gateway.authorize]"):
            check_keys(table, [spec.name for spec in fields(cls)])
            if "origin" not in table:
                raise ConfigError(
                    'give the URL that clients use, such as origin = "https://sign.example.com"'
                )
            signing_keys = Path(text(table, "signing_keys") or DEFAULT_FILE).expanduser()
            return cls(
                canonical_origin(table["origin"], "origin"),
                _api_keys(table.get("api_keys")),
                base_dir / signing_keys,
                attestation_issuer=text(table, "attestation_issuer") or DEFAULT_ISSUER,
                **{
                    name: table[name]
                    for name in table.keys() & {"hold_status", "max_request_bytes"}
                },
            )

    def __post_init__(self) -> None:
        if type(self.hold_status) is not int or self.hold_status not in (200, 202):
            raise ConfigError("hold_status must be 202 or 200")
        if type(self.max_request_bytes) is not int or self.max_request_bytes <= 0:
            raise ConfigError("max_request_bytes must be a positive whole number")


def _api_keys(table: object) -> dict[str, str]:
    if not isinstance(table, Mapping) or not table:
        raise ConfigError(
            'api_keys needs a client, such as api_keys.billing = { env = "BILLING_KEY" }. '
            "`streamguard keys api-key NAME` makes one."
        )
    return names_by_digest(table, "api_keys")
