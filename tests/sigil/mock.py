"""A scripted Sigil server on a loopback socket. It shares no code with the client."""

import base64
import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from nacl.signing import SigningKey

API_KEY = "-".join(["dummy", "loopback", "credential"])
POLICY = "a" * 64
JWKS = "/.well-known/jwks.json"


def b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Key:
    def __init__(self, kid):
        self.kid, self.key = kid, SigningKey.generate()
        self.jwk = {
            "kty": "OKP",
            "crv": "Ed25519",
            "kid": kid,
            "x": b64(bytes(self.key.verify_key)),
        }

    def sign(self, claims, **header):
        return self.sign_text(
            json.dumps({"alg": "EdDSA", "kid": self.kid, **header}), json.dumps(claims)
        )

    def sign_text(self, header, claims):
        signed = f"{b64(header.encode())}.{b64(claims.encode())}"
        return f"{signed}.{b64(self.key.sign(signed.encode()).signature)}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.opened.append(self)
        try:
            super().handle()
        except OSError:
            pass
        finally:
            self.server.closed.append(self)

    def do_GET(self):
        self.server.gets.append((self.path, self.headers))
        self.reply(self.server.on_get(self.path))

    def do_POST(self):
        if self.server.hang_up:
            return self.reply(b"")
        raw = self.rfile.read(int(self.headers["content-length"]))
        self.server.posts.append((self.path, self.headers, raw))
        self.reply(self.server.on_post(json.loads(raw)))

    def reply(self, answer):
        """`(status, body)`, or raw bytes after which the connection closes."""
        if isinstance(answer, bytes):
            self.close_connection = True
        else:
            status, body = answer
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            answer = b"HTTP/1.1 %d X\r\ncontent-length: %d\r\n\r\n%s" % (status, len(body), body)
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


class MockSigil(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.key = Key("key-1")
        self.policy = POLICY
        self.posts, self.gets, self.opened, self.closed = [], [], [], []
        self.hang_up = False
        self.ended = threading.Event()
        self.on_post = self.answer
        self.on_get = lambda path: (200, {"keys": [self.key.jwk]}) if path == JWKS else (404, {})
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def stop(self):
        self.ended.set()
        self.shutdown()
        self.server_close()

    def hang(self, *_):
        self.ended.wait(30)
        return b""

    @property
    def requests(self):
        return [json.loads(raw) for _, _, raw in self.posts]

    @property
    def intents(self):
        return [request["intent"] for request in self.requests]

    def record_claims(self, request, status):
        now = int(time.time())
        return {
            "iss": self.url,
            "aud": self.url,
            "surface": "authorize",
            "decision": status,
            "intentHash": hashlib.sha256(request["txCommit"].encode()).hexdigest(),
            "policyHash": self.policy,
            "requestNonce": request["request_nonce"],
            "iat": now,
            "exp": now + 60,
        }

    def answer(self, request, status="ALLOWED", *, record=(), attestation=(), **members):
        claims = self.record_claims(request, status)
        body = {"status": status}
        if status == "ALLOWED":
            own = {"iss": "sigil-core", "aud": "sigil-sign", "kid": self.key.kid}
            body["intent_attestation"] = self.key.sign({**claims, **own, **dict(attestation)})
        if "holdId" in members:
            claims["holdId"] = members["holdId"]
        body["decision_record"] = self.key.sign({**claims, **dict(record)}, typ="sof-decision+jws")
        return {"ALLOWED": 200, "PENDING": 202, "DENIED": 403}[status], {**body, **members}

    def always(self, status, **options):
        self.on_post = lambda request: self.answer(request, status, **options)


def assert_fits_hosted_schema(request):
    assert request.keys() <= {
        "framework",
        "agentId",
        "txCommit",
        "request_nonce",
        "chainId",
        "intent",
    }
    assert re.fullmatch("[a-z0-9][a-z0-9-]{0,63}", request["framework"])
    assert re.fullmatch("[0-9a-f]{64}", request["txCommit"])
    assert 1 <= request.get("chainId", 1) < 2**53
    intent = dict(request["intent"])
    assert isinstance(intent.pop("metadata", {}), dict)
    assert re.fullmatch("[A-Za-z0-9_-]{1,128}", intent.pop("task_id"))
    assert intent.pop("action") and intent.pop("targetAddress", "absent")
    assert intent.keys() <= {"command", "url", "method", "path", "amount", "calldata"}
    assert all(isinstance(value, str) for value in intent.values())


def eventually(condition, seconds=5):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()
