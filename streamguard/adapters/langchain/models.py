"""Governed copies of chat models, and of the retry and fallback layers around them."""

from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import aclosing, closing, contextmanager
from functools import wraps
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from ...core.errors import ReviewPending
from ...gate.gate import Gate
from ..frameworks import governed_client, ungovernable
from .scope import FRAMEWORK, current_scope

_SUPPORTED = "ChatOpenAI, ChatAnthropic and their subclasses"
_ORIGINAL = "_streamguard_original"
_END: Any = object()


def is_model(value: object) -> bool:
    if isinstance(value, RunnableBindingBase):
        return is_model(value.bound)
    if isinstance(value, RunnableWithFallbacks):
        return is_model(value.runnable)
    return isinstance(value, BaseChatModel)


def govern_model(gate: Gate, model: Any, tools: Collection[str] = ()) -> Any:
    if isinstance(model, RunnableBindingBase):
        return model.model_copy(update={"bound": govern_model(gate, model.bound, tools)})
    if isinstance(model, RunnableWithFallbacks):
        first, *rest = (govern_model(gate, each, tools) for each in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": rest})
    if not isinstance(model, BaseChatModel):
        raise ungovernable(model, _SUPPORTED)
    earlier_gate, original = vars(model).get(_ORIGINAL, (None, None))
    if earlier_gate is gate:
        model = original
    sender, twin = model.model_copy(), model.model_copy()
    clients = _clients(gate, model, tools)
    vars(sender).update(clients)
    vars(twin).update(clients, **_methods(gate, sender, id(model)), **{_ORIGINAL: (gate, model)})
    return twin


def _clients(gate: Gate, model: Any, tools: Collection[str]) -> dict[str, Any]:
    def wrap(client: Any) -> Any:
        return client and governed_client(gate, FRAMEWORK, client, tools)

    bases = {kind.__name__ for kind in type(model).__mro__}
    if "ChatAnthropic" in bases:
        return {"_client": wrap(model._client), "_async_client": wrap(model._async_client)}
    if "BaseChatOpenAI" not in bases:
        raise ungovernable(model, _SUPPORTED)
    clients: dict[str, Any] = {}
    for name in ("client", "async_client"):
        # A resource that the application passed in may belong to a client of its own.
        resource, root = getattr(model, name), getattr(model, f"root_{name}")
        clients[f"root_{name}"] = governed = wrap(root)
        if resource is not None:
            owner = getattr(resource, "_client", resource)
            clients[name] = (governed if owner is root else wrap(owner)).chat.completions
    if "stream_chunk_timeout" not in model.model_fields_set:
        clients["stream_chunk_timeout"] = None  # Its default would count the hold as a stall.
    return clients


def _methods(gate: Gate, sender: Any, key: int) -> dict[str, Any]:
    """The four ways to the provider, each inside its invocation."""

    @contextmanager
    def calling() -> Iterator[None]:
        scope = current_scope(gate)
        try:
            with scope.invocation.model_call(key, scope.step):
                yield
        except ReviewPending as pending:
            raise scope.pause(pending) from None

    @wraps(sender._generate)
    def generate(*args: Any, **kwargs: Any) -> Any:
        with calling():
            return sender._generate(*args, **kwargs)

    @wraps(sender._agenerate)
    async def agenerate(*args: Any, **kwargs: Any) -> Any:
        with calling():
            return await sender._agenerate(*args, **kwargs)

    # The whole response has been held and decided by the time of the first chunk.
    @wraps(sender._stream)
    def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
        with closing(sender._stream(*args, **kwargs)) as chunks:
            with calling():
                first = next(chunks, _END)
            if first is not _END:
                yield first
                yield from chunks

    @wraps(sender._astream)
    async def astream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with aclosing(sender._astream(*args, **kwargs)) as chunks:
            with calling():
                chunk = await anext(chunks, _END)
            while chunk is not _END:
                yield chunk
                chunk = await anext(chunks, _END)

    return {"_generate": generate, "_agenerate": agenerate, "_stream": stream, "_astream": astream}
