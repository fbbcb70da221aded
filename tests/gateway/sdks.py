"""Each official Python SDK, with its retries on, as a function that yields a response's text."""

import ssl
from contextlib import closing

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import ollama
import openai
import trustme
from google import genai

AUTHORITY = trustme.CA()
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
AUTHORITY.configure_trust(TLS)

HI = [{"role": "user", "content": "hi"}]


def _http(sdk):
    return sdk.DefaultHttpxClient(verify=TLS)


def chat(url, key, streamed):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, http_client=_http(openai)) as client:
        reply = client.chat.completions.create(model="m", messages=HI, stream=streamed)
        if streamed:
            yield from (chunk.choices[0].delta.content or "" for chunk in reply)
        else:
            yield reply.choices[0].message.content


def responses(url, key, streamed):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, http_client=_http(openai)) as client:
        if streamed:
            with client.responses.stream(model="m", input="hi") as stream:
                yield from (e.delta for e in stream if e.type == "response.output_text.delta")
        else:
            yield client.responses.create(model="m", input="hi").output_text


def messages(url, key, streamed):
    request = {"model": "m", "max_tokens": 99, "messages": HI}
    with anthropic.Anthropic(base_url=url, api_key=key, http_client=_http(anthropic)) as client:
        if streamed:
            with client.messages.stream(**request) as stream:
                yield from stream.text_stream
        else:
            yield client.messages.create(**request).content[0].text


def gemini(url, key, streamed):
    tls = {"verify": TLS, "ssl": TLS}
    options = {"base_url": url, "retry_options": {"attempts": 3, "initial_delay": 0.01}}
    options |= {"client_args": {"verify": TLS}, "async_client_args": tls}
    with genai.Client(api_key=key, vertexai=False, http_options=options) as client:
        if streamed:
            chunks = client.models.generate_content_stream(model="m", contents="hi")
            yield from (chunk.text or "" for chunk in chunks)
        else:
            yield client.models.generate_content(model="m", contents="hi").text


def bedrock(url, key, streamed):
    """It signs with `key`. Given none, it sends AWS_BEARER_TOKEN_BEDROCK."""
    bearer = {"auth_scheme_preference": "httpBearerAuth"} if key is None else {}
    client = boto3.client(
        "bedrock-runtime",
        endpoint_url=url,
        region_name="us-east-1",
        config=botocore.config.Config(retries={"mode": "standard"}, **bearer),
        aws_access_key_id=key or "test",
        aws_secret_access_key="test",
    )
    arn = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.m-v1:0"
    request = {"modelId": arn, "messages": [{"role": "user", "content": [{"text": "hi"}]}]}
    with closing(client):
        if streamed:
            for event in client.converse_stream(**request)["stream"]:
                yield event.get("contentBlockDelta", {}).get("delta", {}).get("text", "")
        else:
            yield client.converse(**request)["output"]["message"]["content"][0]["text"]


def local(url, key, streamed):
    with ollama.Client(host=url, headers={"authorization": f"Bearer {key}"}, verify=TLS) as client:
        reply = client.chat("m", HI, stream=streamed)
        yield from (part.message.content for part in (reply if streamed else [reply]))


SDKS = [chat, responses, messages, gemini, bedrock, local]
ERRORS = {
    chat: openai.APIError,
    responses: openai.APIError,
    messages: anthropic.APIError,
    gemini: genai.errors.APIError,
    bedrock: botocore.exceptions.ClientError,
    local: ollama.ResponseError,
}
