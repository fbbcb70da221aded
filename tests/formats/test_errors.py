"""What the gateway writes in a provider's place, as that provider's SDK takes it."""

import base64

import anthropic
import botocore.exceptions
import ollama
import openai
import pytest
from google.genai import errors as genai_errors

from streamguard.core.errors import IncompleteOutput
from streamguard.formats import FORMATS
from tests.formats.sdks import sdk_reads
from tests.formats.support import fixture, read

DENIAL = ("NO_SECRETS", "the output was denied", {"decision_id": "d1"})
RAISED = {
    "openai-chat": (openai.PermissionDeniedError, openai.APIError),
    "openai-responses": (openai.PermissionDeniedError, openai.APIError),
    "anthropic": (anthropic.PermissionDeniedError, anthropic.APIStatusError),
    "gemini": (genai_errors.ClientError, genai_errors.ClientError),
    "bedrock-converse": (botocore.exceptions.ClientError, botocore.exceptions.EventStreamError),
    "ollama": (ollama.ResponseError, ollama.ResponseError),
}

pytestmark = pytest.mark.parametrize("name", FORMATS)


def test_an_error_response_raises_with_its_message(name):
    headers, body = FORMATS[name].error_response(403, *DENIAL)
    content_type = headers.pop("content-type")
    with pytest.raises(RAISED[name][0], match="the output was denied") as caught:
        sdk_reads(name, body, content_type, False, status=403, headers=headers)
    assert "NO_SECRETS" in f"{caught.value} {getattr(caught.value, 'body', '')}"
    assert b"d1" in body
    if name == "bedrock-converse":
        assert caught.value.response["Error"]["Code"] == "AccessDeniedException"


def test_a_late_error_raises_after_keep_alives(name):
    kind = FORMATS[name].stream_content_type
    error = FORMATS[name].stream_error(kind, 403, *DENIAL)
    body = (FORMATS[name].keep_alive(kind) or b"") * 2 + error
    with pytest.raises(RAISED[name][1], match="the output was denied"):
        sdk_reads(name, body, kind, True)
    with pytest.raises(IncompleteOutput, match="reported an error"):
        read(name, body)


def test_keep_alives_do_not_change_the_answer(name):
    case, kind = fixture(name, "answer-stream"), FORMATS[name].stream_content_type
    body = (FORMATS[name].keep_alive(kind) or b"") * 3 + case.body
    assert sdk_reads(name, body, kind, True)[0] == case.expected["text"][0]
    assert case.read(body).output == case.read().output


def test_chunks_framed_again_read_the_same(name):
    case = fixture(name, "answer-stream")
    payloads = [payload for _, payload in case.events if isinstance(payload, dict)]
    if name == "bedrock-converse":
        payloads = [{event: payload} for event, payload in case.events]
        payloads.insert(1, {"contentBlockDelta": {"delta": {"novel": b"raw"}}})
    output = case.read(b"".join(map(FORMATS[name].frame, payloads))).output
    if name == "bedrock-converse":
        assert base64.b64encode(b"raw").decode() in output.other.pop("content.novel")
    assert output == case.read().output
