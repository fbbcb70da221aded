"""What other servers make of the formats."""

import pytest

from streamguard.core.errors import IncompleteOutput, MalformedOutput
from tests.formats.support import (
    BLOB,
    CARD,
    PIECES,
    chat,
    chunk,
    compact,
    gemini,
    read,
    responses,
    sees,
    sse,
    without,
)

TEXT = "".join(PIECES)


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


def test_choices_that_recur_on_the_short_path_stay_apart():
    order = [0] * 80 + [1] * 80 + [2]
    body = choices(*({"index": n, "delta": {"content": "abc"[n]}} for n in order))
    for _ in range(2):  # The second time, the shapes are known.
        assert read("openai-chat", body).output.text == ["a" * 80, "b" * 80, "c"]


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
        {"thinking_blocks": [{"thinking": "why", "signature": BLOB}]},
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
        (None, [("0", "f", "{}"), ("0", "f", '{"a":1}')], [("f", {}), ("f", {"a": 1})]),
        (0, [("0", "f", '{"a"'), ("0", "f", ":1}"), ("0", "g", "")], [("f", {"a": 1}), ("g", {})]),
        (0, [("1", "f", {}), ("", "", '{"a":1}')], [("f", {"a": 1})]),
        (0, [("", "", "")], []),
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


@pytest.mark.parametrize("index", [None, 0, 1])
def test_a_call_repeated_in_the_last_message_is_one_call(index):
    call = {"index": index, "id": "1", "function": {"name": "f", "arguments": "{}"}}
    body = choices(*({"index": 0, key: {"tool_calls": [call]}} for key in ("delta", "message")))
    assert len(read("openai-chat", body).output.tool_calls) == 1


def test_an_empty_opening_input_is_no_second_call():
    block = {"type": "tool_use", "name": "f", "input": ""}
    body = sse(
        {"type": "message_start", "message": {"content": [block]}},
        {"type": "content_block_delta", "delta": {"partial_json": '{"a":1}'}},
        {"type": "message_stop"},
    )
    assert [call.arguments for call in read("anthropic", body).output.tool_calls] == [{"a": 1}]


def test_the_word_null_is_no_finish_reason():
    with pytest.raises(IncompleteOutput):
        read("openai-chat", sse(chunk({"content": "a"}, "null")))


def test_reasoning_as_a_part_with_a_summary():
    part = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "why"}]}
    output = read("openai-chat", chat({"content": [part]}, {"content": "so"})).output
    assert (output.reasoning, output.text, output.other) == (["why"], ["so"], {})


def test_an_image_in_a_file_annotation_is_described():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + BLOB}}
    reading = read("openai-chat", chat({"annotations": [{"file": {"content": [image]}}]}))
    assert len(reading.output.media) == 1 and not sees(reading, BLOB)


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


@pytest.mark.parametrize("index", [None, 0])
def test_items_with_no_index_of_their_own(index):
    items = [
        {"type": "reasoning", "id": "r", "content": [{"type": "reasoning_text", "text": "why"}]},
        {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "so"}]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": '{"a":1}'},
        {"type": "function_call", "call_id": "2", "name": "g", "arguments": '{"a":2}'},
    ]
    events = []
    for item in items:
        [part] = item.get("content") or [{"type": "function_call_arguments"}]
        opening = {key: item[key] for key in item.keys() - {"content", "arguments"}}
        delta = {
            "item_id": item.get("id") or item["call_id"],
            "delta": part.get("text") or item["arguments"],
        }
        events += ("output_item.added", {"item": opening}), (part["type"] + ".delta", delta)
    events += (("output_item.done", {"item": item}) for item in items)
    body = responses(
        *((kind, more | {"output_index": index}) for kind, more in events), output=items
    )
    output = read("openai-responses", body).output
    assert (output.text, output.reasoning) == (["so"], ["why"])
    assert [(c.name, c.arguments) for c in output.tool_calls] == [("f", {"a": 1}), ("g", {"a": 2})]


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
