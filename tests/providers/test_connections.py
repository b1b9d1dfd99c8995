"""Outgoing connections: whose certificates they trust, and that they are probed while silent."""

import datetime
import http.server
import ipaddress
import json
import ssl
import threading

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from app.cli.client import Client
from app.errors import StartupError
from app.simulator import Reply
from tests.support.mcp import SteeredServer
from tests.support.scenes import post
from tests.support.servers import probing_of_connections_to
from tests.support.world import ok, until


class _Answering(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps({"choices": [{"message": {"content": "Over TLS."}, "finish_reason": "stop"}]})
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def company(tmp_path, monkeypatch):
    """A server on loopback whose certificate no public list has. Gives its address and the certificate."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=Company")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, root, secret = serialization.Encoding.PEM, tmp_path / "root.pem", tmp_path / "key.pem"
    root.write_bytes(certificate.public_bytes(pem))
    secret.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(root, secret)
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(variable, raising=False)
    with http.server.HTTPServer(("127.0.0.1", 0), _Answering) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}", str(root)
        server.shutdown()


def install_in_the_system(monkeypatch, root):
    paths = ssl.get_default_verify_paths()._replace(cafile=root, openssl_cafile=root)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)


@pytest.mark.parametrize("trusted_by", ["the system", "SSL_CERT_FILE", None])
def test_a_providers_certificate_must_be_in_the_systems_store_or_named(
    world, company, monkeypatch, trusted_by
):
    url, root = company
    if trusted_by == "the system":
        install_in_the_system(monkeypatch, root)
    elif trusted_by:
        monkeypatch.setenv(trusted_by, root)
    world.profile(kind="openai-compatible", url=f"{url}/v1", provider="retries = 0")

    reply = world.post_turn(world.session(), "Hello.")

    if trusted_by:
        assert ok(reply)["text"] == "Over TLS."
    else:
        assert ok(reply, 502)["code"] == "provider_unavailable"


def test_the_command_line_trusts_the_systems_store(company, monkeypatch):
    url, root = company
    install_in_the_system(monkeypatch, root)
    client = Client(url, None)
    # The server knows no GET, and can say so only after the handshake.
    with pytest.raises(StartupError, match="answered 501"):
        client.ask(dict, "GET", ["profiles"])
    client.close()


def test_a_connection_to_a_silent_provider_is_probed_each_minute(world):
    gate = threading.Event()
    world.sim.script(Reply("At last.", gate=gate))
    turn = threading.Thread(target=world.turn, args=(world.session(), "Think hard."))
    turn.start()
    until(lambda: world.sim.requests)
    probing = probing_of_connections_to(world.sim_url)
    gate.set()
    turn.join()
    assert probing == {(True, 60)}


def test_an_mcp_server_on_loopback_is_probed_too_and_reached_without_the_proxy(world, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", world.sim_url)
    world.environ["HTTP_PROXY"] = world.sim_url
    for variable in ("http_proxy", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(variable, raising=False)
    with SteeredServer(tmp_path, ("echo",)).over_http() as url:
        world.profile(toml=f'toolsets = ["shop"]\n[mcp.shop]\nurl = "{url}"')
        session = world.session()
        until(lambda: "echo" in post(world, session, "tools/reload")["added"])
        assert until(lambda: probing_of_connections_to(url)) == {(True, 60)}
