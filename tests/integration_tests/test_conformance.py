"""What every back end must do, on a real model. BAYESPE_TGI_URL adds a real TGI server."""

import asyncio
import enum
import os

import numpy as np
import pytest
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from langchain_openai import ChatOpenAI

from langchain_bayespe import (
    TGI,
    BayesPEClassifier,
    ChatModel,
    InputTooLongError,
    Ollama,
    OpenAICompatible,
    Transformers,
)
from tests.conftest import SMALLEST
from tests.servers.llama import llama_server
from tests.servers.models import RealModel
from tests.servers.ollama import NAME
from tests.servers.tgi import TGIStandIn
from tests.support import classifier

BACKENDS = ["local", "pipeline", "t5", "tgi", "sentencepiece", "llama", "chat", "sampling", "ollama", "real_tgi"]
CAPITAL = {"instructions": "Which city does the text name?", "labels": ["Paris", "London", "Tokyo"]}


@pytest.fixture(scope="module")
def local():
    return Transformers(SMALLEST, dtype="float32", device="cpu")


@pytest.fixture(scope="module")
def pipeline():
    return ChatHuggingFace(llm=HuggingFacePipeline.from_model_id(SMALLEST, "text-generation"))


@pytest.fixture(scope="module")
def t5():
    return Transformers("google/flan-t5-small", dtype="float32")


@pytest.fixture(scope="module")
def tgi():
    with TGIStandIn(RealModel(SMALLEST), max_top_n_tokens=64) as server:
        yield TGI(server.url, timeout=120)


@pytest.fixture(scope="module")
def sentencepiece():
    with TGIStandIn(RealModel(SMALLEST, add_bos=True, lose_spaces=True), grammar="masks") as server:
        yield TGI(server.url, timeout=120)


@pytest.fixture(scope="module")
def llama_url():
    with llama_server(slots=5) as url:
        yield url


@pytest.fixture(scope="module")
def llama(llama_url):
    return OpenAICompatible(llama_url)


@pytest.fixture(scope="module")
def chat(llama_url):
    return ChatOpenAI(base_url=llama_url, api_key="none", model="smol")


@pytest.fixture(scope="module")
def sampling(chat):
    return ChatModel(chat, samples=10, timeout=120)


@pytest.fixture(scope="module")
def ollama(ollama_url):
    return Ollama(NAME, ollama_url)


@pytest.fixture(scope="module")
def real_tgi():
    if "BAYESPE_TGI_URL" not in os.environ:
        pytest.skip("BAYESPE_TGI_URL names no real TGI server")
    return TGI(os.environ["BAYESPE_TGI_URL"])


@pytest.fixture(params=BACKENDS)
def model(request):
    return request.getfixturevalue(request.param)


def test_it_reads_the_input_and_agrees_with_itself(model, tmp_path):
    texts = ["I live in Paris.", "We flew to Tokyo."]
    cities = classifier(model, **CAPITAL, max_prompts=2)
    predictions = cities.batch(texts)
    assert predictions[0]["probabilities"]["Paris"] > predictions[1]["probabilities"]["Paris"]
    for prediction in predictions:
        assert sum(prediction["probabilities"].values()) == pytest.approx(1)
        assert min(prediction["probabilities"].values()) > 0
        assert 0.01 < prediction["label_mass"] <= 1
    assert asyncio.run(cities.ainvoke(texts[0])) == predictions[0]
    cities.save(tmp_path / "file")
    assert BayesPEClassifier.load(tmp_path / "file", model=cities.model).batch(texts) == predictions


def test_an_overlong_input_fails_alone(model):
    long, short = classifier(model, **CAPITAL, max_prompts=1).batch(["la " * 150_000, "Paris"], return_exceptions=True)
    assert (type(long), short["calls"] > 0) == (InputTooLongError, True)


class Mood(enum.Enum):
    HAPPY = 1
    SAD = 2


LABEL_SETS = {
    "plain": ["positive", "negative", "neutral"],
    "shared start": ["very_good", "very_bad", "neutral"],
    "prefix": ["good", "good enough", "bad"],
    "integers": [1, 2, 10],
    "booleans": [True, False],
    "enum": Mood,
    "cyrillic": ["хорошо", "плохо"],
    "chinese": ["好", "坏"],
}


def first_prompt(model, labels):
    asker = classifier(model, labels=labels, instructions="How is this review?", method="uniform", max_prompts=1)
    return asker.invoke("I loved it, a very good film.")


@pytest.mark.parametrize("labels", LABEL_SETS.values(), ids=LABEL_SETS)
@pytest.mark.parametrize("backend", ["local", "tgi", "sentencepiece", "llama", "chat", "ollama", "real_tgi"])
def test_every_label_set_gives_a_distribution_or_abstains(request, backend, labels):
    prediction = first_prompt(request.getfixturevalue(backend), labels)
    assert set(prediction["probabilities"]) == {getattr(label, "value", label) for label in labels}
    assert sum(prediction["probabilities"].values()) == pytest.approx(1)
    assert (prediction["label"] is None) == (prediction["label_mass"] < 0.01)


@pytest.mark.parametrize("name", ["plain", "shared start", "prefix", "integers", "booleans", "enum"])
@pytest.mark.parametrize("backend", ["tgi", "llama", "ollama"])
def test_servers_give_the_local_probabilities(request, local, backend, name):
    remote = first_prompt(request.getfixturevalue(backend), LABEL_SETS[name])
    assert remote["probabilities"] == pytest.approx(first_prompt(local, LABEL_SETS[name])["probabilities"], abs=0.02)


def test_llama_servers_log_probabilities_match_transformers(local, llama, tickets):
    texts = tickets[0][:3]
    np.testing.assert_allclose(classifier(llama).label_scores(texts), classifier(local).label_scores(texts), atol=0.02)


def test_a_fit_through_tgi_matches_the_local_one(local, tgi, tickets):
    texts, labels = tickets
    here, there = (
        classifier(
            model,
            instructions=["Which team gets this ticket?", "Route this ticket."],
            early_stop=False,
            members=["prompts"],
        )
        .fit(texts[:9], labels[:9])
        .predict_proba(texts[9:12])
        for model in (local, tgi)
    )
    np.testing.assert_allclose(there, here, atol=0.02)
