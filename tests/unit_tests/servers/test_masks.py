"""Labels that a low cap on top tokens hides."""

import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_bayespe import TGI, BayesPEClassifier, LoadError
from langchain_bayespe.backends.remote.masks import mask_for
from langchain_bayespe.stats import fit_combiner
from langchain_bayespe.stats.censoring import Censoring
from tests.support import TEAMS, classifier, generations, logs, read_once, rows, stated_odds, tgi_server

PROSE = {"The": 0.3, "This": 0.2, "It": 0.1, "That": 0.08}
TRUE = {"billing": 0.15, "technical": 0.04, "sales": 0.01}
HIDDEN = logs(**PROSE, **TRUE, cat=0.02)


def masked_requests(server):
    return [each for each in generations(server) if "grammar" in each.body["parameters"]]


def test_one_masked_request_recovers_hidden_labels_and_their_true_mass():
    with tgi_server(lambda _: HIDDEN, grammar="masks") as server:
        triage = classifier(TGI(server.url), method="uniform", max_prompts=1)
        prediction = triage.invoke("x")
    assert prediction["probabilities"] == pytest.approx({team: share / 0.2 for team, share in TRUE.items()})
    assert (prediction["label_mass"], prediction["calls"]) == (pytest.approx(0.2), 2)


@pytest.mark.parametrize(
    "top", [logs(**TRUE, The=0.7, cat=0.1), logs(billing=0.999, **dict.fromkeys(PROSE, 1e-4), cat=1e-5)]
)
def test_no_mask_is_spent_where_hidden_labels_cannot_matter(top):
    with tgi_server(lambda _: top, grammar="masks") as server:
        classifier(TGI(server.url)).invoke("x")
    assert not masked_requests(server)


def test_a_mask_makes_no_refusal_readable():
    refusal = logs(**{word: 1.4 * share for word, share in PROSE.items()}, cat=0.04, billing=0.002, sales=0.001)
    with tgi_server(lambda _: refusal, grammar="masks") as server:
        assert classifier(TGI(server.url)).invoke("x")["abstain_reason"] == "unreadable"


@pytest.mark.parametrize("grammar", ["refused", "unlisted"])
def test_a_server_that_cannot_mask_is_not_asked_to(grammar):
    with tgi_server(lambda _: HIDDEN, grammar=grammar) as server:
        assert classifier(TGI(server.url)).invoke("x")["calls"] == 5
    assert not masked_requests(server)


def test_a_server_that_fails_on_every_mask_is_used_without():
    with tgi_server(lambda _: HIDDEN, faults=lambda body: 424 if "grammar" in body["parameters"] else None) as server:
        assert classifier(TGI(server.url)).invoke("x")["calls"] == 5


def test_labels_that_one_masked_list_cannot_hold_are_shared_out_among_the_prompts():
    labels = [f"topic{letter}" for letter in "abcdefghijkl"]
    with tgi_server(lambda _: logs(**PROSE, cat=0.1, **dict.fromkeys(labels, 0.01)), grammar="masks") as server:
        classifier(TGI(server.url), labels=labels).batch(["a", "b"])
    masks = {each.body["parameters"]["grammar"]["value"] for each in masked_requests(server)}
    assert sorted(word for mask in masks for word in re.findall(r"\w+", mask)) == labels
    assert len(masks) == 3


def test_all_prompts_and_inputs_share_one_regex():
    with tgi_server(lambda _: HIDDEN, grammar="masks") as server:
        classifier(TGI(server.url)).batch(["a", "b"])
    assert len({each.body["parameters"]["grammar"]["value"] for each in masked_requests(server)}) == 1


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters() | st.sampled_from("()[]{}|\\+*?.^$-&~# "), max_size=8), min_size=1, max_size=6))
def test_any_labels_give_a_valid_regex_that_allows_just_their_first_words(labels):
    from tokenizers import Regex  # A second dialect, beside Python's.

    if mask := mask_for(tuple(labels), " ", 5):
        Regex(mask.regex)
        assert mask.regex.isascii()
        assert all(re.fullmatch(mask.regex, " " + labels[place].split()[0]) for place in mask.covered)
        assert not any(re.fullmatch(mask.regex, other) for other in ("", " ", " \N{SECTION SIGN}"))


def test_a_saved_classifier_keeps_its_way_of_reading(tmp_path):
    with tgi_server(lambda _: HIDDEN) as server:
        unmasked = classifier(TGI(server.url)).fit(*rows(10))
        unmasked.save(tmp_path / "unmasked")
        expected = unmasked.invoke("x")
        server.grammar = "masks"
        assert BayesPEClassifier.load(tmp_path / "unmasked", model=TGI(server.url)).invoke("x") == expected
        classifier(TGI(server.url)).fit(*rows(10)).save(tmp_path / "masked")
        server.grammar = "unlisted"
        with pytest.raises(LoadError, match="mask"):
            BayesPEClassifier.load(tmp_path / "masked", model=TGI(server.url)).invoke("x")


def test_a_fragment_that_another_label_explains_leaves_its_label_bounded():
    tree = {"": {" food": 0.6, " sports": 0.3, " f": 0.01, " The": 0.005}}
    found, _ = read_once(["food", "fashion", "sports"], tree)
    assert 1e-5 < found["fashion"] < 0.01


def test_tokens_in_a_tokenizers_own_notation_are_read():
    for space in ("\u0120", "\u2581"):
        found, _ = read_once(TEAMS, {"": {f"{space}billing": 0.6, f"{space}sales": 0.3, f"{space}technical": 0.1}})
        assert list(found.values()) == pytest.approx([0.6, 0.1, 0.3])


def test_a_label_that_starts_a_longer_one_and_ends_the_line_keeps_its_probability():
    tree = {"": {" good": 0.9, " bad": 0.1}, " good": {" enough": 0.95, "\n": 0.05}}
    found, _ = read_once(["good", "good enough", "bad"], tree)
    assert found["good"] == pytest.approx(0.045, rel=0.01)


def test_a_label_in_angle_brackets_is_listed_as_it_is():
    assert "<none>" in classifier(labels=["<none>", "some"]).render("x")[0]


def test_ties_beyond_the_cap_are_read():
    tied = logs(The=0.3, This=0.2, It=0.1, billing=0.1, sales=0.1, technical=0.1)
    with tgi_server(lambda _: tied, bfloat16=True) as server:
        scores = classifier(TGI(server.url)).label_scores(["x"])
    assert scores == pytest.approx(np.full((1, 5, 3), math.log(0.1)), abs=0.02)


def test_hidden_scores_are_estimated_better_than_by_a_fixed_share_of_their_bound():
    rng = np.random.default_rng(0)
    true = rng.normal([[-2, -4, -6]], 1.5, (400, 1, 3))
    cap = rng.normal(-3.5, 0.3, (400, 1, 1))
    bounds = np.where(true < cap, cap, np.nan)
    guessed = np.where(true < cap, cap - 1, true)
    censoring = Censoring.fit(guessed, bounds)
    filled = censoring.fill(guessed, bounds)
    assert (filled[true >= cap] == true[true >= cap]).all()
    assert (filled <= cap)[true < cap].all()
    assert np.square(filled - true).mean() < 0.85 * np.square(guessed - true).mean()


def test_a_fit_fills_in_hidden_scores_alike_when_served_replayed_and_loaded(tmp_path):
    def reply(prompt):
        odds = stated_odds(prompt) or dict.fromkeys(TEAMS, 0.3)
        return logs(**{team: 0.5 * share + 1e-9 for team, share in odds.items()}, The=0.2, It=0.1, A=0.1, cat=0.05)

    texts, labels = rows(80)
    with tgi_server(reply) as server:
        triage = classifier(TGI(server.url), early_stop=False).fit(texts[:50], labels[:50])
        served, raw = triage.predict_proba(texts[50:]), triage.label_scores(texts)
        unfilled = fit_combiner(raw[:50], [TEAMS.index(each) for each in labels[:50]]).predict_proba(raw[50:])
        triage.save(tmp_path / "file")
        loaded = BayesPEClassifier.load(tmp_path / "file", model=triage.model)
        certificate = loaded.certify(texts[50:], labels[50:], max_error=0.9)
        assert (loaded.predict_proba(texts[50:]) == served).all()
    assert served != pytest.approx(unfilled, abs=1e-3)
    assert certificate.threshold <= served.max(axis=1).min() + 1e-9
