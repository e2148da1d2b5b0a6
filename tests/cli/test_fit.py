import errno
import json
from pathlib import Path
from typing import get_args

import pytest

from langchain_bayespe import TGI, BayesPEClassifier
from langchain_bayespe.cli import arguments, building
from langchain_bayespe.ensemble.selection import Strategy
from langchain_bayespe.stats import Method
from tests.servers.openai import OpenAIStandIn
from tests.support import QUESTION, TEAMS, WordEmbeddings, generations, rows, topical

REWORDED = "Pick the team that suits the ticket."


def load(server, **live):
    return BayesPEClassifier.load("triage.json", model=TGI(server.url), **live)


def test_the_choices_are_the_librarys():
    assert set(arguments.METHODS) == set(get_args(Method))
    assert set(arguments.STRATEGIES) == set(get_args(Strategy))


def test_it_saves_what_the_library_would_fit(fit, labelled, server):
    data = labelled(20)
    assert fit(data).status == 0
    texts, labels = rows(20)
    direct = BayesPEClassifier(model=TGI(server.url), labels=sorted(TEAMS), instructions=QUESTION).fit(texts, labels)
    assert load(server).invoke(texts[0]) == direct.invoke(texts[0])
    assert {path.name for path in Path().iterdir()} == {data.name, "triage.json"}


def test_options_reach_the_classifier(fit, labelled, server):
    run = fit(
        labelled(12),
        *("--instruction", "Route this.", "--describe", "Billing=money, = and all", "--method", "paper"),
        *("--min-confidence", "80%", "--max-prompts", "1", "--class-prior", "billing=50%,sales=0.25,technical=.25"),
        *("--examples", "2", "--strategy", "t-fair"),
    )
    assert run.status == 0, run.err
    loaded = load(server)
    assert loaded.instructions == [QUESTION, "Route this."]
    assert loaded.labels["billing"] == "money, = and all"
    assert (loaded.method, loaded.min_confidence, loaded.max_prompts) == ("paper", 0.8, 1)
    assert loaded.class_prior["billing"] == 0.5
    assert (loaded.demonstrations.strategy, loaded.demonstrations.k) == ("t-fair", 2)


def test_similar_examples_leave_rows_to_certify_on(fit, labelled, bayespe, monkeypatch):
    monkeypatch.setattr(building, "open_embeddings", lambda args: args.embeddings and WordEmbeddings())
    options = ("--examples", "1", "--strategy", "similar", "--embeddings", "words", "--max-prompts", "1")
    run = fit(labelled(90), "--max-error", "0.3", *options)
    assert "at most 30% wrong" in run.out, run.err
    assert bayespe("predict", "triage.json", labelled(3, seed=1), "--embeddings", "words").status == 0
    assert bayespe("predict", "triage.json", labelled(3, seed=1)).status == 2


def test_a_failed_certificate_keeps_the_scores_and_counts_as_a_try(fit, table, server):
    texts, labels = rows(90)
    labels[::5] = ["sales"] * 18
    data = table("noisy.csv", ["text", "label"], *zip(texts, labels, strict=True))
    failed = fit(data, "--max-error", "5%", "--max-prompts", "1", "--members", "prompts")
    assert failed.status == 1
    assert "--max-error 0." in failed.err
    assert not Path("triage.json").exists()
    paid = len(generations(server))
    assert fit(data, "--max-error", "45%", "--max-prompts", "1", "--members", "prompts").status == 0
    assert len(generations(server)) == paid
    assert len(load(server).ledger.tries[0].questions) == 2
    assert not Path("triage.json.unfinished").exists()


def test_a_named_cache_outlives_the_run(fit, labelled, server):
    fit(labelled(6), "--cache", "scores.db")
    paid = len(generations(server))
    assert fit(labelled(6), "--cache", "scores.db").status == 0
    assert len(generations(server)) == paid


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "missing/triage.json"], "Can't write --out"),
        (["--out", "."], "not a file"),
        (["--out", "rows-0.csv"], "overwrite an input"),
        (["--cache", "triage.json"], "overwrite an input"),
        (["--max-error", "5"], "0.05 or 5%"),
        (["--max-error", "nan"], "0.05 or 5%"),
        (["--describe", "biling=money"], "'biling'"),
        (["--class-prior", "billing=1"], "--class-prior has no entry"),
        (["--strategy", "diverse"], "--examples K"),
        (["--dtype", "float32"], "local: models only"),
        (["--model", "http://localhost"], "tgi:URL"),
        (["--model", "tgi:http://user:hunter2@localhost"], "BAYESPE_API_KEY"),
        (["--label-column", "team"], "The columns are 'text', 'label'"),
    ],
)
def test_mistakes_are_found_before_any_request(fit, labelled, server, options, message):
    run = fit(labelled(12), *options)
    assert (run.status, server.requests) == (2, [])
    assert message in run.err
    assert "hunter2" not in run.err


def test_too_few_rows_to_certify_costs_nothing(fit, labelled, server):
    run = fit(labelled(12), "--max-error", "5%")
    assert (run.status, server.requests) == (1, [])
    assert "Label at least" in run.err


def test_an_overlong_row_is_named_as_the_file_counts(fit, table):
    texts, labels = rows(30)
    texts[17] = "word " * 3000
    run = fit(table("long.csv", ["text", "label"], *zip(texts, labels, strict=True)), "--max-error", "0.4")
    assert run.status == 2
    assert "Row 19 of" in run.err


def test_the_key_comes_from_the_environment_and_is_not_saved(fit, labelled, server, monkeypatch):
    monkeypatch.setenv("BAYESPE_API_KEY", "hunter2")
    fit(labelled(6))
    assert {each.headers["Authorization"] for each in server.requests} == {"Bearer hunter2"}
    assert "hunter2" not in Path("triage.json").read_text()


def test_tgi_writes_paraphrases(fit, labelled, server):
    classify = server.model.reply

    def reply(prompt):
        if "different way" not in prompt:
            return classify(prompt)
        return [("<|im_end|>" if prompt.endswith(REWORDED) else REWORDED, 0.0)]

    server.model.reply = reply
    assert REWORDED in fit(labelled(6), "--paraphrases", "1").err
    assert load(server).instructions == [QUESTION, REWORDED]


def test_an_openai_server_writes_paraphrases(fit, labelled):
    with OpenAIStandIn(None) as server:

        def reply(so_far):
            asked = json.dumps(server.requests[-1].body)
            return {} if so_far else {REWORDED: 1.0} if "different way" in asked else dict.fromkeys(TEAMS, 0.3)

        server.model = reply
        run = fit(labelled(6), "--paraphrases", "1", "--model", f"openai:{server.url}/v1", "--model-name", "mine")
        assert run.status == 0, run.err
        assert REWORDED in run.err
        assert {each.body["model"] for each in server.requests if each.body} == {"mine"}


@pytest.mark.parametrize("options", [[], ["--max-error", "20%"]])
def test_a_refusal_names_the_spreadsheets_row(fit, table, server, options):
    server.faults = lambda body: 400 if "ticket 30" in body["inputs"] else None
    data = table("rows.csv", ["text", "label"], *([f"ticket {row}", TEAMS[row % 3]] for row in range(60)))
    assert "Row 32 of " in fit(data, *options).err


def test_a_table_is_not_overwritten(bayespe, labelled):
    precious = labelled(5, seed=1)
    assert bayespe("fit", labelled(9), "--instruction", "Which?", "--out", precious).status == 2
    assert precious.read_text().startswith("text,label")


def test_an_evaluation_resumes_after_an_outage(bayespe, labelled, server):
    command = "evaluate", labelled(20), "--instruction", "Which?"
    server.faults = lambda _: 503 if len(generations(server)) > 90 else None
    assert bayespe(*command, "--deadline", 1).status == 3
    server.faults = None
    server.requests.clear()
    assert (bayespe(*command).status, len(generations(server)) < 100) == (0, True)


def test_a_full_disk_has_its_own_status_and_leaves_no_draft(fit, labelled, monkeypatch, tmp_path):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    data = labelled(10)
    monkeypatch.setattr("os.fsync", full)
    run = fit(data)
    assert (run.status, "No space left" in run.err, "Traceback" in run.err) == (4, True, False)
    assert not list(tmp_path.glob(".triage*"))


def test_a_classifier_of_words_is_fitted_taught_and_run_without_a_model(bayespe, table):
    data = table("rows.csv", ["text", "label"], *zip(*topical(300), strict=True))
    more = table("more.csv", ["text"], [""], *zip(topical(100, 1)[0], strict=True))
    options = ["--model", "none", "--abstain-on", "Sales", "--unlabelled", more, "--max-error", "20%"]
    assert bayespe("fit", data, "--out", "words.json", *options).status == 0
    answers = bayespe("predict", "words.json", more, "--model", "none").rows
    assert {row["label"] for row in answers} == {"", "billing", "technical"}
    assert "abstain_on" in {row["abstain_reason"] for row in answers}
