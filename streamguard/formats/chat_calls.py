"""The tool calls of Chat Completions, whose fragments each vendor numbers in its own way."""

from collections.abc import Hashable

from .extras import Fields
from .parsing import Json, dig, parse_arguments, string, take
from .transcript import Call, Transcript

_CALL = Fields("message.tool_calls", "id index type")


class ChatCalls:
    def __init__(self, out: Transcript) -> None:
        self.out = out
        self._calls: dict[tuple[int, Hashable], Call] = {}

    def _call(self, index: int, key: Hashable, fresh: bool = False) -> Call:
        if fresh or (index, key) not in self._calls:
            self._calls[index, key] = self.out.call()
        return self._calls[index, key]

    def read(self, index: int, entry: Json, position: int | None) -> None:
        """Read a fragment of a call of choice `index` or, given its `position`, a whole call."""
        function = take(entry, "function", dict) or take(entry, "custom", dict) or {}
        call_id = string(entry, "id")
        if position is None:
            call = self._streamed_call(index, entry.get("index"), call_id, function)
        else:
            call = self._call(index, position)
        call.id = call.id or call_id
        self._function(call, function, position is not None)
        take_thought_signature(self.out, entry)
        self.out.rest(entry, _CALL, call)

    def read_function_call(self, index: int, function: Json, whole: bool) -> None:
        """The older form, of a single call."""
        self._function(self._call(index, "function_call"), function, whole)

    def _streamed_call(self, index: int, key: object, call_id: str | None, function: Json) -> Call:
        """Some vendors leave out the call's index, or give every call the same one."""
        numbered = isinstance(key, int)
        key = key if numbered else None
        current = self._calls.get((index, key if numbered else "latest"))
        if current is None:
            call = self._call(index, key)
        elif not numbered and (index, call_id) in self._calls and call_id:
            call = self._calls[index, call_id]
        elif self._begins_another(current, call_id, function, numbered):
            call = self._call(index, key, fresh=True)
        else:
            call = current
        if self._calls.get((index, "latest")) is not call:
            self.out.unrepeatable = True
            self._calls[index, "latest"] = call
        if call_id and not numbered:
            self._calls[index, call_id] = call
        return call

    def _begins_another(
        self, current: Call, call_id: str | None, function: Json, numbered: bool
    ) -> bool:
        """A name may open the next call, continue this one's name, or repeat it."""
        name, arguments = string(function, "name"), string(function, "arguments")
        if not name or not current.names or (call_id and call_id == current.id):
            return False
        self.out.unrepeatable = True
        set_apart = bool(call_id and current.id) or not numbered
        if name == current.names[0] and not (arguments or "{").lstrip().startswith("{"):
            return False
        written = "".join(current.text.versions()).rstrip()
        if name != current.names[0] or not written:
            return set_apart or bool(written)
        ended = written.endswith("}") and isinstance(parse_arguments(written), dict)
        return ended and (set_apart or bool(arguments))

    def _function(self, call: Call, function: Json, whole: bool) -> None:
        name = take(function, "name", str)
        if name and (whole or not call.names):
            call.name(name)
        elif name and name != call.names[0]:
            self.out.unrepeatable = True
            call.names[0] += name
        for field in ("arguments", "input"):
            self.out.write(call.text, take(function, field, str), whole)
        if isinstance(function.get("arguments"), dict | list):
            self.out.unrepeatable = True
            call.values.append(function.pop("arguments"))
        self.out.rest(function, _CALL, (call, "function"))


def take_thought_signature(out: Transcript, holder: Json) -> None:
    """Gemini's compatible endpoints put it beside a message or a call."""
    if "extra_content" in holder:
        for vendor in ("google", "vertex"):
            if isinstance(extra := dig(holder, "extra_content", vendor), dict):
                out.sign(take(extra, "thought_signature", str))
