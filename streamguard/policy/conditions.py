"""A rule's `when`: a CEL expression, checked at load and evaluated against an event."""

import importlib.machinery
import importlib.util
import re
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from ..core.errors import ConfigError
from ..core.event import Event, ToolCall
from ..core.settings import did_you_mean
from ..core.usage import Usage
from .helpers import HELPERS

_COUNTS = (
    *("input_tokens", "output_tokens", "total_tokens", "cache_read_tokens", "cache_write_tokens"),
    *("reasoning_tokens", "estimated", "calls", "tool_calls"),
)


def _usage(usage: Usage) -> dict[str, Any]:
    values = {name: getattr(usage, name) for name in _COUNTS}
    if not usage.unpriced and (usage.microdollars is not None or not usage.total_tokens):
        values["estimated_spend_usd"] = (usage.microdollars or 0) / 1e6
    return values


def _industry(event: Event) -> dict[str, Any]:
    if event.industry is None:
        return {"domain": "", "fields": {}}
    return {"domain": event.industry.domain, "fields": event.industry.fields}


def _some_arguments(keys: list[str], event: Event, call: ToolCall) -> Any:
    """Only those that are read: CEL copies all that it is given, and holds the GIL meanwhile."""
    if not isinstance(call.arguments, dict):
        return call.arguments
    return {key: call.arguments[key] for key in keys if key in call.arguments}


_VARIABLES: dict[str, Callable[[Event, Any], Any]] = {
    "args": lambda event, call: call.arguments,
    "tool": lambda event, call: call.name,
    "facts": lambda event, call: event.facts,
    "model": lambda event, call: event.model or "",
    "usage": lambda event, call: _usage(event.usage),
    "task_usage": lambda event, call: _usage(event.task_usage),
    "industry": lambda event, call: _industry(event),
}
_FIELDS = {
    "usage": (*_COUNTS, "estimated_spend_usd"),
    "task_usage": (*_COUNTS, "estimated_spend_usd"),
    "industry": ("domain", "fields"),
    "tool": (),
    "model": (),
}
_TYPES = ("int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type")
_BUILT_IN = (
    *("size", "contains", "startsWith", "endsWith", "matches", "int", "uint", "double", "string"),
    *("bytes", "type", "dyn", "timestamp", "duration", "getFullYear", "getMonth", "getDate"),
    *("getDayOfMonth", "getDayOfWeek", "getDayOfYear", "getHours", "getMinutes", "getSeconds"),
    "getMilliseconds",
)
_STRING = r"""(?:[rR](?:"[^"]*"|'[^']*')|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_TOKEN = re.compile(rf"//.*|{_STRING}|\w+|\S")
_LOOP_VARIABLE = re.compile(r"\.(?:all|exists|exists_one|existsOne|map|filter)\((\w+),")
_WHOLE_ARGS = re.compile(r"\bargs\b(?!\.\w+\b(?!\())")
_FIELD = re.compile(r"(?<![\w.])(\w+)\.(\w+)\b(?!\()")

_loading = threading.Lock()


def _cel() -> Any:
    """The CEL extension alone. Its package also imports a whole terminal application."""
    with _loading:
        if "cel.cel" not in sys.modules:
            package: Any = importlib.util.find_spec("cel")
            folders = package.submodule_search_locations
            spec: Any = importlib.machinery.PathFinder.find_spec("cel.cel", folders)
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            sys.modules["cel.cel"] = module  # It can be initialised only once.
    return sys.modules["cel.cel"]


class Condition:
    def __init__(self, source: str) -> None:
        self._program = _compile(source)
        self.tokens = [token for token in _TOKEN.findall(source) if not token.startswith("//")]
        """The expression without its layout."""
        code = "".join(
            " " if token[-1] in "'\"" or token == "in" else token for token in self.tokens
        )
        names = set(self._program.variables()) - {*_TYPES, *_LOOP_VARIABLE.findall(code)}
        functions = {name for name in self._program.functions() if name[0].isalpha()}
        _check_names(names, functions, code)
        self._variables = {name: _VARIABLES[name] for name in names}
        if "args" in names and not _WHOLE_ARGS.search(code):
            self._variables["args"] = partial(_some_arguments, re.findall(r"args\.(\w+)", code))
        self._helpers = {name: HELPERS[name] for name in functions & HELPERS.keys()}
        self.reads_call = not names.isdisjoint(("args", "tool", "industry"))
        self.reads_response = not names.isdisjoint(("model", "usage"))
        self.reads_facts = not names.isdisjoint(("facts", "industry"))
        if self.reads_response and "industry" in names:
            raise ConfigError(
                "`when` could never see both: model and usage come with a response, and industry "
                "with a tool's execution. Use facts or task_usage in their place."
            )
        if not names and self._evaluate({}) is not True:
            raise ConfigError("`when` is never true, so the rule could never fire")
        self._check_patterns()

    def _check_patterns(self) -> None:
        for name, _, argument, close in zip(*(self.tokens[n:] for n in range(4)), strict=False):
            if name == "matches" and argument[-1] in "'\"" and close == ")":
                try:
                    _cel().evaluate(f"''.matches({argument})")
                except RuntimeError:
                    raise ConfigError(f"`when` has a bad pattern: {argument}") from None

    def holds(self, event: Event, call: ToolCall | None) -> bool | None:
        """None where it cannot be evaluated. The cause is dropped, as it can quote the event."""
        return self._evaluate({name: read(event, call) for name, read in self._variables.items()})

    def _evaluate(self, variables: dict[str, Any]) -> bool | None:
        try:
            result = self._program.execute(variables | self._helpers)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # A panic in the extension is not an Exception.
            return None
        return result if isinstance(result, bool) else None


def _compile(source: str) -> Any:
    try:
        return _cel().compile(source)
    except ValueError as error:
        place = re.search(r"<input>:\d+:(\d+)", str(error))
    near = f" near column {place[1]}" if place else ""
    raise ConfigError(
        f"`when` is not valid CEL{near}: {source!r}. Compare with ==, combine with &&, || and !, "
        "and put text in straight quotes."
    )


def _check_names(variables: set[str], functions: set[str], code: str) -> None:
    for name in sorted(variables - _VARIABLES.keys()):
        hint = did_you_mean(name, (*_VARIABLES, "true", "false", "null"))
        raise ConfigError(
            f"`when` reads an unknown name {name!r}. {hint} "
            f"A tool's argument is args.{name}, and text goes in quotes."
        )
    known = (*HELPERS, *_BUILT_IN)
    for name in sorted(functions.difference(known)):
        raise ConfigError(f"`when` calls an unknown function {name!r}. {did_you_mean(name, known)}")
    for owner, name in _FIELD.findall(code):
        if owner in variables and name not in _FIELDS.get(owner, (name,)):
            fields = _FIELDS[owner]
            hint = did_you_mean(name, fields) if fields else f"{owner} is itself the name."
            raise ConfigError(f"`when` reads {owner}.{name}, which does not exist. {hint}")
