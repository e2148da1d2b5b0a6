"""Any number of labels an input."""

import math

import numpy as np
import pytest

from langchain_bayespe import TGI, BayesPETagger, ConfigurationError, FakeModel, InputError, evaluate
from tests.support import TEAMS, TOPICS, WordEmbeddings, tagged, tgi_server

MANY = [f"topic {first}{second}" for first in "abcdefgh" for second in "uvwxyz"]


class Mentions(FakeModel):
    """Says that a label applies if the text has its name."""

    async def read(self, prompt, labels):
        if labels == ("yes", "no"):
            label = prompt.text.partition("apply? ")[2].partition("\n")[0]
            return await FakeModel(lambda text: label in text).read(prompt, labels)
        return await FakeModel(lambda text: {each: 0.3 for each in labels if each in text}).read(prompt, labels)


def test_unfitted_it_finds_two_of_48_tags_in_six_calls():
    result = BayesPETagger(model=Mentions({}), labels=MANY, instructions="About what?").invoke("topic hz, topic bv")
    assert (sorted(result["labels"]), result["calls"], len(result["probabilities"])) == (
        ["topic bv", "topic hz"],
        6,
        48,
    )


def test_a_fit_learns_from_a_model_that_knows_and_drops_one_that_does_not():
    rng = np.random.default_rng(0)
    tags = [list(rng.choice(MANY, 2, replace=False)) for _ in range(90)]
    texts = [", ".join(each) for each in tags]
    knowing = BayesPETagger(Mentions({}), MANY, "About what?", members=["prompts"]).fit(texts[:40], tags[:40])
    assert [sorted(each["labels"]) for each in knowing.batch(texts[40:])] == [*map(sorted, tags[40:])]
    clueless = BayesPETagger(FakeModel({}), TEAMS, "Which teams?", embeddings=WordEmbeddings()).fit(*tagged(120))
    results = clueless.batch(
        [
            f"{TOPICS['billing'][0]} {TOPICS['billing'][1]} {TOPICS['sales'][0]} {TOPICS['sales'][1]} please",
            "thanks again",
        ]
    )
    assert [(sorted(each["labels"]), each["calls"]) for each in results] == [(["billing", "sales"], 0), ([], 0)]


def test_it_works_through_a_server():
    with tgi_server(lambda _: [(" yes", math.log(0.5)), (" no", math.log(0.3)), (" billing", math.log(0.1))]) as server:
        tagger = BayesPETagger(TGI(server.url), TEAMS, "Which teams?").fit(*tagged(60))
        assert tagger.invoke(" ".join(TOPICS["technical"]))["labels"][0] == "technical"


@pytest.mark.parametrize(
    ("errors", "max_error", "is_right"), [("exact", 0.15, set.__eq__), ("missed", 0.12, set.issubset)]
)
def test_each_kind_of_certificate_holds_on_new_rows(errors, max_error, is_right):
    tagger = BayesPETagger(None, TEAMS).fit(*tagged(150))
    certificate = tagger.certify(*tagged(400, 1), max_error=max_error, errors=errors)
    texts, tags = tagged(600, 2)
    right = [
        is_right(set(own), set(each["labels"]))
        for each, own in zip(tagger.batch(texts), tags, strict=True)
        if each["labels"] is not None
    ]
    assert (len(right) > 400, np.mean(right) > 1 - max_error) == (True, True)
    assert ("missing a label" in str(certificate)) == (errors == "missed")
    assert tagger.invoke("zzxq vvkj 今天")["abstain_reason"] == "unfamiliar"


def test_it_is_cross_validated():
    result = evaluate(BayesPETagger(None, TEAMS), *tagged(200), max_error=0.2)
    assert (result.protocol, result.summary["micro_f1"] > 0.9, "Micro F1" in str(result)) == (
        "cross-validation",
        True,
        True,
    )


@pytest.mark.parametrize(
    ("labels", "message"), [("billing", "Give a list"), (["tax"], "Row 1.*'tax'"), (None, "Give a list")]
)
def test_bad_labels_are_refused_before_any_call(labels, message):
    model = FakeModel({})
    with pytest.raises(InputError, match=message):
        BayesPETagger(model, TEAMS, "Which?").fit(["a", "b"], [[], labels])
    assert model.prompts == []


def test_without_a_model_it_must_be_fitted_first():
    with pytest.raises(ConfigurationError, match="Fit it"):
        BayesPETagger(None, TEAMS).invoke("hello")
