"""With the same model behind it, the stand-in gives the replies that a real TGI 3.3.5 gave."""

from urllib.parse import urlsplit

import httpx2
import pytest

from tests.servers.models import RealModel
from tests.servers.replies import recorded
from tests.servers.tgi import TGIStandIn

# The real server computed in bfloat16, where a log-probability near -5 moves in steps of 0.03 and logits of 0.125.
NOISE = 0.25


@pytest.fixture(scope="module")
def server():
    name = recorded("tgi_info")["reply"]["model_id"]
    settings = {"model_id": name, "model_sha": None, "pipeline_tag": None, "max_input_tokens": 4095}
    with TGIStandIn(RealModel(name), max_top_n_tokens=20, grammar="masks", bfloat16=True, **settings) as running:
        yield running


def replay(server, name):
    """The stand-in's reply and the real one."""
    real = recorded(name)
    url, body = server.url + urlsplit(real["url"]).path, real["request"]
    response = httpx2.request("GET" if body is None else "POST", url, json=body, trust_env=False, timeout=120)
    assert response.status_code == real["status"]
    return response.json(), real["reply"]


def top(reply):
    return {token["text"]: token["logprob"] for token in reply["details"]["top_tokens"][0]}


@pytest.mark.parametrize("name", ["bad_regex", "chat_tokenize", "over_the_cap", "overlong", "tokenize"])
def test_equal_replies(server, name):
    ours, real = replay(server, f"tgi_{name}")
    assert ours == real


def test_info(server):
    ours, real = replay(server, "tgi_info")
    assert ours | {"sha": real["sha"]} == real


def test_refusals(server, monkeypatch):
    monkeypatch.setattr(server, "max_concurrent_requests", 0)
    monkeypatch.setattr(server.model.tokenizer, "chat_template", None)
    for name in ("tgi_overloaded", "tgi_no_template"):
        ours, real = replay(server, name)
        assert ours == real


@pytest.mark.parametrize("name", ["top_5", "top_20", "top_5_masked"])
def test_top_tokens(server, name):
    ours, real = replay(server, f"tgi_{name}")
    assert ours["details"].keys() == real["details"].keys()
    clear_of_the_cap = {text: value for text, value in top(real).items() if value > min(top(real).values()) + NOISE}
    assert {text: top(ours)[text] for text in clear_of_the_cap} == pytest.approx(clear_of_the_cap, abs=NOISE)


def test_prompt_logprobs(server):
    ours, real = (reply["details"]["prefill"] for reply in replay(server, "tgi_prompt_logprobs"))
    # Rounding moves the second token most, since the first one's states are hundreds of times as large.
    assert ours == [pytest.approx(token, abs=3 * NOISE if at == 1 else NOISE) for at, token in enumerate(real)]


def test_a_mask_that_leaves_the_top_tokens_raw(server, monkeypatch):
    """The recording is of another model, so what must agree is that only the generated token obeys the mask."""
    monkeypatch.setattr(server, "grammar", "unlisted")
    for reply in replay(server, "tgi_mask_ignored"):
        allowed = [any(word.startswith(text.strip()) for word in ("cat", "dog")) for text in top(reply)]
        assert not all(allowed)
        assert any(word.startswith(reply["generated_text"].strip()) for word in ("cat", "dog"))
