"""Reading `streamguard.toml`."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from .core import settings
from .core.errors import ConfigError
from .core.limits import Budget, Limits
from .policy import Policy, Prices
from .policy.examples import Example, parse_examples
from .policy.policy import BUILT_IN_ID
from .policy.policy import KEYS as POLICY_KEYS
from .policy.prices import parse_dollars
from .store import anchor_url

_PLAIN_KEYS = ("mode", "secrets", "allow_tools", "store", "tools", "allow_routes", "capture")
_KEYS = (*_PLAIN_KEYS, "rule", "example", "budget", "limits", "prices", "sigil", "gateway")
_BUDGET_KEYS = ("max_tokens", "max_spend_usd", "max_tool_calls", "reserve_output_tokens")


@dataclass(frozen=True, slots=True)
class Config:
    policy: Policy = field(default_factory=Policy.default)
    limits: Limits = field(default_factory=Limits)
    budget: Budget = field(default_factory=Budget)
    prices: Prices = field(default_factory=Prices)
    store: str | None = field(default=None, repr=False)
    tools: tuple[str, ...] = ()
    allow_routes: tuple[str, ...] = ()
    capture: bool = False
    sigil: dict[str, Any] | None = field(default=None, repr=False)
    gateway: dict[str, Any] = field(default_factory=dict, repr=False)
    examples: tuple[Example, ...] = ()
    path: Path | None = None


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read and check a file. Any mistake is a `ConfigError` that names the file and the place."""
    path = Path(path)
    with settings.located(path):
        table = settings.check_keys(_read(path), _KEYS)
        _check_placement(table)
        own = {key: table[key] for key in POLICY_KEYS if key in table}
        policy = Policy.from_table(own, str(path))
        rule_ids = [BUILT_IN_ID, *(rule.id for rule in policy.rules)]
        return Config(
            policy=policy,
            limits=_limits(table.get("limits", {})),
            budget=parse_budget(table.get("budget", {})),
            prices=Prices(table.get("prices")),
            store=_store(settings.text(table, "store"), path),
            tools=settings.texts(table, "tools"),
            allow_routes=tuple(map(_route, settings.texts(table, "allow_routes"))),
            capture=settings.flag(table, "capture", False),
            sigil=_raw(table, "sigil"),
            gateway=_raw(table, "gateway") or {},
            examples=parse_examples(table.get("example", []), rule_ids),
            path=path,
        )


def parse_budget(table: Mapping[str, Any]) -> Budget:
    """A budget from the keys of `[budget]`."""
    with settings.located("budget"):
        values = dict(settings.check_keys(table, _BUDGET_KEYS))
        if (dollars := values.pop("max_spend_usd", None)) is not None:
            values["max_microdollars"] = int(parse_dollars(dollars, "max_spend_usd") * 1_000_000)
            if not values["max_microdollars"]:
                raise ConfigError("max_spend_usd must be at least 0.000001")
        return Budget(**values)


def _read(path: Path) -> dict[str, Any]:
    try:
        source = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(source)
    except FileNotFoundError:
        problem = "no such file. `streamguard init` writes a starter."
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text. Save it as UTF-8."
    except tomllib.TOMLDecodeError as error:
        problem = f"not valid TOML: {error}.{_syntax_hint(source, str(error))}"
    raise ConfigError(problem)


def _syntax_hint(source: str, error: str) -> str:
    place = re.search(r"at line (\d+)", error)
    line = source.split("\n")[int(place[1]) - 1] if place else ""
    if "\0" in source:
        return " Save it as UTF-8."
    if re.search("[“”‘’]", line):
        return " Replace the curly quotes with straight ones."
    if "\u00a0" in line:
        return " Replace the non-breaking space with an ordinary one."
    if "\\" in line:
        return r" Put text with a backslash in single quotes: '\d+'."
    if re.match(r"\s*\[+(rule|example)\]", line):
        return " Start each rule with [[rule]] and each example with [[example]]."
    if "Invalid value" in error:
        return " Text goes in quotes, and true and false are in lower case."
    return ""


def _check_placement(table: Mapping[str, Any]) -> None:
    """In TOML a key belongs to the heading above it, which is easy to miss."""
    for heading in ("rule", "example", "budget", "limits"):
        found: Any = table.get(heading)
        for inner in found if isinstance(found, list) else [found]:
            for key in _PLAIN_KEYS if isinstance(inner, dict) else ():
                if key in inner and (heading, key) != ("rule", "tools"):
                    place = f"{heading} {inner['id']!r}" if "id" in inner else heading
                    raise ConfigError(
                        f"{place}: {key} is a setting of the whole file. "
                        "Move it above the first [heading]."
                    )


def _limits(table: object) -> Limits:
    with settings.located("limits"):
        return Limits(**settings.check_keys(table, [spec.name for spec in fields(Limits)]))


def _store(url: str | None, path: Path) -> str | None:
    return url and anchor_url(url, path.parent)


def _route(route: str) -> str:
    parts = re.fullmatch(r"\s*([A-Za-z]+|\*)\s+([/*]\S*)\s*", route)
    if parts is None:
        raise ConfigError(f'allow_routes: {route!r} must look like "POST /v1/images/*"')
    return f"{parts[1].upper()} {parts[2]}"


def _raw(table: Mapping[str, Any], key: str) -> dict[str, Any] | None:
    value = table.get(key)
    if not isinstance(value, dict | None):
        raise ConfigError(f"{key} must be a table that starts with [{key}]")
    return value
