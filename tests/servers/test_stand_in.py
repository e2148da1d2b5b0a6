"""The stand-in sets the traps that a real TGI does."""

import math
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.servers.models import ScriptedModel
from tests.servers.spec import assert_matches_spec
from tests.servers.tgi import TGIStandIn

MODEL = ScriptedModel(lambda _: [(" no", math.log(0.2)), (" yes", math.log(0.6))], bos="<s>")
CHAT = {"messages": [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": "Answer: "}]}


@pytest.fixture
def server():
    with TGIStandIn(MODEL, max_input_tokens=8) as server:
        yield server


@pytest.fixture
def client(server):
    with httpx2.Client(base_url=server.url, trust_env=False) as client:
        yield client


def request(inputs="Well?", **parameters):
    defaults = {"details": True, "max_new_tokens": 1, "top_n_tokens": 5}
    return {"inputs": inputs, "parameters": defaults | parameters}


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, {" yes": 0.6, " no": 0.2}),
        ({"temperature": 0.5}, {" yes": 0.9, " no": 0.1}),
        ({"top_p": 0.5}, {" yes": 1.0}),
        ({"typical_p": 0.5}, {" yes": 1.0}),
        ({"inputs": "Say no", "repetition_penalty": 2}, {" yes": 0.6 / 0.64, " no": 0.04 / 0.64}),
    ],
)
def test_top_tokens_follow_sampling_parameters(client, parameters, expected):
    (top,) = client.post("/generate", json=request(**parameters)).json()["details"]["top_tokens"]
    assert [token["text"] for token in top] == list(expected)
    assert [math.exp(token["logprob"]) for token in top] == pytest.approx(list(expected.values()))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"top_n_tokens": 20}, "`top_n_tokens` must be >= 0 and <= 5. Given: 20"),
        ({"temperature": 0}, "`temperature` must be strictly positive"),
        ({"inputs": " word" * 8}, "must be <= 9. Given: 9 `inputs` tokens"),
    ],
)
def test_invalid_requests_are_refused(client, parameters, message):
    response = client.post("/generate", json=request(**parameters))
    assert (response.status_code, response.json()["error_type"]) == (422, "validation")
    assert message in response.json()["error"]


def test_templated_text_is_continued_and_gains_a_second_bos(client):
    chat = client.post("/chat_tokenize", json=CHAT).json()
    assert chat["templated_text"].endswith("assistant\nAnswer:")
    ids = [token["id"] for token in chat["tokenize_response"]]
    again = client.post("/tokenize", json={"inputs": chat["templated_text"]}).json()
    assert [token["id"] for token in again] == [ids[0], *ids]


def test_missing_template(server, client):
    server.model = ScriptedModel(MODEL.reply, template=None)
    response = client.post("/chat_tokenize", json=CHAT)
    assert (response.status_code, response.json()["error_type"]) == (422, "template_error")


def test_requests_beyond_capacity_are_refused(server, client):
    server.max_concurrent_requests, server.latency = 1, 0.5
    with ThreadPoolExecutor() as pool:
        statuses = pool.map(lambda _: client.post("/", json=request()).status_code, range(2))
    assert (sorted(statuses), server.peak_in_flight) == ([200, 429], 2)


@pytest.mark.parametrize(
    ("fault", "error"),
    [("reset", (httpx2.RemoteProtocolError, httpx2.ReadError)), ("stall", httpx2.ReadTimeout)],
)
def test_faults_that_leave_no_reply(server, client, fault, error):
    server.faults = lambda _: fault
    with pytest.raises(error):
        client.post("/", json=request(), timeout=0.5)


def test_traffic_matches_the_openapi_document(server, client):
    client.get("/info")
    client.get("/health")
    client.post("/chat_tokenize", json=CHAT)
    for path in ("/", "/generate", "/tokenize"):
        client.post(path, json=request(seed=None))
    client.post("/", json=request(top_n_tokens=20))
    server.model = ScriptedModel(lambda _: [(" yes", None)])
    client.post("/", json=request())
    assert [exchange.status for exchange in server.requests] == [200] * 6 + [422, 200]
    assert_matches_spec(server.requests)
