"""Function tools through the gate.

The SDK can pause only at `needs_approval`, before it invokes a tool. So one passage through the
gate spans both: it starts at the question, and waits there for the invocation.
"""

import asyncio
import copy
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any

from agents import FunctionTool
from agents.agent_tool_state import (
    get_agent_tool_state_scope,
    has_pending_agent_tool_run,
    peek_agent_tool_run_result,
)
from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR, _get_function_tool_invoke_context
from agents.tool_context import ToolContext
from agents.tracing import get_current_span
from agents.util._approvals import evaluate_function_tool_approval

from ...core import jsonio
from ...core.context import current_run
from ...core.errors import ConfigError, ReviewPending, StreamGuardError, ToolRejected
from ...gate.checkpoint import Checkpoint
from ...gate.gate import Gate
from ...gate.tools import Suspended, authorized
from ..errors import dressed
from ..frameworks import Invocation, ResultView, conformed, rejection_text

FRAMEWORK = "openai-agents"

Execute = Callable[[Any], Coroutine[Any, Any, Any]]


class AgentRun:
    """What the tools of one `Runner.run` share."""

    def __init__(self, invocation: Invocation) -> None:
        self.invocation = invocation
        self.passages: dict[str, _Passage] = {}
        outer = agent_run.get()
        self.checkpoints: dict[str, Checkpoint] = outer.checkpoints if outer else {}
        """Shared with agents that run as tools, whose pauses the outermost run reports."""
        self.approved_calls: set[str] = set()
        self.approved_tools: set[str] = set()
        """What the application approved in the SDK, which answers a tool's own `needs_approval`."""

    def abandon_passages(self) -> list[asyncio.Task[Any]]:
        """For calls that the SDK asked about and then did not invoke."""
        return [self.passages.pop(call_id).abandon() for call_id in list(self.passages)]


agent_run: ContextVar[AgentRun | None] = ContextVar("streamguard_agent_run", default=None)


def _current_run() -> AgentRun:
    if (run := agent_run.get()) is None:
        raise dressed(ConfigError("the default agent runner was replaced after govern()"))
    return run


class _NestedPause(Exception):
    """An agent that runs as a tool has paused."""


class _Escape(BaseException):
    """Carries our error past the SDK, which would hand it to the model as the tool's failure."""


class _Passage:
    def __init__(self, invocation: Invocation, name: str, arguments: Any, call_id: str) -> None:
        loop = asyncio.get_running_loop()
        self._permitted: asyncio.Future[None] = loop.create_future()
        self._invoked: asyncio.Future[tuple[Execute, Context] | None] = loop.create_future()
        self._task = loop.create_task(
            invocation.call_tool(
                name, arguments, self._body, ResultView(), call_id=call_id, pauses=(_NestedPause,)
            )
        )

    async def _body(self, allowed: Any) -> Any:
        self._permitted.set_result(None)
        if (invoked := await self._invoked) is None:
            raise Suspended
        execute, context = invoked
        context.run(current_run.set, current_run.get())
        context.run(authorized.set, authorized.get())
        return await asyncio.create_task(execute(allowed), context=context)

    async def hold(self) -> ReviewPending | None:
        await asyncio.wait([self._task, self._permitted], return_when=asyncio.FIRST_COMPLETED)
        error = self._task.exception() if self._task.done() else None
        if error is None or isinstance(error, ReviewPending | ToolRejected):
            return error if isinstance(error, ReviewPending) else None
        raise error

    async def invoke(self, execute: Execute) -> Any:
        if not self._invoked.done():
            self._invoked.set_result((execute, copy_context()))
        return await self._task

    def abandon(self) -> asyncio.Task[Any]:
        if not self._invoked.done():
            self._invoked.set_result(None)
        self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._task


def is_governed(tool: object) -> bool:
    return isinstance(getattr(tool, "on_invoke_tool", None), _Invoker)


def govern_tool(gate: Gate, tool: FunctionTool) -> FunctionTool:
    if is_governed(tool):
        return tool
    invoker, twin = _Invoker(tool), copy.copy(tool)
    twin.on_invoke_tool = invoker
    if gate.store.reviews is not None:
        twin.needs_approval = invoker.needs_approval
    return twin


class _Invoker:
    def __init__(self, tool: FunctionTool) -> None:
        self._tool = tool

    def _passage(self, run: AgentRun, arguments: Any, call_id: str) -> _Passage:
        arguments = conformed(arguments, self._tool.params_json_schema)
        return _Passage(run.invocation, self._tool.name, arguments, call_id)

    async def needs_approval(self, context: Any, arguments: dict[str, Any], call_id: str) -> bool:
        run, tool = _current_run(), self._tool
        if tool.needs_approval and not (
            call_id in run.approved_calls or tool.qualified_name in run.approved_tools
        ):
            text = jsonio.dumps(arguments).decode()
            own = await evaluate_function_tool_approval(tool, context, text, call_id)
            if own.outcome != "invoke":
                return True
        if call_id not in run.passages:
            run.passages[call_id] = self._passage(run, arguments, call_id)
        if pending := await run.passages[call_id].hold():
            run.checkpoints[call_id] = pending.checkpoint
        return pending is not None

    async def __call__(self, context: ToolContext[Any], text: str) -> Any:
        run, call_id = _current_run(), context.tool_call_id
        arguments: Any = text
        with suppress(ValueError):
            arguments = jsonio.loads(text.encode() or b"{}")

        async def execute(allowed: Any) -> Any:
            given = text if allowed == text else jsonio.dumps(allowed).decode()
            return await self._execute(context, given)

        passage = run.passages.pop(call_id, None) or self._passage(run, arguments, call_id)
        try:
            return await passage.invoke(execute)
        except _NestedPause:
            return None
        except ToolRejected as rejected:
            setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, True)  # It need not fit the schema.
            return rejection_text(rejected)

    async def _execute(self, context: ToolContext[Any], arguments: str) -> Any:
        tool = self._tool
        try:
            invoke = _letting_errors_out(tool.on_invoke_tool)
            value = await invoke(_get_function_tool_invoke_context(tool, context), arguments)
        except _Escape as escape:
            raise escape.args[0] from None
        finally:
            # An MCP tool puts its result in the span; the SDK does so again once it is released.
            if (span := get_current_span()) and span.span_data.type == "function":
                span.span_data.output = None
        if tool._is_agent_tool and context.tool_call is not None:
            scope = get_agent_tool_state_scope(context)
            if has_pending_agent_tool_run(
                peek_agent_tool_run_result(context.tool_call, scope_id=scope)
            ):
                raise _NestedPause
        return value


def _letting_errors_out(invoker: Any) -> Any:
    if (function := getattr(invoker, "_invoke_tool_impl", None)) is None:
        return invoker

    async def call(context: Any, arguments: str) -> Any:
        try:
            return await function(context, arguments)
        except StreamGuardError as error:
            raise _Escape(error) from None

    invoker = copy.copy(invoker)
    invoker._invoke_tool_impl = call
    return invoker
