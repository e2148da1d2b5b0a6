"""Members beside the prompts, learning from unlabelled inputs, and knowing what it doesn't know."""

import math
import random

import numpy as np
import pytest

from langchain_bayespe import (
    TGI,
    BayesPEClassifier,
    CertificationError,
    ConfigurationError,
    FakeModel,
    InputError,
    InputTooLongError,
    stats,
)
from tests.support import TEAMS, TOPICS, WordEmbeddings, classifier, rows, stated_odds, tgi_server, topical

OFF_TOPIC = ["Quelle heure est-il à Québec?", "zzxq vvkj qqpw", "今天天气很好"]


def clueless(**settings):
    return classifier(FakeModel({}), **settings)


def knowing(text):
    """A model that is mostly right about `topical` texts."""
    counts = np.array([sum(word in text.split() for word in TOPICS[team]) for team in TEAMS])
    return dict(zip(TEAMS, np.exp(2 * counts) / np.exp(2 * counts).sum(), strict=True))


def accuracy(fitted, texts, labels):
    return np.mean(np.array(TEAMS)[fitted.predict_proba(texts).argmax(axis=1)] == labels)


def test_words_learn_what_the_prompts_miss_unless_they_are_left_out():
    with_words, without = (clueless(members=each).fit(*topical(60)) for each in (None, ["prompts"]))
    assert accuracy(with_words, *topical(200, 1)) > 0.8 > 0.5 > accuracy(without, *topical(200, 1))


def test_a_servers_other_top_tokens_are_learnt_from():
    texts, labels = rows(120)
    echo = dict(zip(TEAMS, [" money", " bug", " plan"], strict=True))

    def reply(prompt):
        truth = next((label for text, label in zip(texts, labels, strict=True) if text in prompt), "billing")
        return [(echo[truth], math.log(0.5)), *((f" {team}", math.log(0.1)) for team in TEAMS)]

    with tgi_server(reply) as server:
        fitted = classifier(TGI(server.url), members=["prompts", "top_tokens"]).fit(texts[:50], labels[:50])
        assert accuracy(fitted, texts[50:], labels[50:]) == 1


@pytest.mark.parametrize("count", [5, 20, 50])
def test_members_that_know_nothing_cost_little(count):
    texts, labels = rows(300, seed=99)
    y = [TEAMS.index(label) for label in labels]

    def loss(seed, **settings):
        return stats.metrics.nll(classifier(**settings).fit(*rows(count, seed)).predict_proba(texts), y)

    assert np.mean([loss(seed) / loss(seed, members=["prompts"]) for seed in range(5)]) < 1.05


def test_a_label_with_no_rows_is_still_answered():
    seen = [row for row in zip(*topical(90), strict=True) if row[1] != "sales"]
    fitted = classifier(FakeModel(knowing)).fit(*zip(*seen, strict=True))
    assert fitted.invoke(" ".join(TOPICS["sales"][:4]))["label"] == "sales"


def test_no_model_is_needed_and_the_file_holds_no_word(tmp_path):
    fitted = BayesPEClassifier(model=None, labels=TEAMS).fit(*topical(300), max_error=0.15)
    fitted.save(path := tmp_path / "saved.json")
    texts, labels = topical(100, 1)
    results = BayesPEClassifier.load(path, model=None).batch(texts)
    assert results == fitted.batch(texts)
    assert np.mean([each["label"] == label for each, label in zip(results, labels, strict=True)]) > 0.7
    assert {each["calls"] for each in results} == {0}
    assert not [word for word in TOPICS["billing"] if f" {word} " in path.read_text()]
    assert path.stat().st_size < 300_000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members": ["vibes"]}, "members= takes"),
        ({"members": ["hidden_states"]}, "needs a Transformers model"),
        ({"members": ["embeddings"]}, "needs embeddings"),
        ({"members": ["words"], "method": "paper"}, "calibrated"),
        ({"abstain_on": TEAMS}, "every label"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        classifier(**settings)


def test_without_a_model_it_must_be_fitted_first():
    with pytest.raises(ConfigurationError, match="Fit it"):
        BayesPEClassifier(model=None, labels=TEAMS).invoke("hello")


def test_unlabelled_inputs_spare_the_model():
    alone, taught = (
        classifier(FakeModel(knowing)).fit(*topical(30), unlabelled=more) for more in (None, ["", *topical(400, 2)[0]])
    )
    texts, labels = topical(300, 1)
    assert np.mean([each["calls"] for each in taught.batch(texts)]) < 0.5
    assert min(each["calls"] for each in alone.batch(texts)) >= 1
    assert accuracy(taught, texts, labels) > accuracy(alone, texts, labels) - 0.03


def test_rows_that_were_taught_on_never_certify():
    taught = classifier(FakeModel(knowing)).fit(*topical(30), unlabelled=topical(200, 2)[0])
    with pytest.raises(CertificationError, match="with or without labels"):
        taught.certify(*topical(200, 2), max_error=0.3)
    texts, labels = topical(300)
    split = classifier(FakeModel(knowing)).fit(texts, labels, unlabelled=texts + topical(50, 2)[0], max_error=0.3)
    assert split.ledger.unlabelled
    assert not split.ledger.unlabelled & split.ledger.tried
    with pytest.raises(InputError, match="labelled rows too"):
        classifier().fit(texts[:1], labels[:1], unlabelled=texts)


def test_more_rows_are_fitted_on_where_members_gain_from_them():
    texts, labels = topical(400, noise=0.35)
    learning = clueless().fit(texts, labels, max_error=0.1)
    plain = classifier(members=["prompts"]).fit(*rows(400), max_error=0.15)
    assert (learning.certificate.rows < 300, plain.certificate.rows) == (True, 300)
    assert not learning.ledger.fitted & learning.ledger.tried


def test_a_fit_that_earns_no_certificate_is_kept_unless_it_would_end_one():
    fresh = classifier()
    with pytest.raises(CertificationError):
        fresh.fit(rows(400)[0], rows(400, 1)[1], max_error=0.05)
    assert (fresh.invoke("hello")["calibrated"], fresh.certificate) == (True, None)
    certified = classifier().fit(*rows(400), max_error=0.1)
    before = certified.certificate
    with pytest.raises(CertificationError) as failure:
        certified.fit(rows(400, 2)[0], rows(400, 3)[1], max_error=0.05)
    assert certified.certificate == before
    assert failure.value.fitted.state.fit != certified.state.fit


@pytest.mark.parametrize("embeddings", [None, WordEmbeddings()])
def test_unfamiliar_inputs_abstain_however_sure_the_model_is(embeddings):
    sure = FakeModel(lambda text: "billing" if text in OFF_TOPIC else knowing(text))
    certified = classifier(sure, embeddings=embeddings).fit(*topical(300), max_error=0.2)
    assert {each["abstain_reason"] for each in certified.batch(OFF_TOPIC)} == {"unfamiliar"}
    usual = [each["abstain_reason"] for each in certified.batch(topical(300, 1)[0])]
    assert usual.count("unfamiliar") < 15


def test_nothing_is_accepted_below_the_confidences_that_were_certified():
    texts, labels = topical(200, noise=0)
    known = dict(zip(texts, labels, strict=True))
    certified = classifier(FakeModel(known.get), members=["prompts"]).fit(texts, labels, max_error=0.1)
    assert (certified.certificate.coverage, certified.invoke("anything else")["label"]) == (1, None)


class ReadsTheStart(WordEmbeddings):
    def embed_query(self, text):
        return super().embed_query(text[:1000])


def test_a_long_thread_is_judged_by_all_of_it():
    fitted = BayesPEClassifier(model=None, labels=TEAMS, embeddings=ReadsTheStart(), members=["embeddings"])
    start, rest = (
        " ".join(random.Random(0).choices(TOPICS[team], k=k)) for team, k in ((TEAMS[0], 280), (TEAMS[1], 4900))
    )
    assert [each["label"] for each in fitted.fit(*topical(90)).batch([start, f"{start} {rest}"])] == TEAMS[:2]


def test_a_doubtful_thread_that_the_model_cannot_read_abstains():
    model = FakeModel(lambda text: InputTooLongError("long") if len(text) > 500 else knowing(text))
    fitted = classifier(model, embeddings=WordEmbeddings(), min_confidence=0.5).fit(*topical(40, noise=0.6))
    assert fitted.invoke("lorem ipsum dolor " * 100)["abstain_reason"] == "unfamiliar"


def test_the_shortlists_of_abstentions_hold_the_truth():
    certified = classifier().fit(*rows(700), max_error=0.03)
    texts, labels = rows(1500, seed=1)
    doubted = [(each, label) for each, label in zip(certified.batch(texts), labels, strict=True) if not each["label"]]
    assert min(len(each["candidates"]) for each, _ in doubted) >= 2
    assert np.mean([label in each["candidates"] for each, label in doubted]) > 0.9


def test_a_label_can_always_go_to_the_fallback(tmp_path):
    certified = classifier(abstain_on=["sales"]).fit(*rows(400), max_error=0.1)
    certified.save(tmp_path / "saved.json")
    loaded = BayesPEClassifier.load(tmp_path / "saved.json", model=FakeModel(stated_odds))
    chain = loaded.route(
        {"billing": lambda _: "billing", "technical": lambda _: "technical"}, on_abstain=lambda _: "human"
    )
    sales = "ticket 0 odds [0.0001, 0.0001, 0.9998]"
    assert (loaded.invoke(sales)["abstain_reason"], chain.invoke(sales)) == ("abstain_on", "human")
    assert certified.certificate.coverage < 0.75


@pytest.mark.parametrize("method", ["calibrated", "paper"])
def test_an_explanations_parts_add_up_to_the_log_odds(method):
    fitted = classifier(FakeModel(knowing), method=method).fit(*topical(60))
    text = topical(1, 1)[0][0]
    explanation, shares = fitted.explain(text), fitted.invoke(text)["probabilities"]
    first, second, _ = shares.values()
    assert sum(part.support for part in explanation.parts) == pytest.approx(math.log(first / second))
    assert (explanation.likeliest, "prompt" in str(explanation)) == (next(iter(shares)), True)


def test_an_explanation_credits_the_member_that_knew():
    assert clueless().fit(*topical(60)).explain(" ".join(TOPICS["sales"])).parts[0].member == "words"
