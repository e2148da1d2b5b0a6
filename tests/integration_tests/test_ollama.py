"""A real Ollama, by each way in which users name it."""

import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from langchain_bayespe import ConfigurationError, InputTooLongError, Ollama, OpenAICompatible
from langchain_bayespe.cli import main
from tests.servers.ollama import NAME
from tests.support import classifier

WAYS = {
    "ChatOllama": lambda url: ChatOllama(model=NAME, base_url=url, temperature=1.5, top_k=1),
    "its /v1 URL": lambda url: OpenAICompatible(f"{url}/v1"),
    "ChatOpenAI": lambda url: ChatOpenAI(base_url=f"{url}/v1", model=NAME, api_key="none"),
}


def reviews(model):
    task = {"labels": ["positive", "negative"], "instructions": "What is the sentiment?"}
    return classifier(model, **task, method="uniform", max_prompts=1, cache=False)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_every_way_gives_the_same_answer_and_none_cuts_a_prompt(ollama_url, way):
    expected = reviews(Ollama(NAME, ollama_url)).invoke("I loved it.")["probabilities"]
    long, short = reviews(way(ollama_url)).batch(["It was filthy. " * 200, "I loved it."], return_exceptions=True)
    assert isinstance(long, InputTooLongError)
    assert short["probabilities"] == pytest.approx(expected, abs=0.005)


def test_a_missing_model_is_named_with_its_remedy(ollama_url):
    with pytest.raises(ConfigurationError, match="ollama pull absent"):
        reviews(Ollama("absent", ollama_url)).invoke("x")


def test_its_tokens_are_reported(ollama_url):
    with get_usage_metadata_callback() as counted:
        calls = reviews(Ollama(NAME, ollama_url)).invoke("Dull.")["calls"]
    [usage] = counted.usage_metadata.values()
    assert (usage["output_tokens"], usage["input_tokens"] > 40) == (calls, True)


def test_the_command_line_finds_it_as_its_own_programs_do(ollama_url, monkeypatch, capsys):
    monkeypatch.setenv("OLLAMA_HOST", ollama_url.removeprefix("http://"))
    assert main(["check", "--model", f"ollama:{NAME}"]) == 0
    assert "smol:latest" in capsys.readouterr().out
