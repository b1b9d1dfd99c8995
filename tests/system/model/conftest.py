import pytest

from tests.support.llama import llama_server


@pytest.fixture(scope="session")
def llama():
    """The base URL of llama.cpp's server with the thin model, without `/v1`."""
    with llama_server(thin=True) as url:
        yield url
