"""A request body, checked against the protocol's closed schema."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from ...core.errors import ConfigError
from ...sigil.encoding import HEX64, MAX_DEPTH, plain, unique_keys
from ...sigil.intent import HTTP_METHODS, TASK_ID, is_chain_id
from ...sigil.settings import FRAMEWORK_ID

_Rule = tuple[Callable[[Any], object], str]


class BadRequest(Exception):
    """Its message names a member, and never quotes the request."""


def _matching(pattern: re.Pattern[str]) -> _Rule:
    return (
        lambda value: isinstance(value, str) and pattern.fullmatch(value),
        f"a string that matches {pattern.pattern}",
    )


def _is_short_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= 256 and value.isprintable()


def _is_recipients(value: object) -> bool:
    return all(isinstance(each, str) for each in (value if isinstance(value, list) else [value]))


_TEXT: _Rule = (lambda value: isinstance(value, str), "a string")
_NAME: _Rule = (lambda value: isinstance(value, str) and value, "a non-empty string")
_OBJECT: _Rule = (lambda value: isinstance(value, dict), "an object")

_REQUEST: Mapping[str, _Rule] = {
    "framework": _matching(FRAMEWORK_ID),
    "agentId": (_is_short_name, "1 to 256 printable characters"),
    "txCommit": _matching(HEX64),
    "request_nonce": _matching(re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")),
    "chainId": (is_chain_id, "a whole number from 1 to 2^53-1"),
    "intent": _OBJECT,
    "context": _TEXT,
    "delegation": _OBJECT,
}
_INTENT: Mapping[str, _Rule] = {
    "action": _NAME,
    "targetAddress": _NAME,
    "method": (lambda value: value in HTTP_METHODS, f"one of {', '.join(HTTP_METHODS)}"),
    "task_id": _matching(TASK_ID),
    "to": (_is_recipients, "a string or a list of strings"),
    **dict.fromkeys(("command", "url", "path", "amount", "calldata"), _TEXT),
    **dict.fromkeys(("token", "host", "query"), _TEXT),
    **dict.fromkeys(("arguments", "metadata", "body_projection"), _OBJECT),
}


def parse(body: bytes) -> dict[str, Any]:
    try:
        # Not orjson, which would round the large integers that a model can write.
        request: dict[str, Any] = plain(
            json.loads(body, object_pairs_hook=unique_keys), MAX_DEPTH + 2
        )
    except (RecursionError, ConfigError):
        raise BadRequest(f"metadata may nest at most {MAX_DEPTH} levels deep") from None
    except ValueError:
        raise BadRequest("the body must be JSON, with no key repeated") from None
    _check(request, "the body", _REQUEST, ("framework", "agentId", "txCommit", "intent"))
    _check(request["intent"], "intent", _INTENT, ("action",))
    return request


def _check(given: object, what: str, rules: Mapping[str, _Rule], required: tuple[str, ...]) -> None:
    if not isinstance(given, dict) or not given.keys() <= rules.keys():
        raise BadRequest(f"{what} must be an object with no members but {', '.join(rules)}")
    for name in (*required, *given):
        holds, expected = rules[name]
        if not holds(given.get(name)):
            raise BadRequest(f"in {what}, {name} must be {expected}")
