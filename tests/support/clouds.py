"""Bedrock and Vertex on loopback, in front of the simulator. It uses neither the service nor botocore."""

import asyncio
import base64
import hashlib
import hmac
import json
import re
import struct
from functools import cache
from typing import NamedTuple
from urllib.parse import quote, unquote
from zlib import crc32

import anthropic
import httpx2
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.servers import Server
from tests.support.world import SOUL

ACCESS_KEY, SECRET_KEY = "AKIADUMMYDUMMYDUMMY0", "dummy/secret+key"
SESSION_TOKEN = "dummy/session+token/of+some+length=="
AWS_KEYS = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_SESSION_TOKEN": SESSION_TOKEN,
}
PROJECT = "shop-prod-123"
REGIONS = {"bedrock": "us-east-1", "vertex": "us-east5"}
MODELS = {"bedrock": "us.anthropic.claude-sonnet-5-5", "vertex": "claude-sonnet-5-5"}
EVENT_STREAM = {"content-type": "application/vnd.amazon.eventstream"}
_JSON = {"content-type": "application/json"}
_ROUTES = (
    r"/model/(?P<model>[^/]+)/(?P<method>invoke|invoke-with-response-stream|count-tokens)",
    rf"/v1/projects/{PROJECT}/locations/[\w-]+/publishers/anthropic/models/(?P<model>[^/:]+):(?P<method>\w+)",
)


class Received(NamedTuple):
    target: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def frame(payload, **headers):
    """One frame of AWS's event stream. `message_type` is the header `:message-type`, and so on."""
    encoded = b""
    for name, value in headers.items():
        name = ":" + name.replace("_", "-")
        encoded += struct.pack("!B", len(name)) + name.encode() + struct.pack("!BH", 7, len(value))
        encoded += value.encode()
    prelude = struct.pack("!II", 16 + len(encoded) + len(payload), len(encoded))
    message = prelude + struct.pack("!I", crc32(prelude)) + encoded + payload
    return message + struct.pack("!I", crc32(message))


def chunk(event):
    data = event if isinstance(event, bytes) else json.dumps(event).encode()
    payload = json.dumps({"bytes": base64.b64encode(data).decode(), "p": "abcdef"}).encode()
    return frame(payload, event_type="chunk", content_type="application/json", message_type="event")


def exception(name, **members):
    return frame(json.dumps(members).encode(), exception_type=name, message_type="exception")


def is_signed(request, secret=SECRET_KEY):
    """Check Signature Version 4 against the bytes that arrived, as AWS's documentation describes it."""
    pattern = r"AWS4-HMAC-SHA256 Credential=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    scope, names, signature = re.fullmatch(pattern, request.headers["authorization"]).groups()
    lines = "".join(f"{name}:{' '.join(request.headers[name].split())}\n" for name in names.split(";"))
    canonical = ("POST", quote(request.target), "", lines, names, hashlib.sha256(request.body).hexdigest())
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for text in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, text.encode(), "sha256")
    return key.hex() == signature


@cache
def _private_key():
    key = rsa.generate_private_key(65537, 2048)
    encoding, layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(encoding, layout, serialization.NoEncryption()).decode()


class Cloud:
    """One cloud with its source of tokens. The world gets dummy credentials for it, and a profile."""

    def __init__(self, world, kind):
        self.kind, self.model, self.region = kind, MODELS[kind], REGIONS[kind]
        self.requests = []
        self.script = []
        """The next answers, each a status, headers and the pieces of a body. Then the simulator answers."""
        self.tokens = []
        self.token_status, self.token_seconds = 200, 3600
        self._world = world

        async def app(scope, receive, send):
            await self._serve(scope, receive, send)

        self._server = Server(world.loop, app)
        self.url = self._server.url + ("/v1" if kind == "vertex" else "")
        world.environ |= AWS_KEYS if kind == "bedrock" else self._service_account()
        self.profile()

    def _service_account(self):
        account = {
            "type": "service_account",
            "client_email": f"warmprefix@{PROJECT}.iam.gserviceaccount.com",
            "private_key": _private_key(),
            "token_uri": f"{self._server.url}/token",
        }
        (file := self._world.home / "service-account.json").write_text(json.dumps(account))
        return {"GOOGLE_APPLICATION_CREDENTIALS": str(file)}

    def stop(self):
        self._server.stop()

    def table(self, name="provider", region=None):
        project = f'project = "{PROJECT}"\n' * (self.kind == "vertex")
        place = f'base_url = "{self.url}"\nregion = "{region or self.region}"\n{project}'
        return f'[{name}]\nkind = "{self.kind}"\n{place}'

    def profile(self, toml="", provider="", model=None, region=None):
        self._world.write("SOUL.md", SOUL)
        settings = f'model = "{model or self.model}"\n{toml}\n{self.table(region=region)}{provider}\n'
        self._world.write("profile.toml", settings)
        self._world.clock.advance(1)  # the relay reads a profile at most once a second

    def sdk(self, **options):
        """The official client for this cloud, with the credentials that the service has."""
        options |= {"base_url": self.url, "max_retries": 0, "http_client": httpx2.Client(trust_env=False)}
        if self.kind == "vertex":
            token = self.tokens[-1]
            return anthropic.AnthropicVertex(
                region=self.region, project_id=PROJECT, access_token=token, **options
            )
        if "api_key" not in options:
            options |= {"aws_access_key": ACCESS_KEY, "aws_secret_key": SECRET_KEY}
            options |= {"aws_session_token": SESSION_TOKEN}
        return anthropic.AnthropicBedrock(aws_region=self.region, **options)

    def refuse(self, status, body, times=1, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        self.script += [(status, _JSON | named, [json.dumps(body).encode()])] * times

    async def _serve(self, scope, receive, send):
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        target = b"?".join(filter(None, (scope["raw_path"], scope["query_string"]))).decode()
        request = Received(target, {name.decode(): value.decode() for name, value in scope["headers"]}, body)
        if target == "/token":
            self.tokens.append(f"ya29.dummy-access-token-{len(self.tokens)}")
            granted = {"access_token": self.tokens[-1], "expires_in": self.token_seconds}
            answer = granted if self.token_status == 200 else {"error": "invalid_grant"}
            status, headers, pieces = self.token_status, _JSON, [json.dumps(answer).encode()]
        else:
            self.requests.append(request)
            status, headers, pieces = self.script.pop(0) if self.script else await self._answer(request)
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": pairs})
        for piece in pieces:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            await asyncio.sleep(0)
        await send({"type": "http.response.body"})

    async def _answer(self, request):
        is_bedrock, fields = self.kind == "bedrock", request.json
        model, method = re.fullmatch(_ROUTES[not is_bedrock], request.target).groups()
        assert request.headers["authorization"].startswith("Bearer ") or is_signed(request)
        if "count-tokens" in (model, method):
            return 200, _JSON, [b'{"inputTokens":42}' if is_bedrock else b'{"input_tokens":42}']
        assert not fields.keys() & ({"model", "stream"} if is_bedrock else {"model"})
        version, betas = fields.pop("anthropic_version"), ",".join(fields.pop("anthropic_beta", ()))
        headers = request.headers | {"anthropic-version": version if version[0] == "2" else "2023-06-01"}
        streamed = "stream" in method
        fields = {"model": unquote(model)} | fields | ({"stream": True} if streamed and is_bedrock else {})
        status, body = await self.model_answer(headers | ({"anthropic-beta": betas} if betas else {}), fields)
        if status != 200 and is_bedrock:
            error = {
                "message": "The model returned the following errors: " + json.loads(body)["error"]["message"]
            }
            return 400, _JSON | {"x-amzn-errortype": "ValidationException"}, [json.dumps(error).encode()]
        if status != 200 or not streamed:
            return status, _JSON, [body]
        if not is_bedrock:
            return 200, {"content-type": "text/event-stream"}, [body]
        return 200, EVENT_STREAM, [chunk(data) for data in re.findall(rb"^data: (.*)$", body, re.MULTILINE)]

    async def model_answer(self, headers, fields):
        """The status and body with which the model answers a plain Messages request."""
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        scope = {"type": "http", "method": "POST", "path": "/v1/messages", "headers": pairs}
        incoming, sent = asyncio.Queue(), []
        body = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
        incoming.put_nowait({"type": "http.request", "body": body})

        async def send(message):
            sent.append(message)

        await self._world.sim.app(scope, incoming.get, send)
        return sent[0]["status"], b"".join(message["body"] for message in sent[1:])
