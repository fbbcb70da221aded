"""The server's side: each call that it gets, and each result that it sends."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from mcp.server import MCPServer, Server, ServerRequestContext
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import principal_components
from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS, INVALID_REQUEST
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ...core.decision import Decision
from ...core.errors import ReviewPending, StreamGuardError, ToolRejected
from ...core.rejection import build_rejection_context
from ...gate.gate import Gate
from ..frameworks import HasGate
from . import calls, logs

AnyServer = TypeVar("AnyServer", bound=MCPServer[Any] | Server[Any])
Context = ServerRequestContext[Any, Any]
TaskId = str | Callable[[Context], str | None] | None

_QUESTION = "streamguard_review"
_NO_FIELDS: Any = {"type": "object", "properties": {}}


def govern_server(guard: HasGate, server: AnyServer, *, task_id: TaskId = None) -> AnyServer:
    """Govern `server` in place. `task_id` may be a function of the request's context."""
    lowlevel: Any = getattr(server, "_lowlevel_server", server)
    logs.install()
    lowlevel.middleware.append(_Middleware(guard.gate, lowlevel, task_id))
    return server


class _Middleware:
    def __init__(self, gate: Gate, server: Server[Any], task_id: TaskId) -> None:
        self._gate = gate
        self._server = server
        self._task_id = task_id

    async def __call__(self, ctx: Context, call_next: Any) -> Any:
        try:
            calls.refuse_task_results(ctx.method)
            if ctx.method != "tools/call":
                return await call_next(ctx)
            return await self._call(ctx, call_next)
        except ToolRejected as rejected:
            return calls.error_result(rejected.rejection)
        except StreamGuardError as error:
            failure = MCPError(INVALID_REQUEST, str(error), {"streamguard": {"code": error.code}})
        raise failure

    async def _call(self, ctx: Context, call_next: Any) -> Any:
        params, answer = self._params(ctx)
        task_id = self._task_id(ctx) if callable(self._task_id) else self._task_id
        token = get_access_token()
        caller = [self._server.name, token and principal_components(token)]
        invocation = calls.invocation_for(self._gate, task_id, caller, params)
        find_schema = self._server.get_tool_input_schema
        schema = find_schema(params["name"]) if find_schema else None

        async def send(sent: calls.Params) -> Any:
            async with logs.checked(invocation, params["name"]):
                return await call_next(replace(ctx, params=sent))

        while True:
            try:
                return await calls.call_tool(invocation, params, send, schema)
            except ReviewPending as error:
                pending = error
            if answer != "accept" or not _can_ask(ctx):
                return _pending_result(pending, params["name"])
            message = f"Review {pending.review_id} is open. Continue once it has been decided."
            if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
                return _question(message)
            answer = (await ctx.session.elicit_form(message, _NO_FIELDS, ctx.request_id)).action

    def _params(self, ctx: Context) -> tuple[dict[str, Any], Any]:
        """The call, and whether the client is willing to wait."""
        params = dict(ctx.params or {})
        name, arguments = params.get("name"), params.get("arguments") or {}
        if not isinstance(name, str) or not isinstance(arguments, dict):
            raise MCPError(INVALID_PARAMS, "tools/call takes a name and an object of arguments")
        responses = params.get("inputResponses")
        if not isinstance(responses, dict) or not isinstance(responses.get(_QUESTION), dict):
            return params, "accept"
        del params["inputResponses"]
        return params, responses[_QUESTION].get("action")


def _can_ask(ctx: Context) -> bool:
    capabilities = ctx.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    if modes is None or (modes.form is None and modes.url is not None):
        return False
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS or ctx.session.can_send_request


def _question(message: str) -> dict[str, Any]:
    """The answer grants nothing: it only makes the client send the call again."""
    form = {"mode": "form", "message": message, "requestedSchema": _NO_FIELDS}
    request = {"method": "elicitation/create", "params": form}
    return {"resultType": "input_required", "inputRequests": {_QUESTION: request}}


def _pending_result(pending: ReviewPending, name: str) -> dict[str, Any]:
    held = Decision("review", hold_id=pending.review_id)
    return calls.error_result(build_rejection_context(held, name, pending.task_id))
