"""The gate reads a real model's responses to the values that the SDKs read from them."""

import json
from pathlib import Path

import httpx
import openai
import pytest

from streamguard import Decision, Denied, Guard, IncompleteOutput

FOLDER = Path(__file__).resolve().parents[1] / "fixtures" / "real-model"
NAMES = sorted(path.name.split(".")[0] for path in FOLDER.glob("*.expected.json"))
STREAMS = sorted(path.stem for path in FOLDER.glob("*.sse"))
ADDRESS = "sam@mailbox.org"


def load(name):
    expected = json.loads((FOLDER / f"{name}.expected.json").read_text())
    return (FOLDER / expected["body"]).read_bytes(), expected


def replaying(body, expected, step=4096):
    def answer(request):
        pieces = (body[start : start + step] for start in range(0, len(body), step))
        headers = {"content-type": expected["content_type"]}
        return httpx.Response(200, headers=headers, content=pieces)

    return httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(answer))


def fetch(guard, body, expected, step=4096):
    request = {"model": expected["model"], "stream": expected["body"].endswith(".sse")}
    if request["stream"] and expected["path"].endswith("/completions"):
        request["stream_options"] = {"include_usage": True}
    return guard.wrap(replaying(body, expected, step)).post(expected["path"], json=request).content


def address_answer(tmp_path, action):
    policy = tmp_path / "streamguard.toml"
    policy.write_text(f'[[rule]]\nid = "emails"\ndetect = ["email"]\naction = "{action}"\n')
    body, expected = load("transformers-chat-address")
    assert ADDRESS in expected["text"]
    assert ADDRESS.encode() not in body, "the model should have spread it over several chunks"
    http = replaying(body, expected)
    client = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="unused", http_client=http)
    client = Guard.from_file(policy).wrap(client)
    stream = client.chat.completions.create(model="smol", messages=[], stream=True)
    return "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)


def test_the_recordings_cover_three_formats():
    paths = {load(name)[1]["path"] for name in NAMES}
    assert paths == {"/v1/chat/completions", "/v1/responses", "/v1/messages"}


@pytest.mark.parametrize("step", [1, 4096])
@pytest.mark.parametrize("name", NAMES)
def test_the_authorizer_sees_what_the_sdk_saw_and_the_same_bytes_go_out(name, step):
    body, expected = load(name)
    events = []

    def remember(event):
        events.append(event)
        return Decision.allow()

    assert fetch(Guard(remember), body, expected, step) == body
    [event] = events
    assert event.model == expected["model"]
    assert "".join(event.output.text) == expected["text"]
    assert [[c.name, c.arguments] for c in event.output.tool_calls] == expected["tool_calls"]
    assert [event.usage.input_tokens, event.usage.output_tokens] == expected["tokens"]
    assert not event.usage.estimated


@pytest.mark.parametrize("name", STREAMS)
def test_half_a_stream_releases_nothing(name):
    body, expected = load(name)
    half = body[: body.index(b"\n\n", len(body) // 2) + 2]
    with pytest.raises(IncompleteOutput):
        fetch(Guard(), half, expected)


def test_an_address_is_redacted_across_the_models_tokens(tmp_path):
    text = address_answer(tmp_path, "redact")
    assert text.startswith("Sam's email address is ")
    assert "sam@" not in text
    assert "mailbox" not in text


def test_an_address_is_denied_across_the_models_tokens(tmp_path):
    with pytest.raises(Denied) as caught:
        address_answer(tmp_path, "deny")
    assert caught.value.decision.rules == ["emails"]
    assert "mailbox" not in str(caught.value)
