"""One tool call: authorized before it runs, and its result before it is released."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from ..core import jsonio, waiting
from ..core.context import RunState, current_run, new_id
from ..core.decision import Decision
from ..core.errors import ConfigError, ReviewError, StartedTool, StoreError, StreamGuardError
from ..core.event import Event, Industry, ToolCall
from ..core.records import Review
from ..core.rejection import build_rejection_context
from ..formats import CannotRedact
from . import approvals, telemetry
from .chain import Edits, Ruling, combine
from .checkpoint import Checkpoint, action_digest
from .gate import Gate
from .invoke import invoke
from .stoppable import Stoppable
from .tool_types import ToolContext, ToolFunction, ToolResult
from .values import redact_json, to_json

authorized: ContextVar[Callable[..., ToolContext | None] | None] = ContextVar(
    "streamguard_authorized", default=None
)
"""While an adapter runs a tool: gives its context to a second entry for that same action, as
from `@guard.tool` on the tool's function, which then is not judged or counted again."""


class Suspended(Exception):
    """The tool paused through its framework, which will enter it again; its approval stands."""


async def run_tool(
    gate: Gate,
    run: RunState,
    name: str,
    arguments: Any,
    function: ToolFunction,
    *,
    call_id: str | None = None,
    facts: Mapping[str, Any] | None = None,
    industry: Industry | None = None,
    capture: bool | None = None,
    presentation: Any = None,
    framework: str | None = None,
) -> ToolResult:
    if not gate.is_declared(name):
        run.token.raise_if_stopped()
        raise ConfigError(
            f"the tool {name[:100]!r} is not declared; name it in Guard(tools=[...]), in the "
            "config file's `tools`, or with @guard.tool"
        )
    if (covers := authorized.get()) and (context := covers(gate, name, arguments, facts, industry)):
        value = await invoke(function, context, run, gate.limits.max_event_bytes)
        return ToolResult("executed", value)
    odd: list[object] = []
    call = ToolCall(name, to_json(arguments, odd), call_id, declared=True)
    event = Event("tool_call", run.task_id, run.facts, task_usage=run.usage, tool=call)
    event.framework = framework
    if facts:
        event.facts = {**run.facts, **to_json(facts)}
    if industry:
        event.industry = Industry(industry.domain, to_json(industry.fields))
    # A copy that neither the caller nor an authorizer can change while the verdict is awaited.
    given = _snapshot(arguments) if odd else to_json(arguments)
    action = _Action(gate, run, function, capture, presentation)
    return await action.guarded(event, action.enter, event, given)


async def resume_tool(
    gate: Gate,
    run: RunState,
    checkpoint: Checkpoint,
    function: ToolFunction,
    *,
    facts: Mapping[str, Any] | None = None,
    capture: bool | None = None,
) -> ToolResult:
    action = _Action(gate, run, function, capture, None)
    event = Event("tool_call", run.task_id, tool=ToolCall(checkpoint.name, {}))
    return await action.guarded(event, action.resume, checkpoint, facts and to_json(facts))


class _Action:
    __slots__ = ("_capture", "_function", "_gate", "_presentation", "_run")

    def __init__(
        self,
        gate: Gate,
        run: RunState,
        function: ToolFunction,
        capture: bool | None,
        presentation: Any,
    ) -> None:
        self._gate = gate
        self._run = run
        # A function under @guard.tool would otherwise enter the gate a second time.
        adapt = getattr(function, "_streamguard_tool", None)
        self._function = adapt(function) if adapt else function
        self._capture = capture
        self._presentation = presentation

    async def guarded(self, event: Event, step: Any, *args: Any) -> ToolResult:
        reset = current_run.set(self._run)  # So that the tool's own governed calls join its run.
        try:
            with telemetry.tool_call(self._run.task_id), Stoppable(self._run):
                try:
                    result: ToolResult = await step(*args)
                    return result
                except StoreError as error:
                    await self._gate.deny(self._run, event, self._gate.store_failure(error))
        except StreamGuardError as error:
            failure = error.copy()
        finally:
            current_run.reset(reset)
        raise failure

    async def enter(self, event: Event, given: Any) -> ToolResult:
        gate, call = self._gate, _tool(event)
        reviews = gate.store.reviews
        # Before judging: whatever the policy says today, an action that ran must not run again.
        if reviews and call.id is not None and (review := await reviews.find(_key(event))):
            return await self._continue(review, event.facts, event, given)
        ruling = await gate.judge(event, _redact)
        if ruling.decision.allowed or ruling.decision.verdict == "redact":
            if ruling.event is not event:
                given = to_json(_tool(ruling.event).arguments)
            evidence = await self._permit(ruling.event, ruling.decision)
            return await self._execute(ruling.event, ruling.decision, given, evidence, event)
        if ruling.decision.verdict != "review":
            return await self._refuse(ruling.event, ruling.decision)
        key, review = _key(event), None
        if reviews is not None and call.id is None:
            key, review = await approvals.find_repeatable(gate, key)
        if review is None:
            review = await self._hold(ruling, key)
            if review.state == "pending":
                return await self._standing(review)
        return await self._continue(review, event.facts, event, given)

    async def resume(self, checkpoint: Checkpoint, facts: Mapping[str, Any] | None) -> ToolResult:
        review = await approvals.load(approvals.review_store(self._gate), checkpoint.id)
        if review.task_id != self._run.task_id:
            raise ConfigError(
                "the checkpoint belongs to another task; resume it in guard.run(checkpoint.task_id)"
            )
        resumable = review.kind == "tool" and not review.subject.get("remote")
        if not resumable or _digest(_checkpoint(review)) != _digest(checkpoint):
            raise ReviewError(
                "the checkpoint's action is not the one that was held; changed arguments are a "
                "new action, for run.tool",
                code="CHECKPOINT_MISMATCH",
            )
        return await self._continue(review, facts)

    async def _continue(
        self,
        review: Review,
        facts: Mapping[str, Any] | None,
        entered: Event | None = None,
        given: Any = None,
    ) -> ToolResult:
        gate, run = self._gate, self._run
        outcome = await approvals.claim(gate, run, review, facts)
        if isinstance(outcome, Decision):
            return self._rejected(outcome, review.name, None)
        if isinstance(outcome, Review):
            return await self._standing(outcome)
        event, reviews = outcome.event, approvals.review_store(gate)
        evidence = None
        try:
            evidence = await self._permit(event, outcome.decision, outcome.review)
        finally:
            if evidence is None:
                with waiting.shielded():
                    await reviews.finish(review.id, "approved")
        if event.kind == "tool_result":
            with waiting.shielded():
                await reviews.finish(review.id, "executed", jsonio.dumps({"value": event.result}))
            return ToolResult("executed", event.result, evidence=evidence)
        if entered is None or _key(entered) != _key(event):
            given = to_json(_tool(event).arguments)
        return await self._execute_claimed(outcome, given, evidence)

    async def _permit(self, event: Event, decision: Decision, review: Review | None = None) -> str:
        gate, run = self._gate, self._run
        if event.kind == "tool_call" and (over := await gate.meter.count_tool_calls(run, 1)):
            await gate.deny(run, event, over, review)
        released = _released(gate, event)
        evidence = await gate.record(event, decision, released, review, capture=self._capture)
        run.token.raise_if_stopped()
        return evidence

    async def _execute(
        self, event: Event, decision: Decision, given: Any, evidence: str, entered: Event
    ) -> ToolResult:
        value = await self._call(event, given, evidence)
        result, _ = await self._release(event, decision, value, entered, None)
        return result

    async def _execute_claimed(
        self, claim: approvals.Claim, given: Any, evidence: str
    ) -> ToolResult:
        """Unless the tool suspends itself, the review ends, and the tool never starts again."""
        reviews, stored = approvals.review_store(self._gate), None
        unfinished: Any = "unknown"
        try:
            value = await self._call(claim.event, given, evidence)
            stored = {"withheld": True}
            with waiting.shielded():
                result, stored = await self._release(
                    claim.event, claim.decision, value, claim.event, claim.review
                )
            return result
        except Suspended:
            unfinished = "approved"
            raise
        finally:
            with waiting.shielded(), suppress(StoreError):  # The lease then lapses to `unknown`.
                if stored is None:
                    await reviews.finish(claim.review.id, unfinished)
                else:
                    await reviews.finish(claim.review.id, "executed", jsonio.dumps(stored))

    async def _call(self, event: Event, given: Any, evidence: str) -> Any:
        gate, run, call = self._gate, self._run, _tool(event)
        context = ToolContext(given, run.token, run.task_id, call.id or evidence)
        started = StartedTool(call.name, context.call_id, "unknown", self._reference(evidence))
        run.tools.append(started)
        try:
            value = await invoke(self._function, context, run, gate.limits.max_event_bytes)
        except StreamGuardError:
            raise
        except Exception as error:
            await self._check_error(event, error)
            raise
        started.state = "executed"
        return value

    async def _check_error(self, event: Event, error: Exception) -> None:
        """Frameworks hand a tool's error to the model, so its text is a result too."""
        self._run.token.raise_if_stopped()
        shown = _result_event(event, {"error": f"{type(error).__name__}: {error}"}, self._run)
        decision = (await self._gate.judge(shown, local_only=True)).decision
        if not decision.allowed:
            withheld = Decision.deny(decision.code or "DENIED", "the tool's error was withheld")
            await self._gate.deny(self._run, shown, combine(decision, withheld))
        await self._gate.record(
            shown, decision, _released(self._gate, shown), capture=self._capture
        )

    async def _release(
        self, call: Event, allowed: Decision, value: Any, entered: Event, review: Review | None
    ) -> tuple[ToolResult, dict[str, Any]]:
        """The result for this caller, and what a later resume needs to give the same."""
        event = _result_event(call, to_json(value), self._run)
        ruling = await self._gate.judge(event, _redact, local_only=True)
        decision = ruling.decision
        if decision.verdict == "review":
            unique = review is None and _tool(entered).id is not None
            held = await self._hold(ruling, _key(entered) if unique else new_id())
            return await self._standing(held), {"held": held.id}
        if not decision.allowed and decision.verdict != "redact":
            return await self._refuse(ruling.event, decision), {"withheld": True}
        released = _released(self._gate, ruling.event)
        evidence = await self._gate.record(
            ruling.event, decision, released, review, capture=self._capture
        )
        if ruling.event is not event:
            value = ruling.event.result
        warnings = [each.message or each.code for each in (allowed, decision) if _warns(each)]
        warning = "; ".join(filter(None, warnings)) or None
        reference = self._reference(evidence)
        stored = {"value": ruling.event.result, "warning": warning}
        return ToolResult("executed", value, warning, evidence=reference), stored

    async def _hold(self, ruling: Ruling, key: str) -> Review:
        presentation = to_json(self._presentation)
        return await approvals.hold_for_review(
            self._gate, self._run, ruling, "tool", key, presentation=presentation
        )

    async def _standing(self, review: Review) -> ToolResult:
        """The result of a review that this caller has not claimed."""
        if review.state == "executed":
            return await self._replay(review)
        decision = approvals.decision_of(review)
        if review.state in ("rejected", "expired"):
            return self._rejected(decision, review.name, None)
        if review.state == "unknown":
            decision = Decision.reject("TOOL_OUTCOME_UNKNOWN", "it began, and its end is unknown")
        state: Any = "unknown" if review.state == "unknown" else "pending"
        rejection = build_rejection_context(decision, review.name, review.task_id)
        evidence = review.subject.get("decision_id")
        return ToolResult(state, None, None, _checkpoint(review), evidence, rejection)

    async def _replay(self, review: Review) -> ToolResult:
        reviews = approvals.review_store(self._gate)
        stored = jsonio.loads(await reviews.content(review.id) or b"{}")
        if "held" in stored:
            return await self._continue(await approvals.load(reviews, stored["held"]), None)
        if "value" not in stored:
            withheld = Decision.reject("RESULT_WITHHELD", "the tool ran; its result was withheld")
            return replace(self._rejected(withheld, review.name, None), state="executed")
        event = _result_event(Event.thaw(review.subject["event"]), stored["value"], self._run)
        ruling = await self._gate.judge(event, _redact, local_only=True)
        if ruling.decision.verdict in ("deny", "reject"):
            return await self._refuse(ruling.event, ruling.decision)
        replayed = Decision("allow", "RESULT_REPLAYED", policy_hash=ruling.decision.policy_hash)
        evidence = await self._permit(ruling.event, replayed, review)
        return ToolResult("executed", ruling.event.result, stored.get("warning"), evidence=evidence)

    async def _refuse(self, event: Event, decision: Decision) -> ToolResult:
        if decision.verdict == "deny":
            await self._gate.deny(self._run, event, decision)
        evidence = await self._gate.record(event, decision)
        result = self._rejected(decision, _tool(event).name, evidence)
        if event.kind == "tool_result":
            result.state = "executed"
        return result

    def _rejected(self, decision: Decision, name: str, evidence: str | None) -> ToolResult:
        rejection = build_rejection_context(decision, name, self._run.task_id)
        return ToolResult("rejected", evidence=self._reference(evidence), rejection=rejection)

    def _reference(self, evidence: str | None) -> str | None:
        return evidence if self._gate.store.evidence is not None else None


def _tool(event: Event) -> ToolCall:
    assert event.tool is not None
    return event.tool


def _key(event: Event) -> str:
    call = _tool(event)
    return action_digest(event.task_id, call.id, call.name, call.arguments)


def _digest(checkpoint: Checkpoint) -> str:
    return action_digest(
        checkpoint.task_id, checkpoint.call_id, checkpoint.name, checkpoint.arguments
    )


def _checkpoint(review: Review) -> Checkpoint:
    call = review.subject["event"]["tool"]
    return Checkpoint(
        review.id, review.task_id, call["name"], call["arguments"], call["id"], review.expires_at
    )


def _snapshot(arguments: Any) -> Any:
    try:
        return copy.deepcopy(arguments)
    except TypeError:
        raise ConfigError("a tool's input must be data that can be copied") from None


def _warns(decision: Decision) -> bool:
    return decision.verdict in ("warn", "redact")


def _released(gate: Gate, event: Event) -> list[bytes]:
    """The bytes whose digest the evidence keeps."""
    if gate.store.evidence is None:
        return []
    return [jsonio.dumps(event.result if event.kind == "tool_result" else _tool(event).arguments)]


def _result_event(call: Event, result: Any, run: RunState) -> Event:
    event = Event("tool_result", call.task_id, call.facts, task_usage=run.usage, tool=call.tool)
    event.result, event.industry, event.framework = result, call.industry, call.framework
    return event


def _redact(event: Event, edits: Edits) -> Event:
    if event.kind == "tool_result":
        return replace(event, result=redact_json(event.result, "tool_result", edits))
    if any(channel == "tool_name" for channel, _ in edits):
        raise CannotRedact("it is in the tool's name")
    call = _tool(event)
    arguments = redact_json(call.arguments, "tool_arguments", edits)
    return replace(event, tool=replace(call, arguments=arguments))
