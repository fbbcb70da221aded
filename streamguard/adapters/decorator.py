"""`@guard.tool`: an ordinary function whose every call goes through the gate."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, get_type_hints

from ..core import waiting
from ..core.errors import ReviewPending, StreamGuardError, ToolRejected
from ..gate.gate import Gate
from ..gate.run import ToolOptions
from ..gate.tool_types import ToolContext, ToolFunction, ToolResult
from ..gate.tools import authorized, run_tool
from ..gate.values import to_json
from .errors import dressed

_JSON_TYPES = (str, int, float, bool, list, dict, Any, object)


def govern_function(
    gate: Gate, function: Callable[..., Any], name: str, options: ToolOptions
) -> Callable[..., Any]:
    gate.declare(name)
    gate.tool_options[name] = options
    parameters = _Parameters(function)

    async def call(*args: Any, **kwargs: Any) -> Any:
        receiver, arguments = parameters.split(args, kwargs)
        body = parameters.as_tool(receiver)
        try:
            run = gate.current_run()
            return value_of(await run_tool(gate, run, name, arguments, body, **options))
        except StreamGuardError as error:
            failure = dressed(error)
        raise failure

    async def iterate(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for item in await call(*args, **kwargs):
            yield item

    def call_blocking(*args: Any, **kwargs: Any) -> Any:
        value = waiting.drive(call(*args, **kwargs))
        return iter(value) if inspect.isgeneratorfunction(function) else value

    entry: Any = call if parameters.is_async else call_blocking
    governed: Any = iterate if inspect.isasyncgenfunction(function) else entry
    functools.update_wrapper(governed, function)
    governed.__signature__ = parameters.public
    governed.__annotations__ = {
        key: hint for key, hint in governed.__annotations__.items() if key != parameters.context
    }
    governed._streamguard_tool = functools.partial(_entered_once, parameters)
    return governed  # type: ignore[no-any-return]


def _entered_once(parameters: "_Parameters", outer: Any, gate: Gate, name: str) -> ToolFunction:
    """A decorated function, for `run.tool` and `run.resume_tool`. It is called whole, with any
    decorators around it; its own entry into the gate then finds the action authorized."""

    @contextmanager
    def call(context: ToolContext) -> Iterator[Any]:
        arguments, unused = parameters.typed(context.input), [True]

        def covers(entered: Gate, entered_name: str, given: Any, *_: Any) -> ToolContext | None:
            same = (entered, entered_name) == (gate, name) and all(
                key in given and to_json(given[key]) == to_json(value)
                for key, value in arguments.items()
            )
            return replace(context, input=given) if same and unused and unused.pop() else None

        reset = authorized.set(covers)
        try:
            yield parameters.call(outer, inspect.signature(outer), dict(arguments))
        finally:
            authorized.reset(reset)

    def body(context: ToolContext) -> Any:
        with call(context) as value:
            return value

    async def async_body(context: ToolContext) -> Any:
        with call(context) as value:
            return await value if inspect.isawaitable(value) else [item async for item in value]

    return async_body if parameters.is_async else body


def value_of(result: ToolResult) -> Any:
    """The value, or the exception that stands for its absence."""
    if result.rejection is None:
        return result.value
    error: StreamGuardError
    if result.state == "pending" and result.checkpoint:
        error = ReviewPending(f"review {result.checkpoint.id} is open")
        error.review_id, error.checkpoint = result.checkpoint.id, result.checkpoint
    else:
        context = result.rejection
        error = ToolRejected(context["sigil_message"], code=context["sigil_error_code"])
        error.rejection = context
    error.task_id, error.decision_id = result.rejection["sigil_task_id"], result.evidence
    raise error


class _Parameters:
    """Between a function's own signature and a tool's one JSON object of arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = inspect.signature(function)
        every = list(self._signature.parameters.values())
        self.is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(
            function
        )
        self.context = next((each.name for each in every if _is_context(each.annotation)), None)
        self.public = self._signature.replace(
            parameters=[each for each in every if each.name != self.context]
        )
        self._receiver = every[0].name if every and every[0].name in ("self", "cls") else None
        self._keywords = next((each.name for each in every if each.kind is each.VAR_KEYWORD), None)

    def split(self, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        bound = self.public.bind(*args, **kwargs)
        bound.apply_defaults()  # Rules must see what the function will.
        arguments = dict(bound.arguments)
        receiver = (arguments.pop(self._receiver),) if self._receiver else ()
        if self._keywords:
            arguments = {**arguments.pop(self._keywords), **arguments}
        return receiver, arguments

    def as_tool(self, receiver: tuple[Any, ...]) -> ToolFunction:
        def body(context: ToolContext) -> Any:
            given = dict(context.input)
            if self._receiver:
                given[self._receiver] = receiver[0]
            if self.context:
                given[self.context] = context
            return self.call(self._function, self._signature, self.typed(given))

        async def async_body(context: ToolContext) -> Any:
            value = body(context)
            return await value if inspect.isawaitable(value) else value

        return async_body if self.is_async else body

    def call(self, function: Any, signature: inspect.Signature, given: dict[str, Any]) -> Any:
        names = signature.parameters.keys() - {self._keywords}
        known = {key: given.pop(key) for key in signature.parameters if key in names & given.keys()}
        bound = inspect.BoundArguments(signature, known)
        return function(*bound.args, **bound.kwargs, **given)

    def typed(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {key: self._typed(key, value) for key, value in arguments.items()}

    def _typed(self, name: str, value: Any) -> Any:
        """A resumed or redacted argument is JSON; give it back its annotated type."""
        adapter = self._adapters.get(name)
        if adapter is None or not isinstance(value, str | int | float | list | dict):
            return value
        try:
            return adapter.validate_python(value, by_name=True)
        except ValueError:
            return value

    @functools.cached_property
    def _adapters(self) -> dict[str, Any]:
        try:
            hints = get_type_hints(self._function)
        except NameError:
            return {}
        typed = {
            name: hint
            for name, hint in hints.items()
            if name not in ("return", self.context, self._keywords) and _names_a_class(hint)
        }
        if not typed:
            return {}
        from pydantic import PydanticUserError, TypeAdapter

        adapters = {}
        for name, hint in typed.items():
            try:
                adapters[name] = TypeAdapter(hint)
            except PydanticUserError:
                continue
        return adapters


def _names_a_class(hint: Any) -> bool:
    """Only then: coercing "5" to an `int` would run something other than what was authorized."""
    if inner := getattr(hint, "__args__", None):
        return any(_names_a_class(each) for each in inner)
    return isinstance(hint, type) and hint not in (*_JSON_TYPES, type(None))


def _is_context(annotation: Any) -> bool:
    return annotation is ToolContext or str(annotation).rpartition(".")[2] == "ToolContext"
