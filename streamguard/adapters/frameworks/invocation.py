"""One invocation of an agent as one run: its model clients, its tool calls and its end."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Protocol

from ...core import jsonio, waiting
from ...core.context import RunState, current_run
from ...core.errors import ConfigError, ReviewPending, StoreError, StreamGuardError, ToolRejected
from ...core.usage import NO_USAGE
from ...gate.chain import is_async
from ...gate.gate import Gate
from ...gate.tool_types import ToolContext
from ...gate.tools import Suspended, authorized, run_tool
from ...gate.values import to_json
from .. import clients
from ..decorator import value_of
from ..errors import dressed
from ..transport import Binding
from .results import ResultView


class HasGate(Protocol):
    """A `Guard`, which this layer cannot import."""

    gate: Gate


class _Declaring(Gate):
    """A gate, with some more tools declared for one caller alone.

    Declared on the gate itself, a tool of the same name in a hand-written loop would wait for a
    review at an execution that the gate never sees.
    """

    __slots__ = ("_hash", "_intercepted")

    def __init__(self, gate: Gate, intercepted: Collection[str]) -> None:
        self.__dict__ = gate.__dict__
        self._hash = hash(gate)
        self._intercepted = intercepted

    def is_declared(self, name: str) -> bool:
        return name in self._intercepted or super().is_declared(name)

    # Equal to its gate, so that a client which was wrapped already is governed once.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Gate) and other.__dict__ is self.__dict__

    def __hash__(self) -> int:
        return self._hash


def governed_client(gate: Gate, framework: str, client: Any, tools: Collection[str]) -> Any:
    """A client for requests whose calls to `tools` will reach `Invocation.call_tool`."""
    return clients.wrap(client, Binding(_Declaring(gate, tools), None, framework))


class Invocation:
    """It joins the surrounding run, or else is a run of its own in the task `task_id`.

    `named` says that a repeat of the invocation has the same `task_id`. Otherwise a held response
    is collected by the same credentials, as outside any run.
    """

    def __init__(
        self, gate: Gate, framework: str, task_id: str | None = None, *, named: bool = False
    ) -> None:
        self.gate = gate
        self.framework = framework
        self.run: RunState = gate.current_run()
        self._owns_run = current_run.get() is None
        self._resumes = self._owns_run and task_id is not None
        if self._owns_run:
            self.run.is_open = True
            if task_id and self.run.standalone:
                self.run.task_id, self.run.standalone = task_id, not named
        self._held: dict[Hashable, tuple[Hashable, ReviewPending]] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        reset = current_run.set(self.run)
        try:
            yield
        finally:
            current_run.reset(reset)

    @contextmanager
    def model_call(self, model: Hashable, step: Hashable = None) -> Iterator[None]:
        """Once a response is held, no other model may answer that step in its place."""
        if (held := self._held.get(step)) and held[0] != model:
            raise held[1].copy()
        self._held.pop(step, None)
        try:
            with self.active():
                yield
        except ReviewPending as error:
            self._held[step] = model, error.copy()
            raise

    def failure(self, step: Hashable = None) -> StreamGuardError | None:
        """What the caller must be told, whatever a retry or fallback layer made of it."""
        held = self._held.get(step)
        error = self.run.token.error or (held and held[1])
        return dressed(error) if error else None

    async def finish(self) -> StreamGuardError | None:
        """`failure`, once all that a stop cancelled has ended."""
        if self._owns_run and (stopped := self.run.token.error):
            with waiting.shielded():
                await self.run.drain()
            return dressed(self.run.describe(stopped))
        return self.failure()

    async def call_tool(
        self,
        name: str,
        arguments: Any,
        function: Callable[[Any], Any],
        view: ResultView,
        *,
        call_id: str | None = None,
        pauses: tuple[type[Exception], ...] = (),
    ) -> Any:
        """What may be released of `function(authorized arguments)`.

        Raises `ReviewPending` or `ToolRejected` where there is no value. `pauses` are the
        exceptions with which the tool itself pauses the framework.
        """
        gate, run = _Declaring(self.gate, (name,)), self.run
        options = {**gate.tool_options.get(name, {})}
        options.update(call_id=call_id, framework=self.framework)
        body = _Body(gate, name, options, function, view, pauses)
        if self._resumes and run.usage is NO_USAGE:
            with suppress(StoreError):  # The call will deny, and say why.
                run.usage = await gate.store.ledger.totals(run.task_id)
        entry = body.run_async if is_async(function) else body.run
        failure: Exception
        try:
            return view.restore(
                value_of(await run_tool(gate, run, name, to_json(arguments), entry, **options))
            )
        except StreamGuardError as error:
            failure = dressed(error)
        except Suspended as suspended:
            failure = body.pause or suspended
        raise failure


class _Body:
    """The tool's function as the gate calls it."""

    def __init__(
        self,
        gate: Gate,
        name: str,
        options: Mapping[str, Any],
        function: Callable[[Any], Any],
        view: ResultView,
        pauses: tuple[type[Exception], ...],
    ) -> None:
        self._action = gate, name, options.get("facts"), options.get("industry")
        self._function = function
        self._view = view
        self._pauses = pauses
        self._context: ToolContext | None = None
        self.pause: Exception | None = None

    def run(self, context: ToolContext) -> Any:
        with self._running(context):
            return self._view.show(self._function(context.input))

    async def run_async(self, context: ToolContext) -> Any:
        with self._running(context):
            return self._view.show(await self._function(context.input))

    @contextmanager
    def _running(self, context: ToolContext) -> Iterator[None]:
        self._context = context
        reset = authorized.set(self._covers)
        try:
            yield
        except self._pauses as pause:
            self.pause = pause
            raise Suspended from None
        finally:
            self._context = None
            authorized.reset(reset)

    def _covers(
        self, gate: Gate, name: str, arguments: Any, facts: Any, industry: Any
    ) -> ToolContext | None:
        """Once, and only for the action that was authorized."""
        context = self._context
        if context is None or (gate, name, facts, industry) != self._action:
            return None
        if not _same_arguments(context.input, arguments):
            return None
        self._context = None
        return replace(context, input=arguments)


def _same_arguments(allowed: Any, given: Any) -> bool:
    """A framework adds its own objects to the model's arguments; added data is another action."""
    if not (isinstance(allowed, dict) and isinstance(given, dict)):
        return False
    return allowed.keys() <= given.keys() and all(
        to_json(value) == allowed[key]
        if key in allowed
        else value is None or type(value).__module__.partition(".")[0] in _FRAMEWORK_PACKAGES
        for key, value in given.items()
    )


_FRAMEWORK_PACKAGES = ("pydantic_ai", "agents", "langgraph", "langchain_core", "mcp")


def rejection_text(error: ToolRejected) -> str:
    """What the model gets in place of the tool's result."""
    return jsonio.dumps(error.rejection).decode()


def pause_details(error: ReviewPending) -> dict[str, Any]:
    """What a framework's pause carries, as JSON values."""
    checkpoint = error.checkpoint and error.checkpoint.dumps()
    return {"review_id": error.review_id, "task_id": error.task_id, "checkpoint": checkpoint}


def ungovernable(model: object, supported: str) -> ConfigError:
    message = f"cannot govern the model {type(model).__name__}: this adapter governs {supported}"
    return dressed(ConfigError(message, code="MODEL_NOT_GOVERNED"))
