import pytest

from tests.support.llama import llama_server


@pytest.fixture(scope="session")
def llama():
    """The base URL of llama.cpp's server, without `/v1`."""
    with llama_server() as url:
        yield url
