from streamguard.core.event import Event, Output, ToolCall
from streamguard.core.usage import Usage

CALL = Usage(10, 5, 15, microdollars=1500, calls=1, provider="openai", model="gpt-4o")
TASK = CALL + Usage(100, 50, 150, microdollars=248_500, calls=1)


def output_event(text="Hello", *calls, **fields):
    fields = {"task_id": "task-1", "model": "gpt-4o", "usage": CALL, "task_usage": TASK, **fields}
    return Event("output", output=Output([text], tool_calls=list(calls)), **fields)


def tool_event(name, arguments, call_id="call_1", **fields):
    fields = {"task_id": "task-1", "task_usage": TASK, **fields}
    return Event("tool_call", tool=ToolCall(name, arguments, call_id, declared=True), **fields)
