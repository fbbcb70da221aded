"""Governed copies of chat models, and of the retry and fallback layers around them."""

from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import aclosing, closing, contextmanager
from functools import cache, wraps
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from ...core.errors import ReviewPending
from ...gate.gate import Gate
from ..frameworks import governed_client, ungovernable
from .scope import FRAMEWORK, current_scope

_SUPPORTED = "ChatOpenAI, ChatAnthropic and their subclasses"
_SETTINGS = "_streamguard_settings"
_END: Any = object()

_governed_classes: dict[type, Gate] = {}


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
    _sdk_clients(model)  # Refused now, or else built once, on the original.
    kind: Any = type(model)
    twin = _as(kind if _governed_classes.get(kind) is gate else _governed_class(kind, gate), model)
    vars(twin)[_SETTINGS] = id(model), tools
    if "stream_chunk_timeout" in vars(model).keys() - model.model_fields_set:
        vars(twin)["stream_chunk_timeout"] = None  # Its default would count the hold as a stall.
    return twin


def _as(kind: type, model: Any) -> Any:
    copied = model.model_copy()
    object.__setattr__(copied, "__class__", kind)
    return copied


def _sdk_clients(model: Any) -> dict[str, Any]:
    bases = {kind.__name__ for kind in type(model).__mro__}
    if "ChatAnthropic" in bases:
        return {name: getattr(model, name) for name in ("_client", "_async_client")}
    if "BaseChatOpenAI" in bases:
        return {name: getattr(model, name) for name in ("root_client", "root_async_client")}
    raise ungovernable(model, _SUPPORTED)


def _sender(kind: type, gate: Gate, model: Any) -> Any:
    """The model as it is now, as its own class again, on governed clients."""
    _, tools = vars(model).get(_SETTINGS, (None, ()))

    def wrap(client: Any) -> Any:
        return client and governed_client(gate, FRAMEWORK, client, tools)

    clients = _sdk_clients(model)
    governed = {name: wrap(client) for name, client in clients.items()}
    for name in ("client", "async_client"):
        if f"root_{name}" in clients and (resource := getattr(model, name)) is not None:
            # A resource that the application passed in may belong to a client of its own.
            owner = getattr(resource, "_client", resource)
            shared = owner is clients[f"root_{name}"]
            governed[name] = (governed[f"root_{name}"] if shared else wrap(owner)).chat.completions
    sender = _as(kind, model)
    vars(sender).update(governed)
    return sender


@cache
def _governed_class(kind: Any, gate: Gate) -> Any:
    """A class, so that a copy or a reconfigured form of the model is governed too."""

    @contextmanager
    def calling(model: Any) -> Iterator[Any]:
        scope, (key, _) = current_scope(gate), vars(model).get(_SETTINGS, (id(model), ()))
        try:
            with scope.invocation.model_call(key, scope.step):
                yield _sender(kind, gate, model)
        except ReviewPending as pending:
            raise scope.pause(pending) from None

    members = {
        name: wraps(method)(govern(method, calling))
        for name, govern in _WAYS_OUT.items()
        if (method := getattr(kind, name, None))
    }
    governed = type(kind)(kind.__name__, (kind,), {"__module__": kind.__module__, **members})
    _governed_classes[governed] = gate
    return governed


def _whole(method: Any, calling: Any) -> Callable[..., Any]:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        with calling(self) as sender:
            return method(sender, *args, **kwargs)

    return call


def _whole_async(method: Any, calling: Any) -> Callable[..., Any]:
    async def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        with calling(self) as sender:
            return await method(sender, *args, **kwargs)

    return call


def _streamed(method: Any, calling: Any) -> Callable[..., Any]:
    def call(self: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        # The whole response has been held and decided by the time of the first chunk.
        with calling(self) as sender:
            chunks = method(sender, *args, **kwargs)
            first = next(chunks, _END)
        with closing(chunks):
            if first is not _END:
                yield first
                yield from chunks

    return call


def _streamed_async(method: Any, calling: Any) -> Callable[..., Any]:
    async def call(self: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with calling(self) as sender:
            chunks = method(sender, *args, **kwargs)
            chunk = await anext(chunks, _END)
        async with aclosing(chunks):
            while chunk is not _END:
                yield chunk
                chunk = await anext(chunks, _END)

    return call


_WAYS_OUT = {
    "_generate": _whole,
    "_agenerate": _whole_async,
    "_stream": _streamed,
    "_astream": _streamed_async,
    "_stream_chat_model_events": _streamed,
    "_astream_chat_model_events": _streamed_async,
}
