"""The client reads what real servers really sent."""

import json
import math
import re

import numpy as np
import pytest

from langchain_bayespe import TGI, InputTooLongError, ModelError, OpenAICompatible
from tests.servers.openai import OpenAIStandIn
from tests.servers.replies import recorded
from tests.support import classifier, tgi_server


def scores(model, prompt):
    """Each label's score for the labels and the text of a recorded prompt."""
    labels = re.search(r"Choose from: (.*)\.", prompt)[1].split(", ")
    asker = classifier(model, labels=labels, method="uniform", max_prompts=1)
    return dict(zip(labels, asker.label_scores([re.search(r'Text: "(.*)"', prompt)[1]])[0, 0], strict=True))


def from_tgi(name, masked=None):
    exchange = recorded(name)

    def replay(body):
        if "Harbour" in body["inputs"] and body["inputs"].endswith("Answer:"):
            return 200, recorded(masked if "grammar" in body["parameters"] else name)["reply"]
        return None

    def other_prompts(_):
        return [(" cat", math.log(0.5)), (".", math.log(0.4))]

    # Under this cap, each prompt's mask allows all labels, as the recorded one does.
    with tgi_server(
        other_prompts, max_top_n_tokens=20, faults=replay, grammar="masks" if masked else "refused"
    ) as server:
        return scores(TGI(server.url), exchange["request"]["inputs"])


def from_chat(name, **options):
    exchange = recorded(name)
    with OpenAIStandIn({}.get, faults=lambda _: (200, exchange["reply"]), **options) as server:
        return scores(OpenAICompatible(f"{server.url}/v1"), exchange["request"]["messages"][0]["content"])


def test_a_label_seen_only_by_a_fragment_is_bounded_like_an_unlisted_one():
    assert min(from_tgi("tgi_top_20").values()) > -12
    assert from_chat("ollama_v1_16_labels")["fashion"] > -12


def test_a_mask_recovers_a_label_at_its_true_probability():
    assert from_tgi("tgi_top_5", "tgi_top_5_masked")["means of transportation"] == pytest.approx(-4.1875, abs=0.05)


def test_a_word_of_the_input_is_not_taken_for_a_label():
    found = from_chat("ollama_v1_fragment_police")
    assert math.exp(found["politics"] - np.logaddexp.reduce(list(found.values()))) < 0.1


@pytest.mark.parametrize(("name", "positive"), [("litellm_vllm_two", -1.07), ("vllm_two", -0.7)])
def test_two_labels(name, positive):
    assert from_chat(name)["positive"] == pytest.approx(positive, abs=0.06)


@pytest.mark.parametrize(
    ("name", "error", "remedy"),
    [
        ("vllm_overlong", InputTooLongError, "shorten"),
        ("ollama_overlong_api", InputTooLongError, "shorten"),
        ("litellm_ollama", ModelError, "samples=10"),
    ],
)
def test_refusals_name_their_remedy(name, error, remedy):
    said = json.dumps(recorded(name)["reply"])
    with OpenAIStandIn({}.get, faults=lambda _: (400, said)) as server, pytest.raises(error, match=remedy):
        classifier(OpenAICompatible(f"{server.url}/v1")).invoke("x")


def test_the_stand_ins_chat_replies_hold_nothing_that_vllms_lack():
    def paths(value):
        if isinstance(value, dict):
            return {(key, *rest) for key, each in value.items() for rest in {(), *paths(each)}}
        return paths(value[0]) if isinstance(value, list) and value else set()

    with OpenAIStandIn({"": {" billing": 0.6, " sales": 0.4}}.get, owned_by="vllm") as server:
        classifier(OpenAICompatible(f"{server.url}/v1")).invoke("x")
    replies = {each.path: each.reply for each in server.requests}
    assert paths(replies["/v1/chat/completions"]) <= paths(recorded("vllm_two")["reply"])
    assert paths(replies["/v1/models"]) <= paths(recorded("vllm_models")["reply"])
