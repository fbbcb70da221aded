import random
import string
import tomllib

from streamguard.core.event import Event, Output, ToolCall
from streamguard.policy import Policy

ALNUM = string.ascii_letters + string.digits


def noise(length, alphabet=ALNUM, seed=0):
    return "".join(random.Random(seed).choices(alphabet, k=length))


KEY = "gh" + "p_" + noise(36)


def policy(source):
    return Policy.from_table(tomllib.loads(source))


def rule(**table):
    return Policy.from_table({"rule": [{"id": "r", "action": "deny", **table}]})


def answer(text="", *calls, **fields):
    return Event("output", "t", output=Output(text=[text], tool_calls=list(calls)), **fields)


def execution(name, arguments, hosted=False, **fields):
    call = ToolCall(name, arguments, declared=not hosted, hosted=hosted)
    return Event("tool_call", "t", tool=call, **fields)


def result(name, value, arguments=None):
    return Event("tool_result", "t", tool=ToolCall(name, arguments or {}), result=value)


def matched(chosen, event):
    """The text of each finding, cut from the event's own strings."""
    event = answer(event) if isinstance(event, str) else event
    strings = list(event.strings())
    findings = chosen.decide(event).findings
    assert all(strings[each.index][0] == each.channel for each in findings)
    return [strings[each.index][1][slice(*each.span)] for each in findings]
