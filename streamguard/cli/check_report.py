"""What `streamguard check` prints."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from ..core.decision import Finding
from ..core.usage import NO_USAGE, Usage, format_usd
from .dry_run import Result
from .terminal import count

_FINDINGS_SHOWN = 20


def describe(result: Result) -> Iterator[str]:
    failed = f", HTTP {result.status}" if (result.status or 200) >= 300 else ""
    yield f"{result.file}: {result.verdict}" + (f" ({result.format}{failed})" * bool(result.format))
    if result.code:
        yield f"  {result.code}: {result.message}"
    for finding, call in result.findings[:_FINDINGS_SHOWN]:
        yield f"  rule {finding.rule} ({finding.action}): {_place(finding, call)}"
    if (hidden := len(result.findings) - _FINDINGS_SHOWN) > 0:
        yield f"  and {count(hidden, 'more finding')}, which --json lists"
    if result.declared_tool_calls:
        calls = count(result.declared_tool_calls, "declared tool call")
        yield f"  {calls}: some tool rules are decided only when the tool runs"
    if result.usage:
        yield f"  usage: {_usage(result.usage)}"


def summarise(results: Sequence[Result], skipped: int) -> Iterator[str]:
    verdicts = ", ".join(f"{number:,} {verdict}" for verdict, number in _verdicts(results).items())
    yield f"{count(len(results), 'response')}: {verdicts}"
    for rule, number in _rules(results).items():
        yield f"  rule {rule} fired in {count(number, 'response')}"
    yield f"  usage: {_usage(_total(results))}"
    if skipped:
        yield f"  skipped: {count(skipped, 'file')} with no model response, which --json lists"


def as_json(results: Sequence[Result], skipped: list[str], policy_hash: str) -> dict[str, Any]:
    return {
        "policy_hash": policy_hash,
        "results": [_result_json(result) for result in results],
        "skipped": skipped,
        "summary": {
            "verdicts": _verdicts(results),
            "rules": _rules(results),
            "usage": _total(results).to_dict(),
        },
    }


def _result_json(result: Result) -> dict[str, Any]:
    data = {name: getattr(result, name) for name in Result.__slots__}
    data["findings"] = [asdict(finding) | {"tool_call": call} for finding, call in result.findings]
    data["usage"] = result.usage and result.usage.to_dict()
    return data


def _place(finding: Finding, call: int | None) -> str:
    if finding.span is None:
        return f"tool call {call}" if call else "its condition, on the whole response"
    where = f"{finding.channel} of tool call {call}" if call else finding.channel
    return f"{finding.detector} in {where}, characters {finding.span[0]}-{finding.span[1]}"


def _usage(usage: Usage) -> str:
    text = f"{usage.input_tokens:,} input + {usage.output_tokens:,} output tokens"
    if usage.estimated:
        text += " (estimated)"
    if usage.microdollars:
        text += f", {'at least ' * usage.unpriced}${format_usd(usage.microdollars)}"
    return text


def _verdicts(results: Sequence[Result]) -> dict[str, int]:
    return dict(Counter(result.verdict for result in results).most_common())


def _rules(results: Sequence[Result]) -> dict[str, int]:
    fired = (dict.fromkeys(finding.rule for finding, _ in result.findings) for result in results)
    return dict(Counter(rule for rules in fired for rule in rules).most_common())


def _total(results: Sequence[Result]) -> Usage:
    return sum((result.usage for result in results if result.usage), NO_USAGE)
