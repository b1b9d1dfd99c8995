"""llama.cpp's server with the test model: a real KV cache on a free loopback port."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.ports import free_port

START_SECONDS = 120
# conda-forge's build uses nothing newer than SSE3, which makes 16-bit numbers very slow. Of the settings
# that avoid them, these read both a whole prompt and the few new tokens of a continued one fastest.
FAST_CACHE = ("--flash-attn", "off", "--cache-type-k", "q8_0", "--cache-type-v", "f32")


@contextmanager
def llama_server(*options: str, thin: bool = False) -> Iterator[str]:
    """Yield the base URL, without `/v1`. It has one slot, so every request meets the same cache.

    The thin model has one layer of the thirty. Use it to count tokens, and never to time a model. It writes
    meaningless words until it reaches the output limit, so a reply that must end needs a `grammar`.
    """
    program, model = _file_named_by("LLAMA_SERVER"), _file_named_by("THIN_MODEL" if thin else "TEST_MODEL")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [program, "-m", model, "--host", "127.0.0.1", "--port", str(port), "-c", "8192", "-np", "1"]
    with (
        tempfile.NamedTemporaryFile(prefix="llama-server-") as log,
        subprocess.Popen([*command, *FAST_CACHE, *options], stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_ready(url):
                if process.poll() is not None or time.monotonic() > deadline:
                    output = Path(log.name).read_text(errors="replace")
                    raise RuntimeError(f"llama-server did not start:\n{output}")
                time.sleep(0.1)
            yield url
        finally:
            process.kill()


def _file_named_by(variable: str) -> str:
    path = os.environ.get(variable, "")
    if not Path(path).is_file():
        raise RuntimeError(f"{variable} must name a file, but is {path!r}; `make test-model` sets it up")
    return path


def _is_ready(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
