"""What other servers make of the formats, and what must not be seen only in pieces."""

import base64

import pytest

from streamguard.core.errors import IncompleteOutput, MalformedOutput
from streamguard.formats import FORMATS, CannotRedact
from streamguard.formats.openai_chat import ChatAssembler
from streamguard.formats.shortcut import Shortcut
from tests.formats.support import chat, chunk, compact, fed, read, sees, sse, without

PIECES = [f"w{number} " for number in range(90)]
TEXT = "".join(PIECES)
CARD = 4242424242424242
BLOB = "QUJD" * 99


def choices(*entries):
    return sse(*({"choices": [entry]} for entry in entries), b"[DONE]")


def test_together_repeats_the_delta_with_its_token_id():
    entries = [
        {"index": 0, "text": piece, "delta": {"token_id": 77_000 + n, "content": piece}}
        for n, piece in enumerate(PIECES)
    ]
    body = choices(*entries, {"index": 0, "text": "", "seed": CARD, "finish_reason": "eos"})
    output = read("openai-chat", body).output
    assert (output.text, output.other) == ([TEXT], {})
    redacted = without("openai-chat", body, "w70")
    assert b"w70" not in redacted and b"77070" not in redacted


@pytest.mark.parametrize("fields", [["delta"], ["delta", "message"]])
def test_an_index_that_counts_chunks(fields):
    entries = [
        {"index": n} | {field: {"content": piece} for field in fields}
        for n, piece in enumerate(PIECES)
    ]
    body = choices(*entries, {"index": 0, "delta": {}, "finish_reason": "stop"})
    assert read("openai-chat", body).output.text == [TEXT]
    redacted = read("openai-chat", without("openai-chat", body, "w7 w8"))
    assert redacted.output.text == [TEXT.replace("w7 w8", "[REDACTED]")]


def test_real_choices_stay_apart_without_finish_reasons():
    body = choices(*({"index": n % 3, "delta": {"content": "abc"[n % 3]}} for n in range(90)))
    assert read("openai-chat", body).output.text == ["a" * 30, "b" * 30, "c" * 30]


def test_fragments_sent_as_messages_are_joined():
    entries = [{"index": 0, "message": {"content": piece}} for piece in ("sec", "r", "et")]
    entries[-1]["finish_reason"] = "stop"
    assert sees(read("openai-chat", choices(*entries)), "secret")


def test_moonshot_reports_usage_in_the_choice():
    usage = {"prompt_tokens": 19, "completion_tokens": 13, "total_tokens": 32, "cached_tokens": 7}
    found = read("openai-chat", choices({"index": 0, "delta": {}, "usage": usage})).usage
    assert (found.input_tokens, found.output_tokens, found.cache_read_tokens) == (19, 13, 7)


@pytest.mark.parametrize("more", [{}, {"choices": None}])
def test_a_usage_chunk_with_no_list_of_choices_is_located(more):
    usage = sse({"usage": {"prompt_tokens": 3, "total_tokens": 9}} | more)
    body = sse(chunk({"content": "a"}, "stop")) + usage
    assert body[slice(*read("openai-chat", body).usage_chunk)] == usage


def test_gateways_names_for_reasoning_and_signatures():
    deltas = [
        {"reasoning_content": "why", "thinking_blocks": [{"type": "thinking", "thinking": "why"}]},
        {"reasoning_text": "why", "extra_content": {"vertex": {"thought_signature": BLOB}}},
    ]
    reading = read("openai-chat", chat(*deltas))
    assert reading.output.reasoning == ["why"] and len(reading.output.media) == 1
    assert not sees(reading, BLOB) and "why" not in str(reading.output.other)


@pytest.mark.parametrize(
    ("index", "entries", "expected"),
    [
        (0, [("", "f", '{"a":1}'), ("", "g", "{}")], [("f", {"a": 1}), ("g", {})]),
        (0, [("", "f", '{"a":1}'), ("", "f", '{"a":2}')], [("f", {"a": 1}), ("f", {"a": 2})]),
        (0, [("", "f", '{"a":"}'), ("", "f", '{"}'), ("", "f", "")], [("f", {"a": "}{"})]),
        (
            0,
            [("1", "f", '{"a":'), ("2", "f", '{"b"'), ("3", "f", ":1}}")],
            [("f", {"a": {"b": 1}})],
        ),
        (None, [("", "f", '{"a":"sec'), ("", "f", 'ret"}')], [("f", {"a": "secret"})]),
        (None, [("1", "f", ""), ("2", "f", "")], [("f", {}), ("f", {})]),
        (0, [("1", "get_", ""), ("", "time", ""), ("", "", "{}")], [("get_time", {})]),
    ],
)
def test_calls_are_told_apart_without_a_sound_index_or_id(index, entries, expected):
    deltas = [
        {"tool_calls": [{"index": index, "id": id_, "function": {"name": name, "arguments": text}}]}
        for id_, name, text in entries
    ]
    calls = read("openai-chat", chat(*deltas)).output.tool_calls
    assert [(call.name, call.arguments) for call in calls] == expected


def responses(*events, output=()):
    end = {"type": "response.completed", "response": {"output": list(output)}}
    return sse(
        *({"type": f"response.{kind}", "output_index": 0} | more for kind, more in events), end
    )


@pytest.mark.parametrize("indices", [[0, 1, 2, 3], [1, 1, 1, 1]])
def test_vllm_counts_other_things_in_content_index(indices):
    part = {"type": "output_text", "text": "ab"}
    steps = [
        ("content_part.added", {"part": part | {"text": ""}}),
        ("output_text.delta", {"delta": "a"}),
        ("output_text.delta", {"delta": "b"}),
        ("content_part.done", {"part": part}),
    ]
    events = [
        (kind, more | {"content_index": n}) for (kind, more), n in zip(steps, indices, strict=True)
    ]
    body = responses(*events, output=[{"type": "message", "content": [part]}])
    assert read("openai-responses", body).output.text == ["ab"]


def test_the_short_name_for_reasoning_deltas():
    body = responses(*(("reasoning.delta", {"delta": piece}) for piece in PIECES))
    output = read("openai-responses", body).output
    assert (output.reasoning, output.other) == ([TEXT], {})


def test_a_new_kind_of_call_for_the_client_is_a_tool_call():
    item = {"type": "video_read_call", "call_id": "c", "execution": "client", "file_id": "f"}
    [call] = read("openai-responses", responses(output=[item])).output.tool_calls
    assert (call.id, call.name, call.arguments) == ("c", "video_read_call", {"file_id": "f"})


def test_a_conversation_is_read_since_mistral_generates_there():
    ours = {"object": "conversation", "id": "c", "metadata": {"a": "b"}}
    assert read("openai-responses", compact(ours)).output.other == {}
    theirs = {"object": "conversation.response", "outputs": [{"content": "words"}]}
    with pytest.raises(MalformedOutput):
        read("openai-responses", compact(theirs))


def gemini(*steps):
    return sse(
        *(
            {"candidates": [{"content": {"parts": parts}, "finishReason": reason}]}
            for parts, reason in steps
        )
    )


CODE, RESULT = {"executableCode": {"code": "1"}}, {"codeExecutionResult": {"output": "1"}}


@pytest.mark.parametrize(
    "steps",
    [
        [([CODE], "STOP")],
        [([{"text": "a"}, CODE, {"text": ""}], "STOP")],
        [([{"text": "a"}], "STOP"), ([RESULT], None)],
        [([CODE], None), ([RESULT], "STOP")],
        [([{"toolCall": {"args": {}}}], 1)],
    ],
)
def test_a_stop_before_the_answer_is_not_the_end(steps):
    with pytest.raises(IncompleteOutput, match="finishReason"):
        read("gemini", gemini(*steps))
    for last in ([{"text": ""}], "STOP"), ([CODE], "MAX_TOKENS"):
        assert read("gemini", gemini(*steps, last)).output.text


def test_json_between_events_is_refused():
    with pytest.raises(MalformedOutput, match="outside"):
        read("gemini", gemini(([{"text": "a"}], "STOP")) + b'{"candidates":[]}\n\n')


@pytest.mark.parametrize("text", ["秘密です", "one\ntwo", "one\ttwo"])
def test_an_id_that_is_not_one_word_of_ascii_is_shown(text):
    events = [chunk({"content": "a"}, id=text if n == 70 else "c") for n in range(90)]
    assert sees(read("openai-chat", sse(*events, b"[DONE]")), text)


@pytest.mark.parametrize("field", ["executed_tools", "novel"])
def test_entries_with_an_index_are_joined_as_the_sdk_joins_them(field):
    entries = [(0, "sec"), (1, "other"), (0, "ret")]
    body = chat(*({field: [{"index": index, "output": text}]} for index, text in entries))
    assert sees(read("openai-chat", body), "secret")


def test_equal_fragments_of_an_unknown_field_are_joined():
    assert sees(read("openai-chat", chat(*[{"novel": "4242"}] * 4)), str(CARD))


@pytest.mark.parametrize(
    "delta",
    [
        {"novel": CARD},
        {"novel": [{"total_tokens": float(CARD)}]},
        {"executed_tools": [{"input": CARD}]},
        {"executed_tools": [{"output": [CARD]}]},
    ],
)
def test_a_long_number_is_shown(delta):
    assert sees(read("openai-chat", chat(delta)), str(CARD))


def test_counts_and_timestamps_are_not():
    deltas = [{"token_ids": [150_000 + n], "date": 1_790_000_000_000 + n} for n in range(9)]
    assert read("openai-chat", chat(*deltas)).output.other == {}


def test_what_only_looks_like_an_image_is_shown():
    action = {"type": "open_page", "url": "data:image/png;base64," + BLOB}
    picture = base64.b64encode(b"<svg>secret</svg>" * 9).decode()
    items = [
        {"type": "web_search_call", "action": action},
        {"type": "image_generation_call", "result": picture},
    ]
    reading = read("openai-responses", responses(output=items))
    assert sees(reading, BLOB) and sees(reading, "secret")


def scored(token):
    def entry(text):
        return {"token": text, "logprob": -0.5, "bytes": list(text.encode())}

    logprobs = {"content": [entry(token) | {"top_logprobs": [entry(token), entry("or")]}]}
    return {"index": 0, "delta": {"content": token}, "logprobs": logprobs}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"or"', b'"secret"'),
        (b"[111,114]", compact(list(b"secret"))),
        (b'"token":"or"', b'"token":"secret","token":"or"'),
        (b'"token":"or"', b'"token":"or","novel":"secret"'),
        (b'"top_logprobs":[', b'"top_logprobs":["secret",'),
        (b"]}]}]}}", b']}]},"secret"]}}'),
        (b"]}]}]}}", b']}]}],"secret":[{}]}}'),
        (b"]}]}]}}", b']}]}]},"delta":{"content":"secret"},"logprobs":{"content":[]}}'),
    ],
)
def test_a_run_of_logprobs_hides_nothing(old, new, monkeypatch):
    events = [sse({"choices": [scored(piece)]}) for piece in PIECES * 4]
    events[-3] = events[-3].replace(old, new)
    body = b"".join([*events, b"data: [DONE]\n\n"])
    long_way, event = [], ChatAssembler.event
    monkeypatch.setattr(ChatAssembler, "event", lambda *args: (long_way.append(1), event(*args)))
    short = read("openai-chat", body, 2000)
    assert sees(short, "secret") and len(long_way) < 80
    monkeypatch.setattr(Shortcut, "learn", lambda *_: None)
    assert read("openai-chat", body) == short


def test_only_the_signed_block_is_beyond_redaction():
    blocks = [
        {"type": "thinking", "thinking": "signed words", "signature": BLOB},
        {"type": "redacted_thinking", "data": BLOB},
        {"type": "thinking", "thinking": " a secret"},
    ]
    body = compact({"type": "message", "content": blocks})
    assert b"secret" not in without("anthropic", body, "secret")
    with pytest.raises(CannotRedact, match="signed"):
        without("anthropic", body, "words a")


def test_a_summary_beside_ciphertext_can_be_redacted():
    summary = [{"type": "summary_text", "text": "a secret"}]
    item = {"type": "reasoning", "summary": summary, "encrypted_content": BLOB}
    thought, call = {"text": "a secret", "thought": True}, {"functionCall": {"name": "f"}}
    bodies = {
        "openai-responses": responses(output=[item]),
        "gemini": gemini(([thought, call | {"thoughtSignature": BLOB}], "STOP")),
    }
    for name, body in bodies.items():
        redacted = without(name, body, "secret")
        assert b"secret" not in redacted and BLOB.encode() in redacted


@pytest.mark.parametrize("index", [0, 1])
def test_reasoning_that_a_gateway_passes_on_signed_is_refused(index):
    text, signature = {"index": 0, "text": "a secret"}, {"index": index, "signature": BLOB}
    body = chat(
        {"reasoning": "a secret", "reasoning_details": [text]}, {"reasoning_details": [signature]}
    )
    with pytest.raises(CannotRedact, match="signed"):
        without("openai-chat", body, "secret")


@pytest.mark.parametrize(
    "template", [b'{"index":%d,"delta":{}}', b'{"delta":{"tool_calls":[{"index":%d}]}}']
)
def test_empty_choices_and_calls_count_as_content(template):
    body = b"".join(b'data: {"choices":[%b]}\n\n' % (template % n) for n in range(1000))
    assert fed("openai-chat", body).content_bytes >= 9000


def test_floods_that_hold_no_content_are_refused():
    with pytest.raises(MalformedOutput, match="empty events"):
        fed("openai-chat", chat() + b"\n" * 100_001)
    with pytest.raises(MalformedOutput, match="nested"):
        fed("gemini", b"[" + b'{"a":' * 2000)
    reader = FORMATS["ollama"].reader(500, "")
    reader.feed(b"1," * 2_000_000)
    assert reader.content_bytes > 262_144
