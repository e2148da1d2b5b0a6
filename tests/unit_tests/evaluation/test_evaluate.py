import json
import math
import subprocess
import sys

import numpy as np
import pytest

from langchain_bayespe import ConfigurationError, FakeModel, InputError, evaluate
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.stats import metrics
from tests.support import TEAMS, WordEmbeddings, classifier, rows, stated_odds

TWO = ["Which team?", "Route this ticket."]


def indices(labels):
    return [TEAMS.index(label) for label in labels]


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def unfitted():
    return classifier(instructions=TWO, cache=False)


@pytest.fixture(scope="module")
def crossed(unfitted):
    return evaluate(unfitted, *rows(300), max_error=0.1)


def test_each_prompt_is_asked_once_and_the_classifier_is_unchanged(unfitted, crossed):
    assert len(unfitted.model.prompts) == len(set(unfitted.model.prompts)) == 600
    assert unfitted.state == classifier().state


def test_cross_validation_gives_an_estimate_and_no_certificate(crossed):
    assert crossed.protocol == "cross-validation"
    assert crossed.verdict.startswith(f"Accepts {crossed.operating_point.coverage:.0%} of inputs with at most 10%")
    assert "not a certificate" in crossed.verdict
    assert not crossed.operating_point.certified


def test_fitting_removes_the_bias_that_the_baselines_keep(crossed):
    nll = {name: method.metrics["nll"].value for name, method in crossed.methods.items()}
    assert list(nll) == ["one_prompt", "temperature", "uniform", "best", "paper", "ours"]
    assert min(nll, key=nll.get) == "ours"
    assert [crossed.methods[name].calls for name in ("one_prompt", "best", "uniform")] == [1, 1, 2]


def test_the_curves_end_at_the_whole_ensemble_and_the_whole_fold(crossed):
    assert list(crossed.by_prompts["ours"].sizes) == [1, 2]
    assert crossed.by_prompts["ours"].nll[-1] == pytest.approx(crossed.methods["ours"].metrics["nll"].value)
    assert list(crossed.by_rows["ours"].sizes) == [5, 10, 20, 50, 100, 200, 240]
    assert crossed.by_rows["ours"].nll[-1] == pytest.approx(crossed.methods["ours"].metrics["nll"].value)


def test_it_shows_as_text_html_and_strict_json(crossed):
    assert max(map(len, str(crossed).splitlines())) <= 100
    assert "This classifier" in str(crossed)
    assert "<table>" in crossed._repr_html_()
    assert strict(crossed.to_json()) == crossed.to_dict()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"early_stop": False, "max_prompts": 3},
        {"class_prior": [3, 2, 2]},
        {"embeddings": WordEmbeddings()},
        {"method": "paper", "contextual_calibration": True},
    ],
)
def test_held_out_rows_get_the_answers_that_are_served(settings):
    fitted = classifier(**settings).fit(*rows(40, seed=1))
    texts, labels = rows(30)
    result = evaluate(fitted, texts, labels, folds=2)
    assert result.protocol == "held-out"
    assert "cross-validated" in result.notes[1]
    ours = result.methods["ours"]
    assert ours.metrics["nll"].value == pytest.approx(metrics.nll(fitted.predict_proba(texts), indices(labels)))
    assert ours.calls == pytest.approx(np.mean([each["calls"] for each in fitted.batch(texts)]))
    assert [prompt.weight for prompt in result.prompts] == pytest.approx(fitted.weights)
    assert ("embeddings" in result.methods) == ("embeddings" in settings)


def test_metrics_and_intervals_are_those_of_stats():
    texts = [f"{cue} {number}" for number in range(8) for cue in ("one", "two", "three")]
    labels = ["billing", "technical", "billing", "technical"] * 5 + ["billing", "billing", "technical", "sales"]
    odds = {"one": (0.7, 0.2, 0.1), "two": (0.35, 0.45, 0.2), "three": (0.55, 0.35, 0.1)}
    model = FakeModel({cue: dict(zip(TEAMS, each, strict=True)) for cue, each in odds.items()})
    plain = classifier(model, instructions=TWO, method="uniform", max_prompts=1)
    probabilities, y = plain.predict_proba(texts), indices(labels)
    for name, found in evaluate(plain, texts, labels, folds=2, seed=3).methods["ours"].metrics.items():
        metric = getattr(metrics, name)
        assert found.value == pytest.approx(metric(probabilities, y))
        assert (found.low, found.high) == pytest.approx(metrics.intervals(probabilities, y, seed=3)[name])


def test_a_certificate_is_tested_only_on_rows_that_it_was_not_fitted_on():
    fitting = rows(40, seed=1)
    triage = classifier(instructions=TWO).fit(*fitting)
    triage.certify(*rows(300, seed=2), max_error=0.1)
    before = triage.state
    texts, labels = rows(100)

    result = evaluate(triage, texts, labels, folds=2)
    assert "It is certified" in result.verdict
    assert result.max_error == 0.1
    assert result.operating_point.certified
    assert result.operating_point.coverage == np.mean([each["label"] is not None for each in triage.batch(texts)])

    broken = evaluate(triage, texts, labels[::-1], folds=2)
    assert broken.verdict.startswith("The certificate does not hold")
    assert not broken.audit.holds
    assert not broken.operating_point.certified

    seen = evaluate(triage, *fitting, folds=2)
    assert (seen.protocol, seen.audit) == ("cross-validation", None)
    assert triage.state is before


def test_copies_of_a_text_cannot_give_away_its_label():
    rng = np.random.default_rng(0)
    texts = [" ".join("".join(rng.choice(list("abcdefgh"), 6)) for _ in range(4)) for _ in range(30)]
    blind = classifier(FakeModel({}), instructions=TWO, embeddings=WordEmbeddings())
    result = evaluate(blind, texts + [text.upper() for text in texts] * 2, TEAMS * 30, folds=3)
    assert result.methods["embeddings"].metrics["accuracy"].value < 0.6
    assert any("60 rows repeat" in note for note in result.notes)
    assert result.operating_point is None
    assert "which count as 30" in result.verdict


def test_a_tiny_table_with_one_label_says_how_many_rows_it_needs():
    result = evaluate(classifier(), rows(2)[0], ["sales", "sales"], folds=2)
    assert "Label at least 48 more" in result.verdict
    assert strict(result.to_json())["methods"]["ours"]["metrics"]["roc_auc"]["value"] is None
    assert "No row has 2 of the 3 labels" in str(result)


def test_unreadable_rows_are_never_accepted():
    texts, labels = rows(100)
    model = FakeModel(lambda text: {} if text in texts[:20] else stated_odds(text))
    result = evaluate(classifier(model, instructions=TWO), texts, labels, folds=2, max_error=0.4)
    assert result.operating_point.coverage == result.methods["ours"].risk_coverage.coverage[-1] == 0.8


def test_the_breakdown_points_at_the_rows(crossed):
    texts, labels = rows(300)
    assert all((texts[each.row], labels[each.row]) == (each.text, each.label) for each in crossed.mistakes)
    confidences = [each.confidence for each in crossed.mistakes]
    assert confidences == sorted(confidences, reverse=True)
    wrong = sum(each.errors for each in crossed.labels) / 300
    assert wrong == pytest.approx(1 - crossed.methods["ours"].metrics["accuracy"].value)


class SelfAssured(FakeModel):
    async def read(self, prompt, labels):
        if labels != ("yes", "no"):
            return await super().read(prompt, labels)
        self.prompts.append(prompt.text)
        return Reading((math.log(0.4), math.log(0.1)), mass=0.5, said="yes")


def test_self_assessment_takes_one_more_call_a_row():
    model = SelfAssured({"ticket": "sales"})
    texts = [f"ticket {number}" for number in range(4)]
    result = evaluate(
        classifier(model, instructions=TWO), texts, ["sales", "billing"] * 2, folds=2, self_assessment=True
    )
    assert len(model.prompts) == 4 * 3
    assert model.prompts[-1].endswith("Answer: sales\n\nIs the above answer correct? Answer yes or no.\n\nAnswer:")
    assessed = result.methods["self_assessment"]
    assert assessed.calls == 2
    assert assessed.metrics["nll"].value == pytest.approx(-(math.log(0.8) + math.log(0.1)) / 2)


@pytest.mark.parametrize(
    ("table", "options", "error", "message"),
    [
        (rows(3), {}, InputError, "at least 5 different inputs"),
        (([], []), {}, InputError, "got 0"),
        ((["same"] * 9, TEAMS * 3), {}, InputError, "got 1"),
        ((["a", "b"], ["billing", "legal"]), {}, InputError, "Row 1"),
        (rows(9), {"folds": 1}, ConfigurationError, "at least 2"),
        (rows(9), {"seed": -1}, ConfigurationError, "seed must be a whole number"),
        (rows(9), {"max_error": 5}, ConfigurationError, "pass 0.05"),
        (rows(9), {"confidence_level": 90}, ConfigurationError, "pass 0.9"),
    ],
)
def test_bad_input_is_refused_before_any_call(table, options, error, message):
    triage = classifier()
    with pytest.raises(error, match=message):
        evaluate(triage, *table, **options)
    assert not triage.model.prompts


def test_only_the_report_and_the_estimator_need_extras():
    program = """
import sys
sys.modules["matplotlib"] = sys.modules["sklearn"] = None
from langchain_bayespe import BayesPEClassifier, FakeModel, MissingExtraError, evaluate
import langchain_bayespe
triage = BayesPEClassifier(model=FakeModel({}), labels=["a", "b"], instructions="Which?")
result = evaluate(triage, ["one", "two"], ["a", "b"], folds=2)
for needs_extra in (lambda: result.save_report("unwritten.html"), lambda: langchain_bayespe.BayesPEEstimator):
    try:
        needs_extra()
    except MissingExtraError as error:
        print(error)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "'report' extra" in printed
    assert "'sklearn' extra" in printed
