import re

import numpy as np
import pytest
from langchain_core.example_selectors import SemanticSimilarityExampleSelector
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.runnables import RunnableLambda
from langchain_core.vectorstores import InMemoryVectorStore

from langchain_bayespe import TGI, BayesPEClassifier, BayesPEError, FakeModel, LoadError, ModelError
from tests.support import QUESTION, TEAMS, WordEmbeddings, classifier, generations, logs, rows, tgi_server, uncorrected

STRATEGIES = ["random", "t-fair", "g-fair", "diverse", "similar"]


def test_paraphrases_lose_their_chatter_copies_and_broken_rewrites():
    llm = FakeListChatModel(
        responses=[
            'Sure! Here is a new wording:\n\n1. "Route this ticket to a team."\nLet me know if you need more.',
            "which team should handle this ticket",
            "Which team should not handle this ticket?",
            "Send this ticket to billing.",
            "Write a poem about autumn leaves.",
            "<think>Which team... hmm</think>**Instruction:** Decide who deals with the request.",
        ]
    )
    original = classifier().fit(*rows(10))
    reworded = original.with_paraphrases(llm, n=2)
    assert reworded.instructions == [QUESTION, "Route this ticket to a team.", "Decide who deals with the request."]
    assert (reworded.invoke("x")["calibrated"], original.invoke("x")["calibrated"]) == (False, True)


def test_questions_off_the_subject_are_no_paraphrases():
    replies = ["What is the capital of France?", "Would you like another version?", "Who ought to deal with this?"]
    assert classifier().with_paraphrases(FakeListLLM(responses=replies), n=1).instructions[1:] == replies[2:]


def test_an_answer_to_the_instruction_is_no_paraphrase():
    replies = [
        "The ticket should go to the most suitable team.",
        "Command: Name the team for this ticket.",
        'You could ask the classifier this: "Who should get the ticket?"',
    ]
    reworded = classifier().with_paraphrases(FakeListLLM(responses=replies), n=2)
    assert reworded.instructions[1:] == ["Name the team for this ticket.", "Who should get the ticket?"]


def test_a_task_may_itself_be_about_paraphrases():
    original = classifier(labels=[True, False], instructions="Is the second sentence a paraphrase of the first?")
    replies = ["Do the two sentences have the same meaning?"]
    assert original.with_paraphrases(FakeListLLM(responses=replies), n=1).instructions[1:] == replies


def test_each_paraphrase_is_asked_for_with_the_earlier_ones_in_view():
    requests = []
    replies = iter(["Route this ticket to a team.", "Who should get the ticket?"])
    classifier().with_paraphrases(RunnableLambda(lambda text: requests.append(text) or text + next(replies)), n=2)
    assert ["Route this ticket" in request for request in requests] == [False, True]


def test_the_user_is_told_of_too_few_paraphrases():
    with pytest.warns(UserWarning, match="only 1 usable"):
        classifier().with_paraphrases(FakeListLLM(responses=["Route this ticket."]), n=3)
    with pytest.raises(ModelError, match="Sorry"):
        classifier().with_paraphrases(FakeListLLM(responses=["Sorry, I can't."]))


def test_proposed_instructions_are_ranked_by_likelihood():
    def reply(prompt):
        sales = 0.9 if "Pick the best" in prompt else 0.6 if "Sort the" in prompt else 0.2
        return logs(sales=sales, billing=0.95 - sales, technical=0.05)

    llm = FakeListLLM(responses=["Sort the ticket by team.", "Name the ticket's team.", "Pick the best team."])
    with tgi_server(reply) as server:
        best = classifier(TGI(server.url)).with_proposed_instructions(llm, ["a", "b"], ["sales"] * 2, n=3, keep=2)
    assert best.instructions == ["Pick the best team.", "Sort the ticket by team."]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_examples_are_seeded_varied_and_saved(strategy, tickets, tmp_path):
    texts, labels = (column[:30] for column in tickets)
    with tgi_server() as server:
        live = {"model": TGI(server.url), "embeddings": WordEmbeddings()}
        built = [
            classifier(live["model"], method="paper").with_demonstrations(
                texts, labels, k=3, strategy=strategy, candidates=6, embeddings=live["embeddings"], seed=seed
            )
            for seed in (0, 0, 1)
        ]
        prompts = built[0].render("Where is my invoice?")
        assert prompts == built[1].render("Where is my invoice?")
        assert (prompts == built[2].render("Where is my invoice?")) == (strategy == "similar")
        shown = [tuple(sorted((text for text in texts if text in prompt), key=prompt.index)) for prompt in prompts]
        assert len(set(shown)) >= 3
        assert all(1 <= len(each) <= 3 for each in shown)
        built[0].fit(texts[:8], labels[:8]).save(tmp_path / "file")
        loaded = BayesPEClassifier.load(tmp_path / "file", **live)
        assert (loaded.render("Where is my invoice?"), loaded.invoke("x")) == (prompts, built[0].invoke("x"))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_row_is_scored_with_itself_as_an_example(strategy, tickets):
    texts, labels = (column[:6] for column in tickets)
    triage = classifier(FakeModel({})).with_demonstrations(
        texts, labels, strategy=strategy, embeddings=WordEmbeddings()
    )
    triage.model.prompts.clear()
    triage.fit(texts, labels)
    assert len(triage.model.prompts) >= 30
    assert max(prompt.count(text) for prompt in triage.model.prompts for text in texts) == 1


def leaning(prompt):
    """Each example pushes the model toward yes by the number that it holds."""
    yes = 1 / (1 + np.exp(-3 - sum(map(float, re.findall(r"push (\S+) ", prompt)))))
    return logs(yes=yes, no=1 - yes)


@pytest.mark.parametrize(
    ("strategy", "k", "expected"), [("t-fair", 2, ["-1.5", "-2"]), ("g-fair", 4, ["-0.9", "-2"]), ("g-fair", 1, ["-2"])]
)
def test_fair_strategies_follow_the_paper(strategy, k, expected):
    texts = [f"push {amount} ." for amount in (4, -2, -0.9, -1.5, 1)]
    with tgi_server(leaning) as server:
        fair = classifier(TGI(server.url), labels=["yes", "no"]).with_demonstrations(texts, ["no"] * 5, k, strategy)
    assert [re.findall(r"push (\S+) ", prompt) for prompt in fair.render("x")] == [expected] * 5


def test_diverse_examples_come_from_different_clusters_and_similar_ones_from_the_nearest():
    texts = [f"{topic} {topic} {topic} {word}" for topic in ("invoice", "crash", "quote") for word in ("a", "b", "c")]
    labels = np.repeat(TEAMS, 3)
    triage = classifier(embeddings=WordEmbeddings())
    for prompt in triage.with_demonstrations(texts, labels, k=3, strategy="diverse").render("x"):
        assert sorted(re.findall(r"Answer: (\w+)", prompt)) == sorted(TEAMS)
    for prompt in triage.with_demonstrations(texts, labels, k=3, strategy="similar").render("crash"):
        assert re.findall(r"Answer: (\w+)", prompt) == ["technical"] * 3


def test_any_example_selector_works_and_is_checked_on_loading(tmp_path):
    def selector(label):
        examples = [{"input": "my invoice", "label": label}, {"input": "a crash", "label": label}]
        return SemanticSimilarityExampleSelector.from_examples(
            examples, WordEmbeddings(), InMemoryVectorStore, k=1, input_keys=["input"]
        )

    triage = classifier().with_demonstrations(selector=selector("technical"))
    assert all("a crash" in prompt and "my invoice" not in prompt for prompt in triage.render("the crash"))
    triage.save(tmp_path / "file")
    loaded = BayesPEClassifier.load(tmp_path / "file", model=triage.model, selector=selector("technical"))
    assert loaded.render("the crash") == triage.render("the crash")
    for other in (None, selector("sales")):
        with pytest.raises(LoadError, match="selector="):
            BayesPEClassifier.load(tmp_path / "file", model=triage.model, selector=other)


def test_examples_that_do_not_fit_are_dropped_whole_with_a_warning():
    texts = ["huge " * 400, "medium " * 60, "tiny"]
    with tgi_server(max_input_tokens=200) as server:
        with pytest.warns(UserWarning, match="Dropped 1 of a prompt's 3 examples"):
            triage = uncorrected(TGI(server.url)).with_demonstrations(texts, TEAMS, k=3)
        assert not any("huge" in prompt for prompt in triage.render("x"))
        server.requests.clear()
        with pytest.warns(UserWarning, match="Dropped 1 of a prompt's 2 examples"):
            triage.invoke("long " * 80)
    answered = [each.body["inputs"] for each in generations(server) if each.status == 200]
    assert [("tiny" in each, "medium" in each, each.count("long")) for each in answered] == [(True, False, 80)] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "best"}, "one of"),
        ({"strategy": "similar"}, "embeddings="),
        ({"k": 0}, "at least 1"),
        ({"k": 9}, "9 different"),
    ],
)
def test_an_impossible_selection_is_refused(options, message):
    with pytest.raises(BayesPEError, match=message):
        classifier().with_demonstrations(*rows(5), **options)


def unfitted_answer(labels, empty, real, **settings):
    """The first label's probability, from a model that gives it these for empty and for real text."""

    def reply(prompt):
        share = real if '"real"' in prompt else empty
        return logs(**dict(zip(labels, (share, 1 - share), strict=True)))

    with tgi_server(reply) as server:
        return classifier(TGI(server.url), labels=labels, **settings).predict_proba(["real"])[0, 0]


def test_contextual_calibration_divides_by_the_content_free_distribution():
    corrected = unfitted_answer(["no", "yes"], empty=0.1, real=0.4, method="uniform", contextual_calibration=True)
    assert corrected == pytest.approx(4 / (4 + 0.6 / 0.9))


def test_an_unfitted_classifier_removes_a_leaning_but_not_a_sure_answer():
    assert unfitted_answer(["good", "bad"], empty=0.8, real=0.6) == pytest.approx(0.28, abs=0.01)
    assert unfitted_answer(["good", "bad"], empty=0.94, real=0.99) > 0.85


@pytest.mark.parametrize(
    ("labels", "empty", "settings"),
    [
        (["ham", "spam"], 0.98, {}),
        (["No", "Yes"], 0.8, {}),
        (["good", "bad"], 0.8, {"contextual_calibration": False}),
        (["good", "bad"], 0.8, {"method": "paper"}),
    ],
)
def test_where_nothing_is_corrected(labels, empty, settings):
    assert unfitted_answer(labels, empty, real=0.6, **settings) == pytest.approx(0.6)


@pytest.mark.parametrize("method", ["calibrated", "uniform"])
def test_unlabelled_inputs_are_corrected_to_the_class_prior(method):
    texts, _ = rows(200, mix=(1, 1, 8))
    triage = classifier(class_prior=[0.1, 0.1, 0.8], method=method).fit(texts)
    assert triage.predict_proba(texts).mean(axis=0) == pytest.approx([0.1, 0.1, 0.8], abs=0.002)
    assert not triage.invoke(texts[0])["calibrated"]


@pytest.mark.filterwarnings("error")
def test_examples_of_which_none_fits_are_refused():
    texts = [f"{number} " + "huge " * 400 for number in range(3)]
    with tgi_server(max_input_tokens=200) as server, pytest.raises(BayesPEError, match="None of the examples fits"):
        classifier(TGI(server.url)).with_demonstrations(texts, TEAMS, k=2, strategy="g-fair")


def test_a_fit_without_labels_keeps_the_fields_of_the_examples():
    texts, labels = rows(12)
    shown = classifier(class_prior=[1, 1, 1]).with_demonstrations([{"subject": "a", "body": t} for t in texts], labels)
    before = shown.render({"subject": "s", "body": "b"})
    shown.fit([{"id": 3, "body": text, "subject": "a"} for text in rows(12, seed=1)[0]])
    assert shown.render({"id": 3, "body": "b", "subject": "s"}) == before


def test_embeddings_that_only_pick_examples_stay_out_of_a_loaded_ensemble(tmp_path):
    original = classifier().with_demonstrations(*rows(12), strategy="similar", embeddings=WordEmbeddings())
    original.save(tmp_path / "saved.json")
    loaded = BayesPEClassifier.load(tmp_path / "saved.json", model=original.model, embeddings=WordEmbeddings())
    assert loaded.fit(*rows(30, 1)).batch(rows(5, 2)[0]) == original.fit(*rows(30, 1)).batch(rows(5, 2)[0])
