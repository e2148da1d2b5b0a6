"""From a server's top tokens to label probabilities."""

import random

import pytest

from langchain_bayespe import FakeModel
from langchain_bayespe.backends.reading import Reading
from tests.support import TEAMS, classifier, read_once

approx = pytest.approx


def test_spellings_add_up():
    top = {" yes": 0.3, " Yes": 0.2, "yes": 0.1, " YES": 0.05, " no": 0.2, " yesterday": 0.1}
    found, prediction = read_once(["yes", "no"], {"": top})
    assert (found, prediction["calls"]) == (approx({"yes": 0.65, "no": 0.2}), 1)


def test_a_capitalised_label_that_takes_two_tokens_still_counts():
    tree = {"": {" B": 0.6, " Sales": 0.3, " billing": 0.09, " S": 0.01}, " B": {"illing": 0.9, "usiness": 0.1}}
    assert read_once(["billing", "sales"], tree)[0] == approx({"billing": 0.63, "sales": 0.3})


def test_a_missing_label_is_bounded_by_the_last_token():
    found, _ = read_once(TEAMS, {"": {" billing": 0.6, " sales": 0.2, " The": 0.01}})
    assert found["technical"] == approx(0.15 * 0.01)


def test_missing_labels_share_no_more_than_is_unlisted():
    labels = ["alpha", "beta", "gamma", "delta", "omega", "zeta"]
    found, _ = read_once(labels, {"": {" alpha": 0.58, " beta": 0.4}})
    assert [found[label] for label in labels[2:]] == approx([0.005] * 4)


def test_a_sentinel_counts_as_missing():
    found, _ = read_once(TEAMS, {"": {" billing": 0.7, " sales": 0.2, " technical": 1e-310}})
    assert found["technical"] == approx(0.15 * 0.2)


def test_a_shared_first_token_is_followed():
    tree = {"": {" card": 0.8, " refund": 0.2}, " card": {" lost": 0.25, " stolen": 0.5, "_stolen": 0.25}}
    found, prediction = read_once(["card_lost", "card_stolen", "refund request"], tree)
    assert (list(found.values()), prediction["calls"]) == (approx([0.2, 0.6, 0.2]), 2)


def test_an_unlikely_shared_token_costs_no_request():
    found, prediction = read_once(["card lost", "card stolen", "refund"], {"": {" refund": 0.99, " card": 0.01}})
    assert (list(found.values()), prediction["calls"]) == (approx([0.005, 0.005, 0.99]), 1)


def test_tokens_that_lost_their_spaces_are_sent_back_with_them():
    tree = {
        "": {"card": 0.9, "other": 0.1},
        " card": {"was": 0.99, "is": 0.01},
        " card was": {"lost": 0.75, "stolen": 0.25},
    }
    found, _ = read_once(["card was lost", "card was stolen", "other"], tree)
    assert found["card was lost"] == approx(0.9 * 0.99 * 0.75)


def test_a_label_that_starts_another_gets_what_does_not_go_on():
    tree = {"": {" card": 0.9, " other": 0.1}, " card": {"<|im_end|>": 0.5, " lost": 0.3, ".": 0.1}}
    found, _ = read_once(["card", "card lost", "other"], tree)
    assert list(found.values()) == approx([0.63, 0.27, 0.1])


def test_integers_are_read_digit_by_digit():
    found, _ = read_once([1, 2, 10], {' "': {"1": 0.8, "2": 0.2}, ' "1': {"0": 0.25, '"': 0.75}})
    assert found == approx({1: 0.6, 2: 0.2, 10: 0.2})


def test_labels_made_of_punctuation_stay_apart():
    tree = {"": {" C": 0.9, " Go": 0.1}, " C": {"++": 0.5, "#": 0.3, "\n": 0.2}}
    found, _ = read_once(["C", "C++", "C#", "Go"], tree)
    assert list(found.values()) == approx([0.18, 0.45, 0.27, 0.1])


def test_non_latin_labels_are_read_as_words():
    found, _ = read_once(["счёт", "技术"], {' "': {"Счёт": 0.7, "技": 0.3}})
    assert list(found.values()) == approx([0.7, 0.3])


def test_a_common_word_is_no_evidence_for_a_label_that_it_starts():
    tree = {"": {" the": 0.6, " fraud": 0.3, " x": 0.01}, " the": {" customer": 0.99, " user": 0.0099}}
    found, _ = read_once(["theft", "fraud"], tree)
    assert found["theft"] < 0.011


def test_a_refusal_is_no_evidence_for_a_label_that_starts_like_it():
    tree = {"": {" I": 0.95, " sales": 0.002}, " I": {" cannot": 0.999, " need": 0.001}}
    assert read_once(["I need a refund", "sales"], tree)[1]["abstain_reason"] == "unreadable"


@pytest.mark.parametrize(("token", "written"), [(" **", " **"), ("\n", "\n"), ("<think>", "<think>\n\n</think>\n\n")])
def test_decoration_before_the_label_is_stepped_over(token, written):
    found, _ = read_once(["yes", "no"], {"": {token: 0.9, " no": 0.1}, written: {"Yes": 0.8, "No": 0.2}})
    assert found == approx({"yes": 0.72, "no": 0.28})


def test_decoration_costs_no_request_while_the_labels_are_plain_to_see():
    found, prediction = read_once(["yes", "no"], {"": {' "': 0.6, " yes": 0.3, " no": 0.1}})
    assert (found, prediction["calls"]) == (approx({"yes": 0.3, "no": 0.1}), 1)


def test_a_local_model_is_read_past_decoration_too():
    class Bold(FakeModel):
        async def read(self, prompt, labels):
            if prompt.prefill.endswith("**"):
                return await super().read(prompt, labels)
            return Reading((-20.0, -20.0), mass=0.0, said=" **", said_probability=0.9)

    prediction = classifier(Bold({"x": {"yes": 0.8, "no": 0.2}}), labels=["yes", "no"]).invoke("x")
    assert (prediction["confidence"], prediction["label_mass"]) == approx((0.8, 0.9))


@pytest.mark.parametrize("seed", range(15))
def test_probabilities_are_positive_and_fit_in_one(seed):
    rng = random.Random(seed)
    words = ["card", "cash", "lost", "fee", "top", "up"]
    labels = sorted({" ".join(rng.choices(words, k=rng.randint(1, 3))) for _ in range(12)})

    class Tree:
        def get(self, reply, _):
            rng = random.Random(f"{seed}{reply}")
            weights = {f" {word}": rng.random() ** 4 + 1e-6 for word in [*words, "The", "**", "ca"]}
            return {token: weight / sum(weights.values()) for token, weight in weights.items()}

    found, prediction = read_once(labels, Tree(), max_top_n_tokens=5)
    assert min(found.values()) > 0
    assert prediction["label_mass"] - 1e-9 <= sum(found.values()) <= 1 + 1e-6
