import pytest

from tests.support.llama import llama_server


@pytest.fixture(scope="session")
def llama():
    """The base URL of llama.cpp's server, without `/v1`."""
    # Its threads spin while they wait for each other, which on a busy machine is far slower than one alone.
    with llama_server("--threads", "1") as url:
        yield url
