import asyncio
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx
import pytest
import trio
import trustme

from streamguard import sigil as api
from streamguard.core.errors import ConfigError
from streamguard.core.usage import Usage
from streamguard.sigil import Intent, SigilClient, normalize_model_usage
from streamguard.sigil.transport import _proxy_for
from streamguard.store import MemoryStore
from tests.sigil.events import output_event
from tests.sigil.mock import API_KEY, MockSigil, eventually

LS = Intent("bash", command="ls")
LOOPBACK = "http://127.0.0.1:1"


def test_defaults():
    client = SigilClient(API_KEY, LOOPBACK)
    settings = client.settings
    assert (settings.fail_mode, settings.request_timeout) == ("closed", 5)
    assert (settings.verification, client.task_id) == ("enforce", None)
    assert API_KEY not in f"{client!r} {vars(client)} {settings}"


@pytest.mark.parametrize(
    ("given", "canonical"),
    [
        (" HTTPS://Sign.Example.test:443/ ", "https://sign.example.test"),
        ("https://example.test:8443", "https://example.test:8443"),
        ("http://localhost:80", "http://localhost"),
        ("http://[::1]:9/", "http://[::1]:9"),
    ],
)
def test_origins(given, canonical):
    assert SigilClient(API_KEY, given).settings.api_url == canonical


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("api_url", "http://example.test"),
        ("api_url", "http://127.0.0.1.example.test"),
        ("api_url", f"https://user:{API_KEY}@example.test"),
        ("api_url", "https://example.test/v1/authorize"),
        ("api_url", "https://example.test?a"),
        ("api_url", "https://example.test:99999"),
        ("api_url", "example.test"),
        ("agent_id", ""),
        ("task_id", 5),
        ("framework", "My Agent"),
        ("fail_mode", "opne"),
        ("fail_mode", True),
        ("request_timeout", 0),
        ("request_timeout", float("nan")),
        ("request_timeout", "5"),
        ("verification", "off"),
        ("policy_hash", "abc"),
        ("pinned_jwk", {"kty": "RSA"}),
        ("send_output", "none"),
        ("ca_file", "absent.pem"),
        ("mapper", "name"),
    ],
)
def test_bad_settings(name, value):
    with pytest.raises(ConfigError, match=name) as error:
        SigilClient(API_KEY, **{"api_url": LOOPBACK, name: value})
    assert API_KEY not in str(error.value)


@pytest.mark.parametrize("key", ["", None, API_KEY + "\r\nx: y", API_KEY + "é"])
def test_bad_keys(key):
    with pytest.raises(ConfigError, match="API key") as error:
        SigilClient(key, LOOPBACK)
    assert API_KEY not in str(error.value)


def test_environment_and_table(monkeypatch):
    monkeypatch.setenv("SIGIL_API_URL", LOOPBACK)
    with pytest.raises(ConfigError, match="SIGIL_API_KEY"):
        SigilClient.from_env()
    for name, value in {"API_KEY": API_KEY + "\r\n", "REQUEST_TIMEOUT": "2", "TASK_ID": ""}.items():
        monkeypatch.setenv(f"SIGIL_{name}", value)
    settings = SigilClient.from_env(agent_id="a").settings
    assert (settings.api_key, settings.request_timeout, settings.agent_id) == (API_KEY, 2, "a")
    settings = SigilClient.from_table({"request_timeout": 3, "fail_mode": "Open"}).settings
    assert (settings.api_url, settings.request_timeout, settings.fail_mode) == (LOOPBACK, 3, "open")
    with pytest.raises(ConfigError, match=r"\[sigil\].*'failmode'.*'fail_mode'"):
        SigilClient.from_table({"failmode": "open"})


def test_one_connection_serves_successive_loops(sigil, connect):
    client = connect()
    for _ in range(3):
        assert asyncio.run(client(output_event())).allowed
        assert trio.run(client, output_event()).allowed
    assert len(sigil.opened) == 1 and not sigil.closed
    asyncio.run(client.aclose())
    assert eventually(lambda: sigil.closed, 2)


def test_many_threads_share_a_client(sigil, connect):
    client = connect()
    with ThreadPoolExecutor(6) as threads:
        decisions = list(threads.map(lambda _: asyncio.run(client(output_event())), range(48)))
    assert all(decision.allowed for decision in decisions)
    assert len(sigil.opened) <= 7 and len(sigil.gets) == 1


def test_a_forgotten_client_leaves_no_connection(sigil, monkeypatch):
    monkeypatch.setattr("streamguard.sigil.transport.IDLE_SECONDS", 0.05)
    assert asyncio.run(SigilClient(API_KEY, sigil.url).check_intent(LS)).allowed
    assert eventually(lambda: len(sigil.closed) == len(sigil.opened))


def test_a_forked_child_and_a_quiet_exit(sigil):
    script = f"""
import asyncio, os, warnings
from streamguard.sigil import Intent, SigilClient
warnings.filterwarnings("ignore", "This process")  # Python 3.12 warns of any fork beside threads.
client = SigilClient("dummy", {sigil.url!r})
ask = lambda: asyncio.run(client.check_intent(Intent("bash"))).allowed
assert ask()
if (child := os.fork()) == 0:
    os._exit(0 if ask() else 1)
assert os.waitpid(child, 0)[1] == 0 and ask()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert len(sigil.opened) == 2


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_cancelling_closes_the_connection(sigil, connect, backend):
    sigil.on_post = lambda _: sigil.opened[0].rfile.read()  # Returns when the client hangs up.

    async def leave():
        async with anyio.create_task_group() as group:
            group.start_soon(connect(), output_event())
            while not sigil.posts:
                await anyio.sleep(0.005)
            group.cancel_scope.cancel()

    anyio.run(leave, backend=backend)
    assert eventually(lambda: sigil.closed, 2)


@pytest.mark.anyio
async def test_tls_is_verified(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = MockSigil(context)
    try:
        assert not (await SigilClient(API_KEY, server.url).check_intent(LS)).allowed
        assert server.posts == []
        table = {"api_key": API_KEY, "api_url": server.url, "ca_file": "ca.pem"}
        async with SigilClient.from_table(table, tmp_path) as client:
            assert (await client.check_intent(LS)).verified
    finally:
        server.stop()


def test_normalize_model_usage():
    sample = {"estimated_spend_usd": "0.250000", "output_tokens": 2, "model": "m", "provider": None}
    assert list(normalize_model_usage(sample).items()) == [
        ("model", "m"),
        ("output_tokens", 2),
        ("total_tokens", 2),
        ("estimated_spend_usd", "0.25"),
    ]
    assert normalize_model_usage({"input_tokens": 5, "total_tokens": 3})["total_tokens"] == 3


@pytest.mark.anyio
@pytest.mark.parametrize(
    "sample",
    [
        *({"input_tokens": count} for count in (-1, 1.0, True, "1", 2**53)),
        *(
            {"estimated_spend_usd": usd}
            for usd in (0.25, "1.", "01", "0.1234567", "-1", "1\n", "٣")
        ),
        {"input_tokens": 2**53 - 1, "output_tokens": 1},
        {"prompt_tokens": 1},
        {"model": 4},
    ],
)
async def test_a_bad_sample_changes_nothing(connect, sample):
    client = connect()
    with pytest.raises(ConfigError, match="model usage"):
        await client.record_model_usage(sample)
    assert await client.get_model_usage_report() is None


@pytest.mark.anyio
async def test_usage_helpers_share_the_bound_ledger(sigil, connect):
    client, ledger = connect(task_id="task-1"), MemoryStore().ledger
    client.bind_ledger(ledger)
    await ledger.add("task-1", Usage(1, 2, 3, microdollars=100_000, calls=1, model="old"))
    await api.record_model_usage(client, {"input_tokens": 4, "estimated_spend_usd": "0.2"})
    report = await api.record_model_usage(client, {"model": "new", "output_tokens": 1})
    assert report == {
        "model": "new",
        "input_tokens": 5,
        "output_tokens": 3,
        "total_tokens": 8,
        "estimated_spend_usd": "0.3",
    }
    assert (await ledger.totals("task-1")).total_tokens == 8
    assert await api.get_model_usage_report(client, "task-2") is None
    assert (await api.check_model_budget(client)).allowed
    await api.clear_model_usage(client)
    await api.check_model_budget(client)
    bare = {"action": "model.inference", "task_id": "task-1"}
    assert sigil.intents == [bare | {"metadata": {"model_usage": report}}, bare]
    assert sigil.requests[0]["chainId"] == 1


@pytest.mark.parametrize(
    ("url", "proxy"),
    [("https://a.test", LOOPBACK), ("https://inside.test", None), ("http://localhost:1", None)],
)
def test_the_choice_of_a_proxy(monkeypatch, url, proxy):
    monkeypatch.setenv("HTTPS_PROXY", LOOPBACK.removeprefix("http://"))
    monkeypatch.setenv("NO_PROXY", "inside.test")
    assert _proxy_for(httpx.URL(url)) == proxy
