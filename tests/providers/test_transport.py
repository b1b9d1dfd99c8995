import socket
import threading
from contextlib import contextmanager

import pytest

from app.providers import Failure, ProviderError
from app.providers.errors import refusal
from app.providers.hosts.endpoints import proxy_for
from app.simulator import Fault, Reply, Simulator
from app.values.profile import Kind
from tests.providers.samples import FORMATS, Setup


def failure_of(setup, app, **options):
    with pytest.raises(ProviderError) as caught:
        setup.send(app, **options)
    return caught.value


def scripted(*steps):
    simulator = Simulator()
    simulator.script(*steps)
    return simulator


@pytest.mark.parametrize(
    ("status", "error", "failure", "answer"),
    [
        (400, {"message": "prompt is too long: 9 tokens > 8 maximum"}, Failure.OVERFLOW, 413),
        (None, {"code": "context_length_exceeded"}, Failure.OVERFLOW, 413),
        (400, {"message": "request (9 tokens) exceeds the available context size"}, Failure.OVERFLOW, 413),
        (400, {"message": "This model's maximum context length is 8 tokens."}, Failure.OVERFLOW, 413),
        (413, None, Failure.OVERFLOW, 413),
        (400, {"message": "Invalid `signature` in `thinking` block"}, Failure.BAD_REASONING, 400),
        (400, {"code": "invalid_encrypted_content"}, Failure.BAD_REASONING, 400),
        (400, {"message": "Could not process image"}, Failure.REJECTED, 400),
        (400, {"message": "Read the documentation of the schema immediately."}, Failure.REJECTED, 400),
        (400, {"message": "Bad text: 'My prompt is too long, invalid api key'"}, Failure.REJECTED, 400),
        (400, {"code": "not_a_context_length_exceeded"}, Failure.REJECTED, 400),
        (
            400,
            {"code": "invalid_value", "param": "input[4].content[0].file_data"},
            Failure.BAD_ATTACHMENT,
            400,
        ),
        (400, {"message": "tools.0.custom.input_schema: no"}, Failure.BAD_SCHEMA, 400),
        (400, {"metadata": {"raw": '{"error": {"message": "prompt is too long"}}'}}, Failure.OVERFLOW, 413),
        (403, {"code": 403, "metadata": {"flagged_input": "words"}}, Failure.REJECTED, 400),
        (501, {"message": "Unknown part type: file"}, Failure.REJECTED, 400),
        (None, {"code": "image_too_small"}, Failure.BAD_ATTACHMENT, 400),
        (None, {"code": "image_file_not_found"}, Failure.BAD_ATTACHMENT, 400),
        (None, {"code": "tool_use_failed", "status_code": 400}, Failure.BAD_REPLY, 400),
        (None, {"code": "data_residency_mismatch"}, Failure.AUTH, 502),
        (None, {"code": ["odd"], "type": {}, "param": 3, "details": [7]}, Failure.OUTAGE, 502),
        (400, {"message": "You have reached your specified API usage limits."}, Failure.NO_CREDIT, 502),
        (
            400,
            {"message": "You have reached your specified workspace API usage limits."},
            Failure.NO_CREDIT,
            502,
        ),
        (401, "no", Failure.AUTH, 502),
        (404, {"type": "not_found_error"}, Failure.AUTH, 502),
        (307, None, Failure.AUTH, 502),
        (429, {"type": "insufficient_quota"}, Failure.NO_CREDIT, 502),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, Failure.NO_CREDIT, 502),
        (429, {"code": "slow_down"}, Failure.RATE_LIMITED, 429),
        (None, {"type": "overloaded_error"}, Failure.OUTAGE, 502),
        (504, None, Failure.TIMEOUT, 504),
    ],
)
def test_errors_are_sorted_by_what_can_be_done(status, error, failure, answer):
    for document in ({"error": error}, [{"error": error}]):
        problem = refusal(status, document, {}, ())
        assert (problem.failure, problem.status) == (failure, answer)
        assert problem.transient == (failure in (Failure.RATE_LIMITED, Failure.OUTAGE, Failure.TIMEOUT))


def test_a_detail_quotes_the_provider_without_keys_or_addresses():
    message = (
        "Key hunter2 or sk-abcd1234 failed at http://gpu.internal/v1, 10.0.0.7:80, gpu7:8000 " + "x" * 999
    )
    setup = Setup(Kind.OPENAI, api_key_env="KEY")
    detail = failure_of(setup, scripted(Fault(401, message)).app, environ={"KEY": "hunter2"}).detail
    assert "failed at" in detail and len(detail) < 400
    assert not any(private in detail for private in ("hunter2", "abcd", "gpu", "10.0"))


@pytest.mark.parametrize("kind", FORMATS)
def test_retries_send_the_same_bytes_after_the_wait_that_was_asked_for(kind):
    simulator = scripted(
        Fault(429, headers={"retry-after": "7"}),
        Fault(503, headers={"retry-after-ms": "250", "retry-after": "1"}),
        Fault(529, in_stream=True, before_output=True),
        Reply("Done"),
    )
    setup = Setup(kind, retries=3)
    assert setup.send(simulator.app, stream=True).text == "Done"
    assert setup.waits[:2] == [7, 0.25]
    assert [request.body for request in simulator.requests] == [setup.body(stream=True)] * 4


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("fault", "began", "retry_after"),
    [
        (Fault(429, headers={"retry-after": "61"}), False, 61),
        (Fault(500, headers={"x-should-retry": "false"}), False, None),
        (Fault(cut=True), True, None),
        (Fault(in_stream=True), True, None),
    ],
)
def test_some_failures_are_not_retried(kind, fault, began, retry_after):
    simulator = scripted(fault)
    error = failure_of(Setup(kind), simulator.app, stream=True)
    assert (error.output_began, error.retry_after, len(simulator.requests)) == (began, retry_after, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_is_bounded(stream):
    error = failure_of(Setup(Kind.OPENAI), scripted(Reply("word " * 999)).app, limit=2000, stream=stream)
    assert "larger than 2000 bytes" in error.detail


def test_each_provider_gets_only_its_own_key():
    simulator = Simulator()
    environ = {"ANTHROPIC_API_KEY": "a", "OPENAI_API_KEY": "o", "OPENROUTER_API_KEY": "r"}
    for kind in (*FORMATS, Kind.OPENROUTER):
        Setup(kind).send(simulator.app, environ=environ)
    headers = [request.headers for request in simulator.requests]
    assert [h.get("x-api-key", h.get("authorization")) for h in headers] == [
        "a",
        "Bearer o",
        None,
        "Bearer r",
    ]
    assert (headers[3]["x-client-request-id"], headers[3]["x-session-id"]) == ("trace", "lineage")
    assert "MY_KEY is not set" in failure_of(Setup(Kind.OPENAI, api_key_env="MY_KEY"), simulator.app).detail


def test_a_proxy_is_used_except_for_loopback_and_exempt_hosts():
    environ = {"HTTPS_PROXY": "proxy.example:3128", "no_proxy": ".corp.example"}
    hosts = ("api.example", "gpu.corp.example", "localhost", "127.0.0.2", "::1")
    assert [proxy_for("https", host, None, environ) for host in hosts] == [
        "http://proxy.example:3128",
        *[None] * 4,
    ]


@pytest.mark.parametrize(
    ("host", "direct"),
    [
        ("10.1.2.3", True),
        ("11.1.2.3", False),
        ("192.168.7.200", True),
        ("fd00::7", True),
        ("fc00::7", True),
        ("fe00::7", False),
        ("10.example", False),
        ("gpu.corp.example", True),
    ],
)
def test_no_proxy_takes_ranges_of_addresses(host, direct):
    exempt = "a/b, 10.0.0.0/8,1.0.0.0/99,,192.168.7.1/24 ,fd00::/8,[fc00::]/16,.corp.example"
    assert (
        proxy_for("https", host, 8443, {"ALL_PROXY": "proxy.example", "NO_PROXY": exempt}) is None
    ) == direct


LARGE_ERROR = b'HTTP/1.1 400 No\r\n\r\n{"error": {"input": "%b", "code": "context_length_exceeded"}}' % (
    b"x" * 200_000
)


@contextmanager
def answering(data, then=lambda: b""):
    """A server that sends `data`, then what `then` returns, and hangs up; with None it stays silent."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with server.accept()[0] as connection:
                connection.recv(65536)
                if data is not None:
                    connection.sendall(data)
                    connection.sendall(then())
                    connection.shutdown(socket.SHUT_WR)
                while connection.recv(65536):
                    pass

        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}/v1"


@pytest.mark.parametrize(
    ("data", "failure"),
    [
        (b"", Failure.OUTAGE),
        (b"not HTTP\r\n\r\n", Failure.OUTAGE),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{", Failure.OUTAGE),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\n<html>", Failure.OUTAGE),
        (b"HTTP/1.1 307 Moved\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n", Failure.AUTH),
        (b"HTTP/1.1 401 Non autoris\xe9\r\ncontent-length: 0\r\n\r\n", Failure.AUTH),
        (LARGE_ERROR, Failure.OVERFLOW),
        (None, Failure.TIMEOUT),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_a_faulty_server_is_a_provider_error_without_its_address(data, failure):
    setup = Setup(Kind.OPENAI_COMPATIBLE, retries=0, timeout=30 if data is not None else 0.2)
    with answering(data) as url:
        setup.provider = setup.provider.model_copy(update={"base_url": (url,)})
        error = failure_of(setup, None)
    assert error.failure is failure and "127.0.0.1" not in error.detail


def test_a_malformed_chunk_ends_a_stream_that_has_begun():
    event, began = b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n', threading.Event()
    start = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(event), event)
    setup = Setup(Kind.OPENAI_COMPATIBLE, retries=0)
    with answering(start, lambda: began.wait() and b"zz\r\n") as url:
        setup.provider = setup.provider.model_copy(update={"base_url": (url,)})
        error = failure_of(setup, None, stream=True, seen=lambda _: began.set())
    assert (error.failure, error.output_began) == (Failure.OUTAGE, True)
