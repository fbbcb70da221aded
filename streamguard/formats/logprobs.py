"""Log-probabilities: the chosen tokens repeat the text, and the alternatives add to it."""

import codecs
from collections.abc import Hashable
from typing import Any

from .extras import Fields
from .parsing import Json, take, take_objects
from .transcript import Transcript

_ENTRY = Fields("logprobs", "logprob logProbability id tokenId")
_Decoder = codecs.getincrementaldecoder("utf-8")


class Logprobs:
    def __init__(self, out: Transcript) -> None:
        self._out = out
        self._decoders: dict[Hashable, codecs.IncrementalDecoder] = {}

    def read(self, holder: Json, field: str, key: Hashable, whole: bool = False) -> None:
        """Take a list of chosen tokens: the next ones of the string `key`, or all of them."""
        self._out.echo(holder.get(field))
        entries = take_objects(holder, field)
        if not entries:
            return
        out = self._out
        out.unrepeatable = True
        decoder = self._decoders.get(key) or self._decoders.setdefault(key, _Decoder("replace"))
        tokens, spelled = [], []
        for entry in entries:
            token, data = take(entry, "token", str) or "", _take_bytes(entry)
            decoded = token if data is None else decoder.decode(data)
            if data and decoded != token and "\ufffd" in data.decode(errors="replace"):
                # Part of a character: the token is only a provider's way to print its bytes.
                out.note("logprobs", token)
                token = decoded
            tokens.append(token)
            spelled.append(decoded)
            self.alternatives(take_objects(entry, "top_logprobs"), token)
            out.rest(entry, _ENTRY, key)
        for form, pieces in ("tokens", tokens), ("bytes", spelled):
            text = out.aside("logprobs", (key, form))
            (text.copy if whole else text.append)("".join(pieces))

    def alternatives(self, entries: list[Json], chosen: str | None = None) -> None:
        for entry in entries:
            token, data = take(entry, "token", str) or "", _take_bytes(entry)
            if token != chosen:
                self._out.note("logprobs", token)
            if data and (decoded := data.decode(errors="ignore")) != token:
                self._out.note("logprobs", decoded)
            self._out.rest(entry, _ENTRY)


def _take_bytes(entry: Json) -> bytes | None:
    numbers: Any = entry.get("bytes")
    if not isinstance(numbers, list):
        return None
    try:
        data = bytes(numbers)
    except (TypeError, ValueError):
        return None
    del entry["bytes"]
    return data or None
