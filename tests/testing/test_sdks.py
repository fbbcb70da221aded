"""The real SDKs, and their accumulators, read what the scripted provider writes."""

import json
from contextlib import closing

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import httpx
import ollama
import openai
import pytest
from google import genai

from streamguard.testing import Reply, ScriptedProvider

TEXT = "Déjà vu:\u2028two lines,\nand a 🦅."
THOUGHT = "Let me think about that."
ARGS = {"city": "Zürich", "days": [1, 2]}
FULL = Reply(
    TEXT,
    reasoning=THOUGHT,
    tool_calls=[("weather", ARGS, "call_1"), ("clock", {})],
    input_tokens=11,
    output_tokens=22,
)
CALLS = [("weather", ARGS), ("clock", {})]
HI = [{"role": "user", "content": "hi"}]

both = pytest.mark.parametrize("streamed", [True, False])


def openai_client(provider):
    return openai.OpenAI(base_url=f"{provider.url}/v1", api_key="test", max_retries=0)


def anthropic_client(provider):
    return anthropic.Anthropic(base_url=provider.url, api_key="test", max_retries=0)


def gemini_client(provider):
    return genai.Client(api_key="test", vertexai=False, http_options={"base_url": provider.url})


def bedrock_client(provider):
    client = boto3.client(
        "bedrock-runtime",
        endpoint_url=provider.url,
        region_name="us-east-1",
        aws_access_key_id="test",
        aws_secret_access_key="test",
        config=botocore.config.Config(retries={"total_max_attempts": 1}),
    )
    return closing(client)


def chat(client, streamed):
    if not streamed:
        return client.chat.completions.create(model="m", messages=HI)
    options = {"include_usage": True}
    with client.chat.completions.stream(model="m", messages=HI, stream_options=options) as stream:
        return stream.get_final_completion()


@both
def test_openai_chat(streamed):
    with (
        ScriptedProvider(FULL, Reply(refusal="No.")) as provider,
        openai_client(provider) as client,
    ):
        answer, refused = chat(client, streamed), chat(client, streamed)
    message = answer.choices[0].message
    assert (message.content, message.reasoning_content) == (TEXT, THOUGHT)
    assert [
        (c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls
    ] == CALLS
    assert message.tool_calls[0].id == "call_1"
    assert (answer.model, answer.usage.prompt_tokens, answer.usage.total_tokens) == ("m", 11, 33)
    assert refused.choices[0].message.refusal == "No."
    assert answer.id != refused.id


def test_a_chat_stream_has_usage_only_when_asked():
    with ScriptedProvider("hello") as provider, openai_client(provider) as client:
        chunks = list(client.chat.completions.create(model="m", messages=HI, stream=True))
    assert chunks and all(chunk.usage is None and chunk.choices for chunk in chunks)


@both
def test_openai_responses(streamed):
    def ask():
        if not streamed:
            return client.responses.create(model="m", input="hi")
        with client.responses.stream(model="m", input="hi") as stream:
            deltas = [e.delta for e in stream if e.type == "response.output_text.delta"]
            assert "".join(deltas) == stream.get_final_response().output_text
            return stream.get_final_response()

    with (
        ScriptedProvider(FULL, Reply(refusal="No.")) as provider,
        openai_client(provider) as client,
    ):
        answer, refused = ask(), ask()
    assert (answer.output_text, answer.output[0].summary[0].text) == (TEXT, THOUGHT)
    assert [(item.name, json.loads(item.arguments)) for item in answer.output[2:]] == CALLS
    assert (answer.usage.input_tokens, answer.usage.output_tokens) == (11, 22)
    assert refused.output[0].content[0].refusal == "No."


@both
def test_anthropic(streamed):
    request = {"model": "m", "max_tokens": 99, "messages": HI}
    with ScriptedProvider(FULL) as provider, anthropic_client(provider) as client:
        if streamed:
            with client.messages.stream(**request) as stream:
                answer = stream.get_final_message()
        else:
            answer = client.messages.create(**request)
    thinking, text, *calls = answer.content
    assert (thinking.thinking, text.text, answer.stop_reason) == (THOUGHT, TEXT, "tool_use")
    assert thinking.signature
    assert [(call.name, call.input) for call in calls] == CALLS
    assert (answer.usage.input_tokens, answer.usage.output_tokens) == (11, 22)


@both
def test_gemini(streamed):
    with ScriptedProvider(FULL) as provider, gemini_client(provider) as client:
        if streamed:
            chunks = list(client.models.generate_content_stream(model="m", contents="hi"))
        else:
            chunks = [client.models.generate_content(model="m", contents="hi")]
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    assert "".join(p.text for p in parts if p.text and not p.thought) == TEXT
    assert "".join(p.text for p in parts if p.thought) == THOUGHT
    assert [(p.function_call.name, p.function_call.args) for p in parts[-2:]] == CALLS
    assert chunks[-1].usage_metadata.total_token_count == 33


def test_gemini_without_sse_is_one_json_array():
    with ScriptedProvider(Reply("abcdef", chunks=3)) as provider:
        items = httpx.post(f"{provider.url}/v1beta/models/m:streamGenerateContent", json={}).json()
    assert [i["candidates"][0]["content"]["parts"][0]["text"] for i in items] == ["ab", "cd", "ef"]


def test_bedrock():
    request = {"modelId": "a.b:0", "messages": [{"role": "user", "content": [{"text": "hi"}]}]}
    with ScriptedProvider(FULL) as provider, bedrock_client(provider) as client:
        answer = client.converse(**request)
        events = list(client.converse_stream(**request)["stream"])
    thinking, text, *calls = answer["output"]["message"]["content"]
    assert (thinking["reasoningContent"]["reasoningText"]["text"], text["text"]) == (THOUGHT, TEXT)
    assert [(call["toolUse"]["name"], call["toolUse"]["input"]) for call in calls] == CALLS
    deltas = [e["contentBlockDelta"]["delta"] for e in events if "contentBlockDelta" in e]
    assert "".join(delta.get("text", "") for delta in deltas) == TEXT
    arguments = "".join(delta["toolUse"]["input"] for delta in deltas if "toolUse" in delta)
    assert json.loads(arguments.removesuffix("{}")) == ARGS
    assert events[-1]["metadata"]["usage"] == answer["usage"]
    assert answer["usage"]["totalTokens"] == 33


@both
def test_ollama(streamed):
    with ScriptedProvider(FULL) as provider, ollama.Client(host=provider.url) as client:
        chatted = client.chat("m", HI, stream=streamed)
        generated = client.generate("m", "hi", stream=streamed)
        chatted, generated = (list(x) if streamed else [x] for x in (chatted, generated))
    assert "".join(part.message.content for part in chatted) == TEXT
    assert "".join(part.response for part in generated) == TEXT
    assert "".join(part.message.thinking or "" for part in chatted) == THOUGHT
    calls = [call.function for part in chatted for call in part.message.tool_calls or ()]
    assert [(call.name, call.arguments) for call in calls] == CALLS
    assert (chatted[-1].prompt_eval_count, chatted[-1].eval_count) == (11, 22)


def test_each_sdk_raises_its_own_error():
    with ScriptedProvider(Reply.error(429, "slow down")) as provider:
        with openai_client(provider) as client, pytest.raises(openai.RateLimitError, match="slow"):
            chat(client, True)
        with anthropic_client(provider) as client, pytest.raises(anthropic.RateLimitError):
            client.messages.create(model="m", max_tokens=9, messages=HI)
        with (
            gemini_client(provider) as client,
            pytest.raises(genai.errors.ClientError, match="slow"),
        ):
            client.models.generate_content(model="m", contents="hi")
        with (
            bedrock_client(provider) as client,
            pytest.raises(botocore.exceptions.ClientError, match=r"ThrottlingException.*slow"),
        ):
            client.converse(modelId="m", messages=[])
        with (
            ollama.Client(provider.url) as client,
            pytest.raises(ollama.ResponseError, match="slow"),
        ):
            client.chat("m", HI)
