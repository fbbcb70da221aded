"""The rules that every store shares: lifetimes, admission, and which stop flag wins."""

from collections.abc import Collection, Mapping
from math import inf

from ..core.limits import Budget
from ..core.records import Admission, StopFlag, every_clients_task_id
from ..core.usage import Usage

TASK_SECONDS = 86_400.0
"""How long a task's usage outlives its last write."""


def admission(spent: Usage, tokens: int, microdollars: int, budget: Budget) -> Admission:
    """Whether a call may start, given what calls in flight have reserved."""
    tokens_left = (budget.max_tokens or inf) - spent.total_tokens
    money_left = (budget.max_microdollars or inf) - (spent.microdollars or 0)
    if tokens_left <= 0:
        return "tokens_spent"
    if money_left <= 0:
        return "money_spent"
    return "admitted" if tokens < tokens_left and microdollars < money_left else "blocked"


def end_of(flag: StopFlag) -> float:
    return inf if flag.until is None else flag.until


def flag_ids(task_id: str) -> tuple[str, ...]:
    """The ids under which a flag stops this task."""
    _client, scoped, task = task_id.partition("/")
    return (task_id, every_clients_task_id(task)) if scoped else (task_id,)


def flags_in_force(
    task_ids: Collection[str], flags: Mapping[str, StopFlag], now: float
) -> dict[str, StopFlag]:
    """The longest-lasting flag on each of the tasks that has one."""
    found: dict[str, StopFlag] = {}
    for task_id in task_ids if flags else ():
        candidates = [flags[name] for name in flag_ids(task_id) if name in flags]
        if candidates and end_of(longest := max(candidates, key=end_of)) > now:
            found[task_id] = longest
    return found
