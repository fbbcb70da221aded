"""The same agent in each framework, behind one interface. A paused one is saved as text."""

import base64
import json
import pickle
from dataclasses import dataclass, field

import agents
import httpx2
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from streamguard import Checkpoint
from streamguard.adapters import langchain, openai_agents
from streamguard.adapters.pydantic_ai import Governed
from tests.frameworks.support import PNG, PNG_BASE64
from tests.support import openai_client

agents.set_trace_processors([])


def http_client(kind=httpx2.AsyncClient):
    """It keeps no connection, which would outlive its test's event loop."""
    return kind(verify=False, limits=httpx2.Limits(max_keepalive_connections=0))


@dataclass
class Outcome:
    text: str | None = None
    saved: str | None = None
    """The framework's state, where it paused."""
    checkpoint: Checkpoint | None = None


def checkpoint_in(carried):
    text = carried["streamguard"]["checkpoint"]
    return text and Checkpoint.restore(text)


@dataclass
class Driver:
    guard: object
    provider: object
    tools: list = field(default_factory=list)
    streamed: bool = False
    seen: list = field(default_factory=list)
    """Every event that a streamed run gave out."""


def pydantic_model(provider, name="gpt-4o"):
    return OpenAIChatModel(
        name,
        provider=OpenAIProvider(openai_client=openai_client(provider, http_client=http_client())),
    )


class PydanticAi(Driver):
    framework, distribution = "pydantic-ai", "pydantic-ai-slim"
    image = pydantic_ai.BinaryContent(PNG, media_type="image/png")

    async def start(self):
        return await self._run("hi")

    async def resume(self, saved):
        history, call_ids = json.loads(saved)
        return await self._run(
            message_history=ModelMessagesTypeAdapter.validate_json(history),
            deferred_tool_results=pydantic_ai.DeferredToolResults(
                approvals=dict.fromkeys(call_ids, True)
            ),
        )

    async def _watch(self, ctx, events):
        async for event in events:
            self.seen.append(repr(event))

    async def _run(self, *prompt, **options):
        agent = pydantic_ai.Agent(
            pydantic_model(self.provider),
            tools=self.tools,
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[Governed(self.guard)],
        )
        watch = self._watch if self.streamed else None
        result = await agent.run(*prompt, event_stream_handler=watch, **options)
        if isinstance(result.output, str):
            return Outcome(result.output)
        call_ids = [call.tool_call_id for call in result.output.approvals]
        saved = json.dumps([result.all_messages_json().decode(), call_ids])
        return Outcome(None, saved, checkpoint_in(result.output.metadata[call_ids[0]]))


def agents_model(provider, name="gpt-4o"):
    return agents.OpenAIChatCompletionsModel(
        name, openai_client(provider, http_client=http_client())
    )


class OpenAiAgents(Driver):
    framework = distribution = "openai-agents"
    image = agents.ToolOutputImage(image_url="data:image/png;base64," + PNG_BASE64)

    def agent(self):
        tools = [
            each if isinstance(each, agents.FunctionTool) else agents.function_tool(each)
            for each in self.tools
        ]
        agent = agents.Agent("clerk", model=agents_model(self.provider), tools=tools)
        return openai_agents.govern(self.guard, agent)

    async def start(self):
        return await self._run(self.agent(), "hi")

    async def resume(self, saved, **approval):
        agent = self.agent()
        state = await agents.RunState.from_string(agent, saved)
        for interruption in state.get_interruptions():
            state.approve(interruption, **approval)
        return await self._run(agent, state)

    async def _run(self, agent, given):
        if self.streamed:
            result = agents.Runner.run_streamed(agent, given)
            async for event in result.stream_events():
                self.seen.append(repr(getattr(event, "data", None) or getattr(event, "item", "")))
        else:
            result = await agents.Runner.run(agent, given)
        if result.interruptions:
            held = openai_agents.checkpoints(result)
            return Outcome(None, result.to_state().to_string(), next(iter(held.values()), None))
        return Outcome(result.final_output)


def chat_model(provider, name="gpt-4o", **options):
    options.update(http_client=http_client(httpx2.Client), http_async_client=http_client())
    return ChatOpenAI(model=name, base_url=provider.url + "/v1", api_key="test", **options)


class LangChain(Driver):
    framework = distribution = "langchain"
    image = [{"type": "image", "base64": PNG_BASE64, "mime_type": "image/png"}]  # noqa: RUF012
    threads = 0

    def graph(self, saver):
        middleware = langchain.governed(self.guard)
        model = chat_model(self.provider)
        return create_agent(model, self.tools, middleware=middleware, checkpointer=saver)

    async def start(self):
        LangChain.threads += 1
        return await self._run(InMemorySaver(), self.threads, {"messages": [("user", "hi")]})

    async def resume(self, saved):
        saver = InMemorySaver()
        thread, storage, writes, blobs = pickle.loads(base64.b64decode(saved))
        for name, checkpoints in storage.items():
            saver.storage[thread][name].update(checkpoints)
        saver.writes.update(writes)
        saver.blobs.update(blobs)
        state = await self.graph(saver).aget_state({"configurable": {"thread_id": thread}})
        answers = {each.id: True for each in state.interrupts}
        return await self._run(saver, thread, Command(resume=answers if len(answers) > 1 else True))

    async def _run(self, saver, thread, given):
        thread = str(thread)
        graph, config = self.graph(saver), {"configurable": {"thread_id": thread}}
        try:
            await self._invoke(graph, given, config)
        finally:
            self.seen.append(repr([dict(saver.writes), dict(saver.blobs)]))
        state = await graph.aget_state(config)
        if not state.interrupts:
            return Outcome(state.values["messages"][-1].content)
        kept = thread, dict(saver.storage[thread]), dict(saver.writes), dict(saver.blobs)
        saved = base64.b64encode(pickle.dumps(kept)).decode()
        return Outcome(None, saved, checkpoint_in(state.interrupts[0].value))

    async def _invoke(self, graph, given, config):
        if not self.streamed:
            return await graph.ainvoke(given, config)
        async for event in graph.astream_events(given, config):
            self.seen.append(repr(event))


class LangGraph(LangChain):
    """A graph written by hand, whose tool node turns every error into a message."""

    def graph(self, saver):
        model, tools = langchain.govern(self.guard, chat_model(self.provider), self.tools)

        async def answer(state):
            return {"messages": [await model.bind_tools(tools).ainvoke(state["messages"])]}

        graph = StateGraph(MessagesState)
        graph.add_node("model", answer)
        graph.add_node("tools", ToolNode(tools, handle_tool_errors=True))
        graph.add_edge(START, "model")
        graph.add_conditional_edges("model", tools_condition)
        graph.add_edge("tools", "model")
        return graph.compile(checkpointer=saver)


DRIVERS = {each.__name__: each for each in (PydanticAi, OpenAiAgents, LangChain, LangGraph)}
