import asyncio
import copy
import enum
import json
import subprocess
import sys
from unittest.mock import ANY

import numpy as np
import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import ConfigurableField, RunnableLambda

from langchain_bayespe import (
    BayesPEError,
    ConfigurationError,
    FakeModel,
    InputError,
    InputTooLongError,
    ModelError,
    stats,
)
from tests.support import QUESTION, TEAMS, WordEmbeddings, classifier, rows, stated_odds

METHODS = ["calibrated", "paper", "uniform", "best", "mixture", "ridge"]


@pytest.fixture
def fitted():
    return classifier().fit(*rows(50))


def test_a_prediction_is_plain_data_in_falling_order():
    model = FakeModel({"twice": {"sales": 0.1, "billing": 0.6, "technical": 0.1}})
    prediction = classifier(model, method="uniform").invoke("I was charged twice")
    assert json.loads(json.dumps(prediction)) == prediction
    assert prediction == {
        "label": "billing",
        "confidence": pytest.approx(0.75),
        "probabilities": pytest.approx({"billing": 0.75, "technical": 0.125, "sales": 0.125}),
        "abstain_reason": None,
        "candidates": TEAMS,
        "disagreement": pytest.approx(0),
        "label_mass": pytest.approx(0.8),
        "calls": 5,
        "calibrated": False,
        "version": ANY,
    }


def test_one_instruction_makes_an_ensemble_and_several_make_a_prompt_each():
    prompts = classifier().render("My invoice is wrong")
    assert len(set(prompts)) == 5
    assert all(QUESTION in prompt and "My invoice is wrong" in prompt for prompt in prompts)
    first, second = classifier(instructions=["Route it.", "Who gets it?"]).render("x")
    assert ("Route it." in first, "Who gets it?" in second, "Route it." in second) == (True, True, False)


def test_descriptions_go_into_every_prompt():
    described = classifier(labels={"billing": "money {matters}", "technical": "bugs", "sales": None})
    assert all("billing: money {matters}" in prompt for prompt in described.render("x"))


@pytest.mark.parametrize("method", METHODS)
def test_every_entry_point_agrees(method):
    triage = classifier(method=method).fit(*rows(30))
    texts, _ = rows(12, seed=1)
    expected = [triage.invoke(text) for text in texts]
    assert triage.batch(texts) == asyncio.run(triage.abatch(texts)) == expected
    assert asyncio.run(triage.ainvoke(texts[0])) == next(triage.stream(texts[0])) == expected[0]
    assert triage.predict_proba(texts).tolist() == [[each["probabilities"][t] for t in TEAMS] for each in expected]
    assert sum(triage.weights) == pytest.approx(1)


def test_the_classifier_serves_what_the_arrays_give():
    texts, labels = rows(80)
    triage = classifier(early_stop=False).fit(texts[:50], labels[:50])
    scores = triage.label_scores(texts)
    combiner = stats.fit_combiner(scores[:50], [TEAMS.index(label) for label in labels[:50]])
    np.testing.assert_allclose(triage.predict_proba(texts[50:]), combiner.predict_proba(scores[50:]))


def test_fitting_removes_a_bias_that_all_prompts_share(fitted):
    texts, labels = rows(400, seed=1)
    y = [TEAMS.index(label) for label in labels]
    before, after = (stats.metrics.nll(each.predict_proba(texts), y) for each in (classifier(), fitted))
    assert after < before
    assert fitted.invoke(texts[0])["calibrated"]


def test_early_stopping_and_budgets_ask_fewer_prompts(fitted):
    texts, _ = rows(40, seed=1)
    assert np.mean([each["calls"] for each in fitted.batch(texts)]) < 3
    fitted.early_stop = False
    assert {each["calls"] for each in fitted.batch(texts)} == {5}
    fitted.max_prompts = 2
    assert {each["calls"] for each in fitted.batch(texts)} == {2}
    assert np.count_nonzero(fitted.weights) == 2


def test_embeddings_answer_where_the_model_has_no_idea(tickets):
    texts, labels = tickets
    triage = classifier(FakeModel({}), embeddings=WordEmbeddings()).fit(texts[:200], labels[:200])
    answers = [each["label"] for each in triage.batch(texts[200:])]
    assert np.mean(np.array(answers) == labels[200:]) > 0.45


def test_class_prior_moves_the_probabilities(fitted):
    texts, _ = rows(50, seed=1)
    before = fitted.predict_proba(texts)[:, 2].mean()
    fitted.class_prior = {"sales": 0.9, "billing": 0.05, "technical": 0.05}
    assert fitted.predict_proba(texts)[:, 2].mean() > before + 0.05


def test_below_min_confidence_there_is_no_label():
    prediction = classifier(FakeModel({}), min_confidence=0.6).invoke("hmm")
    assert (prediction["label"], prediction["abstain_reason"]) == (None, "low_confidence")


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (Document("hello", metadata={"secret": 1}), "hello"),
        ({"text": "hello"}, "hello"),
        (HumanMessage("hello"), "hello"),
        ([("user", "hello")], "hello"),
        ([HumanMessage("hi"), AIMessage("yes?")], "User: hi\nAssistant: yes?"),
        ([{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yes?"}], "User: hi\nAssistant: yes?"),
        ({"question": "why", "the_context": [Document("a"), Document("b")]}, "Question: why\nThe context: a\n\nb"),
    ],
)
def test_each_kind_of_input_becomes_text(given, shown):
    assert classifier().render(given) == classifier().render(shown)


def test_fields_are_read_as_they_were_fitted():
    texts, labels = rows(10)
    triage = classifier().fit([{"subject": "hi", "body": text} for text in texts], labels)
    assert triage.render({"id": 7, "body": "b", "subject": "s"}) == triage.render({"subject": "s", "body": "b"})
    with pytest.raises(InputError, match=r"lacks \['body'\]"):
        triage.invoke({"subject": "s"})


@pytest.mark.parametrize("bad", ["", " \n", None, float("nan"), 3, b"bytes", {}, {"a": "", "b": None}, []])
def test_an_unusable_input_is_refused_without_a_call(bad):
    model = FakeModel({})
    with pytest.raises(InputError):
        classifier(model).invoke(bad)
    assert not model.prompts


def test_huge_and_endlessly_nested_inputs_are_refused():
    loop = {}
    loop["self"] = loop
    with pytest.raises(InputError, match="nested"):
        classifier().invoke(loop)
    with pytest.raises(InputTooLongError):
        classifier().invoke("x" * 2_000_000)


def test_one_failure_does_not_cost_the_batch():
    triage = classifier(FakeModel({"boom": ModelError("down"), "pay": "billing"}))
    good, empty, broken, also_good = triage.batch(["pay", "", "boom", "pay up"], return_exceptions=True)
    assert (good["label"], type(empty), type(broken), also_good["label"]) == (
        "billing",
        InputError,
        ModelError,
        "billing",
    )
    assert triage.with_fallbacks([RunnableLambda(lambda _: "fallback")]).invoke("boom") == "fallback"


class Colour(enum.Enum):
    LIGHT_RED = 1
    BLUE = 2


@pytest.mark.parametrize(
    ("labels", "answer", "expected", "words"),
    [
        ([True, False], True, True, "yes, no"),
        ([0, 1, 10], 0, 0, "0, 1, 10"),
        (np.array([3, 4]), 4, 4, "3, 4"),
        (Colour, Colour.LIGHT_RED, 1, "light red, blue"),
        (["card_lost", "other"], "card_lost", "card_lost", "card lost, other"),
    ],
)
def test_labels_come_back_as_plain_values(labels, answer, expected, words):
    triage = classifier(FakeModel({"x": answer}), labels=labels)
    label = triage.fit(["x", "x y"], [answer, answer]).invoke("x")["label"]
    assert (label, type(label)) == (expected, type(expected))
    assert words in triage.render("x")[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": ["only"]}, "2 to"),
        ({"labels": "ab"}, "must be a list"),
        ({"labels": ["Card_lost", "card lost"]}, "read the same"),
        ({"labels": ["a", None]}, "non-empty string"),
        ({"instructions": []}, "instructions"),
        ({"instructions": " "}, "empty"),
        ({"method": "magic"}, "method"),
        ({"min_confidence": 80}, "min_confidence.*80"),
        ({"class_prior": {"billing": 1}}, "no entry for"),
        ({"temperature": 0}, "temperature"),
        ({"model": "gpt"}, "model must be"),
        ({"method": "paper", "embeddings": WordEmbeddings()}, "needs method"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        classifier(**settings)


def test_a_refused_assignment_changes_nothing(fitted):
    with pytest.raises(ConfigurationError):
        fitted.class_prior = {"billing": 1}
    assert fitted.class_prior is None


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        (["a", "b"], ["billing"], "2 inputs but 1 labels"),
        (["a", "b"], ["billing", "legal"], "Row 1: It has the label 'legal'"),
        (["a", ""], ["billing", "sales"], "Row 1: The input is empty"),
        ("ab", ["billing", "sales"], "Expected a list"),
        (["a"], None, "class_prior"),
    ],
)
def test_bad_rows_are_refused_before_any_call(inputs, labels, message):
    model = FakeModel({})
    with pytest.raises(BayesPEError, match=message):
        classifier(model).fit(inputs, labels)
    assert not model.prompts


def test_labels_of_rows_may_differ_in_case_and_spacing():
    texts, labels = rows(20)
    sloppy = classifier().fit(texts, [f" {label.title()}" for label in labels])
    assert sloppy.weights == classifier().fit(texts, labels).weights


def test_a_failed_fit_keeps_the_old_one(fitted):
    before = fitted.state
    fitted.model.answers = {"x": ModelError("down")}
    with pytest.raises(ModelError, match="Row 0"):
        fitted.fit(["x"], ["sales"])
    assert fitted.state is before


def test_configurable_fields_keep_the_fit(fitted):
    text = rows(1, seed=1)[0][0]
    tunable = fitted.configurable_fields(min_confidence=ConfigurableField(id="floor"))
    strict = tunable.invoke(text, {"configurable": {"floor": 1.0}})
    assert (strict["label"], strict["probabilities"]) == (None, fitted.invoke(text)["probabilities"])


@pytest.mark.parametrize(
    "change", [{"instructions": ["Another question?"]}, {"labels": TEAMS[::-1]}, {"model": FakeModel({}, name="other")}]
)
def test_a_fit_is_never_served_with_other_prompts_or_another_model(fitted, change):
    with pytest.raises(ConfigurationError, match=r"(?i)fit (it )?again"):
        fitted.model_copy(update=change).invoke("x")


def test_a_deep_copy_answers_alike(fitted):
    text = rows(1, seed=1)[0][0]
    expected = fitted.invoke(text)
    assert copy.deepcopy(fitted).invoke(text) == expected


def test_callbacks_and_events_see_each_run(fitted):
    class Ends(BaseCallbackHandler):
        def __init__(self):
            self.outputs = []

        def on_chain_end(self, outputs, **_):
            self.outputs.append(outputs)

    async def events():
        return [event async for event in fitted.astream_events("x")]

    ends = Ends()
    assert fitted.batch(["x", "y"], {"callbacks": [ends]}) == ends.outputs
    start, *_, end = asyncio.run(events())
    assert (start["event"], start["name"], end["data"]["output"]) == (
        "on_chain_start",
        "BayesPEClassifier",
        ends.outputs[0],
    )


def test_it_works_as_a_tool_and_has_schemas(fitted):
    tool = fitted.as_tool(name="triage")
    assert QUESTION in tool.description
    assert list(tool.args) == ["text"]
    pairs = classifier().fit([{"subject": "a", "body": "b"}], ["sales"])
    assert pairs.as_tool().invoke({"subject": "s", "body": "b"}) == pairs.invoke({"subject": "s", "body": "b"})
    assert tool.invoke({"text": "x"}) == tool.invoke("x") == fitted.invoke("x")
    assert {"type": "string"} in fitted.get_input_jsonschema()["anyOf"]
    assert "abstain_reason" in json.dumps(fitted.get_output_jsonschema())
    assert fitted.pick("label").invoke("x") in TEAMS


def test_nothing_heavy_is_imported_until_it_is_used():
    code = (
        "import sys; from langchain_bayespe import *;"
        "print(sorted({'torch', 'transformers', 'scipy', 'matplotlib', 'sklearn', 'langchain'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_conversation_may_have_any_roles():
    conversation = [{"role": "customer", "content": "Hello"}, {"role": "tool", "content": "42"}]
    assert "Customer: Hello\nTool: 42" in classifier().render(conversation)[0]


def test_an_unreadable_reply_favours_no_label():
    triage = classifier(FakeModel(lambda text: stated_odds(text) or {})).fit(*rows(50, mix=(1, 1, 8)))
    prediction = triage.invoke("gibberish")
    assert (prediction["confidence"], prediction["candidates"]) == (pytest.approx(1 / 3), TEAMS)
