"""Finding a model in the data bundled with genai-prices, and never in what its updater fetched.

The data is one 2 MB expression. Importing it where no bytecode is cached takes 80 MB and holds the
GIL for half a second, so it is evaluated a model at a time, and only for providers that are asked.
"""

import datetime
import re
import threading
from collections.abc import Iterator
from decimal import Decimal
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from .turns import taking_turns

_PROVIDER = b"\n    Provider(\n"
_MODELS = b"\n        models=[\n"
_MODEL_END = re.compile(rb"(?<=\n            \),)\n")
_MODELS_END = b"\n        ],\n    ),"

_loading = threading.Lock()


@lru_cache(maxsize=1024)
def find_model(name: str, hint: str | None) -> Any:
    """The library's `ModelInfo` for a lower-case name, or None."""
    if hint == "ollama":
        return None  # It serves other vendors' models under their names, but not at their prices.
    try:
        with _loading:
            providers = piecewise_providers()
        return _find(providers, name, hint)
    except (OSError, SyntaxError, NameError, ValueError):  # A release with another layout.
        from genai_prices import data

        return _find(data.providers, name, hint)


def _find(providers: list[Any], name: str, hint: str | None) -> Any:
    from genai_prices.data_snapshot import find_provider_by_id

    if name.startswith(("arn:", "models/", "projects/", "publishers/")):
        name = name.rpartition("/")[2]
    makers = [it.id for it in providers if it.model_match and it.model_match.is_match(name)]
    # Only routers use "vendor/model", and only Bedrock "vendor.model".
    sellers = [hint, "openrouter", *makers] if "/" in name else [hint, *makers]
    if "." in name.partition("-")[0]:
        sellers.insert(1, "aws")
    for seller in filter(None, sellers):
        provider = find_provider_by_id(providers, seller)
        if provider and (model := provider.find_model(name, all_providers=providers)):
            return model
    return None


@cache
def piecewise_providers() -> list[Any]:
    from genai_prices import types

    names = {**vars(types), "datetime": datetime, "Decimal": Decimal}
    _, first, *rest = Path(types.__file__).with_name("data.py").read_bytes().split(_PROVIDER)
    providers = []
    for block in taking_turns([first, *rest]):
        fields, models = block.split(_MODELS)
        provider = eval(b"Provider(%b)" % fields, names)
        provider.models = _Models(models[: models.rindex(_MODELS_END)], names)
        providers.append(provider)
    return providers


class _Models:
    def __init__(self, source: bytes, names: dict[str, Any]) -> None:
        self._source = source
        self._names = names

    @cached_property
    def _models(self) -> list[Any]:
        pieces = taking_turns(_MODEL_END.split(self._source))
        return [model for piece in pieces for model in eval(b"[%b]" % piece, self._names)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._models)
