"""Log-probabilities: the chosen tokens repeat the text, and the alternatives add to it."""

import codecs
from collections.abc import Hashable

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
            token, data = _take_token(entry)
            decoded = token
            if data:
                decoded = decoder.decode(data)
                if "\ufffd" in data.decode(errors="replace"):
                    # Part of a character: the token is only a provider's way to print its bytes.
                    out.note("logprobs", token)
                    token = decoded
            tokens.append(token)
            spelled.append(decoded)
            if entry.get("top_logprobs"):
                self.alternatives(take_objects(entry, "top_logprobs"), token)
            if entry:
                out.rest(entry, _ENTRY, key)
        for form, pieces in ("tokens", tokens), ("bytes", spelled):
            text = out.aside("logprobs", (key, form))
            (text.copy if whole else text.append)("".join(pieces))

    def alternatives(self, entries: list[Json], chosen: str | None = None) -> None:
        for entry in entries:
            token, data = _take_token(entry)
            if token != chosen:
                self._out.note("logprobs", token)
            if data:
                self._out.note("logprobs", data.decode(errors="ignore"))
            if entry:
                self._out.rest(entry, _ENTRY)


def _take_token(entry: Json) -> tuple[str, bytes | None]:
    """An entry's token, and its bytes if they spell anything else."""
    token = take(entry, "token", str) or ""
    if type(entry.get("logprob")) is float:
        del entry["logprob"]
    numbers = entry.get("bytes")
    if type(numbers) is not list:
        return token, None
    try:
        data = bytes(numbers)
    except (TypeError, ValueError):
        return token, None
    del entry["bytes"]
    return token, None if data == token.encode("utf-8", "replace") else data
