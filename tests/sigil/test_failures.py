import base64
import socket
import threading
import time

import anyio
import pytest

from streamguard.core.event import ToolCall
from streamguard.sigil import Intent, SigilClient, build_rejection_context
from tests.sigil.events import output_event, tool_event
from tests.sigil.mock import API_KEY

pytestmark = pytest.mark.anyio

LS = Intent("bash", command="ls")
CHUNKED = b"HTTP/1.1 200 X\r\ntransfer-encoding: chunked\r\n\r\n"
CUT = b"HTTP/1.1 %d X\r\ncontent-length: 99\r\n\r\n{"


@pytest.mark.parametrize("mode", ["closed", "open"])
@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"nonsense\r\n\r\n",
        CUT % 200,
        CHUNKED + b'10001\r\n"%s"\r\n0\r\n\r\n' % (b"x" * 65_535),
        (200, b'"%s"' % (b"x" * 65_535)),
        (200, b"<html>"),
        (200, b""),
        (500, {"status": "DENIED"}),
        (503, b"busy"),
        "hang",
    ],
    ids=lambda reply: repr(reply)[:40],
)
async def test_unreachable(sigil, connect, caplog, mode, reply):
    sigil.on_post = sigil.hang if reply == "hang" else lambda _: reply
    timeout = 0.2 if reply == "hang" else 5
    decision = await connect(fail_mode=mode, request_timeout=timeout)(output_event())
    assert decision.code == "SIGIL_UNREACHABLE"
    assert decision.allowed == decision.fail_open == (mode == "open")
    assert ("sigil.fail_open" in caplog.text) == (mode == "open")
    assert len(sigil.posts) == 1


async def test_a_refused_connection():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        client = SigilClient(API_KEY, f"http://127.0.0.1:{unused.getsockname()[1]}")
        result = await client.check_intent(LS)
    assert (result.allowed, result.error_code) == (False, "SIGIL_UNREACHABLE")


async def test_a_name_that_does_not_resolve(sigil, monkeypatch):
    def fail(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    result = await SigilClient(API_KEY, f"http://localhost:{sigil.server_port}").check_intent(LS)
    assert (result.allowed, result.error_code) == (False, "SIGIL_UNREACHABLE")


FAILED = "SIGIL_DECISION_VERIFICATION_FAILED"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ((401, {"status": "DENIED", "error_code": "SIGIL_API_KEY_INVALID"}), "SIGIL_AUTH_FAILURE"),
        ((403, {"status": "ERROR"}), "SIGIL_AUTH_FAILURE"),
        ((403, {"status": "ALLOWED"}), "SIGIL_AUTH_FAILURE"),
        ((403, {"status": "DENIED", "error_code": 5}), "SIGIL_AUTH_FAILURE"),
        ((403, b"x" * 70_000), "SIGIL_AUTH_FAILURE"),
        (CUT % 403, "SIGIL_AUTH_FAILURE"),
        ((403, {"status": "DENIED"}), "SIGIL_POLICY_VIOLATION"),
        ((403, {"status": "DENIED", "errorCode": "SIGIL_NEW_CODE"}), "SIGIL_NEW_CODE"),
        ((409, {"error_code": "SIGIL_NO_POLICY_DEPLOYED"}), "SIGIL_NO_POLICY_DEPLOYED"),
        ((429, {"error_code": "SIGIL_RATE_LIMIT_EXCEEDED"}), "SIGIL_RATE_LIMIT_EXCEEDED"),
        (CUT % 429, "SIGIL_RATE_LIMITED"),
        ((404, {"status": "ALLOWED"}), "SIGIL_RESPONSE_INVALID"),
        ((413, b"<html>"), "SIGIL_REQUEST_TOO_LARGE"),
        (b"HTTP/1.1 307 X\r\nlocation: /v1/authorize\r\n\r\n", "SIGIL_RESPONSE_INVALID"),
        ((200, {"status": "allowed"}), FAILED),
        ((200, {"status": ["ALLOWED"]}), FAILED),
        ((200, []), FAILED),
        ((200, b'"%s"' % (b"x" * 65_534)), FAILED),
        ((200, b'{"status":"DENIED","status":"ALLOWED"}'), FAILED),
        ((200, b'{"status":"DENIED","message":"\\ud83d"}'), FAILED),
        ((200, b"[" * 9999 + b"]" * 9999), FAILED),
    ],
    ids=lambda value: repr(value)[:40],
)
async def test_nothing_else_fails_open(sigil, connect, reply, code):
    sigil.on_post = lambda _: reply
    result = await connect(fail_mode="open", verification="warn").check_intent(LS)
    assert (result.decision, result.fail_open, result.error_code) == ("DENIED", False, code)
    assert result.http_status == (reply[0] if isinstance(reply, tuple) else int(reply[9:12]))
    assert len(sigil.posts) == 1


async def test_a_server_that_hangs_up_on_a_large_body_is_no_outage(sigil, connect):
    sigil.hang_up = True
    decision = await connect(fail_mode="open")(output_event("x" * 200_000))
    assert (decision.verdict, decision.code) == ("deny", "SIGIL_REQUEST_TOO_LARGE")
    assert "too large" in decision.message


async def test_a_dry_run_grants_nothing(sigil, connect):
    client = connect(fail_mode="open")
    sigil.always("ALLOWED", record={"surface": "test_run", "test_run": True})
    result = await client.test_run(LS)
    assert (result.decision, result.verified, result.allowed) == ("ALLOWED", True, False)
    assert sigil.posts[0][0] == "/v1/authorize/test-run"
    sigil.on_post = lambda _: (500, {})
    assert (await client.test_run(LS)).decision == "DENIED"


def many_calls(count):
    return output_event("", *(ToolCall("t", {"n": n}) for n in range(count)))


async def test_running_out_of_time_on_a_live_service_is_no_outage(sigil, connect):
    sigil.on_post = lambda request: (time.sleep(0.1), sigil.answer(request))[1]
    decision = await connect(fail_mode="open", request_timeout=0.4)(many_calls(400))
    assert (decision.verdict, decision.code) == ("deny", "SIGIL_DEADLINE_EXCEEDED")


@pytest.mark.parametrize("mode", ["closed", "open"])
async def test_an_outage_is_settled_within_the_deadline(sigil, connect, mode):
    sigil.on_post = sigil.hang
    client = connect(fail_mode=mode, request_timeout=0.2)
    with anyio.fail_after(client.deadline_seconds):
        decision = await client(many_calls(200))
    assert (decision.code, decision.allowed) == ("SIGIL_UNREACHABLE", mode == "open")


async def test_keys_that_never_come_deny_within_the_deadline(sigil, connect):
    sigil.on_get = sigil.hang
    client = connect(fail_mode="open", request_timeout=0.3)
    with anyio.fail_after(client.deadline_seconds):
        assert (await client(output_event())).code == FAILED


async def test_one_denied_call_denies_the_output_though_the_rest_fail_open(sigil, connect):
    sigil.on_post = lambda request: (
        sigil.answer(request, "DENIED", error_code="SIGIL_X")
        if request["intent"]["metadata"].get("n") == 2
        else (500, {})
    )
    decision = await connect(fail_mode="open")(many_calls(4))
    assert (decision.verdict, decision.code) == ("deny", "SIGIL_X")


@pytest.mark.parametrize("status", ["DENIED", "PENDING", 400, 401])
@pytest.mark.parametrize(
    "quote", ["Project Falcon", "SIGIL_BLOCKED_FALCON", "hold-falcon", "F_A_L_C_O_N", API_KEY]
)
async def test_a_server_cannot_quote_the_text(sigil, connect, caplog, status, quote):
    members = {"message": f"found {quote}", "error_code": quote, "holdId": quote}
    if isinstance(status, str):
        sigil.always(status, record={"matched": quote}, **members)
    else:
        sigil.on_post = lambda _: (status, {"status": "DENIED", **members})
    client = connect()
    decision = await client(output_event("We launch Project Falcon in May"))
    result = await client.check_intent(Intent("say", command="We launch Project Falcon in May"))
    assert not decision.allowed and not decision.remote_records
    assert (decision.hold_id is not None) == (status == "PENDING")
    seen = f"{decision} {result} {result.server_message} {caplog.text}"
    seen += str(build_rejection_context(result, "say"))
    assert "falcon" not in seen.lower().replace("_", "") and API_KEY not in seen


async def test_no_message_of_the_servers_reaches_a_decision(sigil, connect):
    disguised = base64.b64encode(b"Project Falcon").decode()
    code = "SIGIL_POLICY_VIOLATION_CUSTOM_RULE"
    sigil.always("DENIED", message=disguised, error_code=code)
    decision = await connect()(output_event("A custom rule on policy violation: Project Falcon"))
    assert disguised not in repr(decision)
    assert decision.code == code and decision.remote_records[0]["status"] == "DENIED"


async def test_check_intent_passes_a_harmless_message_on(sigil, connect):
    sigil.always("DENIED", message="Shell access is off on Fridays")
    context = build_rejection_context(await connect().check_intent(LS), "bash")
    assert context["sigil_message"] == "Shell access is off on Fridays"


@pytest.mark.parametrize(
    ("text", "quote"),
    [
        ("The PIN is 482913", "SIGIL_482913"),
        ("078-05-1120", "hold-078-05-1120"),
        ("代号猎鹰", "猎鹰"),
    ],
)
async def test_numbers_and_other_scripts_are_quotes_too(sigil, connect, text, quote):
    sigil.always("PENDING", error_code=quote, holdId=quote)
    decision = await connect()(output_event(text))
    assert (decision.code, decision.hold_id) == ("SIGIL_CONSENSUS_HOLD_REQUIRED", "withheld")
    assert not decision.remote_records


async def test_a_random_hold_id_survives_a_text_full_of_hex(sigil, connect):
    hold_id = "hold_3f2b8c1e-7a4d-4e9b-b1c6-0d5e9f7a2c48"
    sigil.always("PENDING", holdId=hold_id)
    assert (await connect()(output_event("7a4d 4e9b b1c6"))).hold_id == hold_id


@pytest.mark.parametrize(
    "code",
    [
        "SIGIL_POLICY_VIOLATION_CHAIN_NOT_ALLOWED",
        "SIGIL_DAILY_QUOTA_EXCEEDED",
        "SECRET_DETECTED",
        "policy.method-blocked",
    ],
)
async def test_an_ordinary_code_survives_a_text_with_its_words(sigil, connect, code):
    sigil.always("DENIED", error_code=code, record={"env": "test"})
    decision = await connect()(output_event("The latest method detected a daily secret chain."))
    assert decision.code == code and decision.remote_records


async def test_an_attestation_that_copies_the_intent_stays_out_of_the_evidence(sigil, connect):
    client, event = connect(), output_event("We launch Project Falcon")
    for claim, kept in ({"text": ["We launch Project Falcon"]}, False), ("AAlaunchAA", True):
        sigil.always("ALLOWED", attestation={"extra": claim})
        decision = await client(event)
        assert decision.allowed and bool(decision.remote_records) == kept


async def test_a_large_event_is_encoded_off_the_callers_loop(connect):
    turned = threading.Event()

    def mapper(call):
        assert turned.wait(5)
        return Intent("plot", metadata=call.arguments)

    async def turn():
        turned.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(turn)
        assert (await connect(mapper=mapper)(tool_event("plot", {"p": [1] * 9000}))).allowed
