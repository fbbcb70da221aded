"""The providers' own SDKs, reading given bytes from a loopback server."""

from contextlib import closing

import anthropic
import botocore.session
import ollama
import openai
from botocore.config import Config
from google import genai

from streamguard.testing import RawReply, ScriptedProvider

MESSAGES = [{"role": "user", "content": "hi"}]


def chat(url, streamed):
    with openai.OpenAI(base_url=url, api_key="test", max_retries=0) as client:
        if streamed:
            with client.chat.completions.stream(model="m", messages=MESSAGES) as stream:
                answer = stream.get_final_completion()
        else:
            answer = client.chat.completions.create(model="m", messages=MESSAGES)
    return answer.choices[0].message.content, answer.to_json(warnings=False)


def responses(url, streamed):
    with openai.OpenAI(base_url=url, api_key="test", max_retries=0) as client:
        if not streamed:
            answer = client.responses.create(model="m", input="hi")
            return answer.output_text, answer.to_json(warnings=False)
        with client.responses.stream(model="m", input="hi") as stream:
            text = "".join(e.delta for e in stream if e.type == "response.output_text.delta")
            return text, stream.get_final_response().to_json(warnings=False)


def messages(url, streamed):
    request = {"model": "m", "max_tokens": 9, "messages": MESSAGES}
    with anthropic.Anthropic(base_url=url, api_key="test", max_retries=0) as client:
        if streamed:
            with client.messages.stream(**request) as stream:
                answer = stream.get_final_message()
        else:
            answer = client.messages.create(**request)
    text = "".join(block.text for block in answer.content if block.type == "text")
    return text, answer.to_json(warnings=False)


def gemini(url, streamed):
    with genai.Client(api_key="test", vertexai=False, http_options={"base_url": url}) as client:
        if streamed:
            chunks = list(client.models.generate_content_stream(model="m", contents="hi"))
        else:
            chunks = [client.models.generate_content(model="m", contents="hi")]
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    text = "".join(part.text for part in parts if part.text and not part.thought)
    return text, "".join(chunk.model_dump_json() for chunk in chunks)


_AWS = botocore.session.Session()


def bedrock(url, streamed):
    client = _AWS.create_client(
        "bedrock-runtime",
        "us-east-1",
        endpoint_url=url,
        aws_access_key_id="test",
        aws_secret_access_key="test",
        config=Config(retries={"total_max_attempts": 1}),
    )
    request = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "hi"}]}]}
    with closing(client):
        if streamed:
            events = list(client.converse_stream(**request)["stream"])
            deltas = [e["contentBlockDelta"]["delta"] for e in events if "contentBlockDelta" in e]
            return "".join(delta.get("text", "") for delta in deltas), str(events)
        blocks = client.converse(**request)["output"]["message"]["content"]
    cited = [part for b in blocks for part in b.get("citationsContent", {}).get("content", [b])]
    return "".join(part.get("text", "") for part in cited), str(blocks)


def ollama_chat(url, streamed):
    with ollama.Client(host=url) as client:
        answer = client.chat("m", MESSAGES, stream=streamed)
        chunks = list(answer) if streamed else [answer]
    return "".join(chunk.message.content for chunk in chunks), str(chunks)


_CALLS = {
    "openai-chat": chat,
    "openai-responses": responses,
    "anthropic": messages,
    "gemini": gemini,
    "bedrock-converse": bedrock,
    "ollama": ollama_chat,
}


def sdk_reads(name, body, content_type, streamed, **delivery):
    """The answer's text, and all else that the SDK gave the application as one string."""
    with ScriptedProvider(RawReply(body, content_type=content_type, **delivery)) as provider:
        return _CALLS[name](provider.url, streamed)
