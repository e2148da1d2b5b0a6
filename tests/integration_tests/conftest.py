import pytest

from tests.servers.ollama import ollama_server


@pytest.fixture(scope="session")
def ollama_url():
    with ollama_server(context=512) as url:
        yield url
