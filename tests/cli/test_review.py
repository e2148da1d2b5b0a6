"""From no labels to versions that are compared, on the command line."""

import json
from pathlib import Path

import openpyxl

from langchain_bayespe import BayesPEClassifier, ReviewQueue
from tests.support import rows, tagged, topical
from tests.unit_tests.test_scales import ratings

NO_MODEL = ("--model", "none")


def fill_in(path, truth, skip=0):
    """Returns whether each row had a suggestion."""
    book = openpyxl.load_workbook(path)
    lines = list(book.active.iter_rows(min_row=2))
    for _, label, _, text in lines[skip:]:
        label.value = truth[text.value].upper()
    book.save(path)
    return {line[3].value: bool(line[2].value) for line in lines}


def test_labelling_leads_from_nothing_to_a_certificate(bayespe, table):
    truth = dict(zip(*topical(900, noise=0.15), strict=True))
    table("tickets.csv", ["text"], *zip(truth))
    command, shown, said = (
        ("label", "tickets.csv", "--max-error", "10%", "--labels", "billing,technical,sales", *NO_MODEL),
        {},
        "",
    )
    while "Saved to" not in said and len(shown) < 500:
        run = bayespe(*command)
        assert run.status == 0, run.err
        said += run.out
        shown |= fill_in("tickets.to-label.xlsx", truth, skip=len(shown) == 0)
    certified = BayesPEClassifier.load("tickets.classifier.json", model=None)
    assert (certified.certificate.coverage > 0.8, "could be answered now" in said, "100 more labels" in said) == (
        True,
        True,
        True,
    )
    ids = dict(zip(certified.task.rows(list(shown)).ids, shown.values(), strict=True))
    assert not any(ids[row] for row in certified.ledger.tried)
    assert not certified.ledger.tried & certified.ledger.fitted


def test_predict_fills_a_queue_whose_labels_make_a_better_version(bayespe, table):
    texts, labels = topical(900, noise=0.15)
    old = table("old.csv", ["text", "label"], *zip(texts[:8], labels[:8], strict=True))
    bayespe("fit", old, "--min-confidence", "0.9", "--out", "old.json", *NO_MODEL)
    queue = ("--queue", "queue.sqlite", "--review-share", "50%")
    assert (
        bayespe("predict", "old.json", table("week.csv", ["text"], *zip(texts[100:600])), *queue, *NO_MODEL).status == 0
    )
    assert "Next: fill in" in bayespe("label", "queue.sqlite", "--rows", "600", *NO_MODEL).out
    fill_in("queue.to-label.xlsx", dict(zip(texts, labels, strict=True)))
    run = bayespe(
        "label", "queue.sqlite", "--classifier", "old.json", "--max-error", "15%", "--out", "new.json", *NO_MODEL
    )
    assert run.status == 0, run.err
    test = table("test.csv", ["text", "label"], *zip(texts[600:], labels[600:], strict=True))
    better = bayespe("compare", "old.json", "new.json", test, "--json", *NO_MODEL)
    assert (better.status, json.loads(better.out)["verdict"]) == (0, "better")
    assert bayespe("compare", "new.json", "old.json", test, *NO_MODEL).status == 1
    assert [
        bayespe("compare", "new.json", "new.json", test, *more, *NO_MODEL).status for more in ([], ["--require-better"])
    ] == [0, 1]


def test_tags_are_fitted_predicted_and_reported_on(bayespe, table):
    def data(count, seed):
        texts, tags = tagged(count, seed)
        return table(f"{seed}.csv", ["text", "labels"], *zip(texts, map(" | ".join, tags), strict=True))

    assert bayespe("fit", data(400, 0), "--tags", "--max-error", "25%", "--out", "tags.json", *NO_MODEL).status == 0
    answers = bayespe("predict", "tags.json", data(100, 1), "--probabilities", *NO_MODEL).rows
    assert sum(set(row["labels"].split(" | ")) == set(row["predicted_labels"].split(" | ")) for row in answers) > 75
    assert bayespe("evaluate", "tags.json", data(100, 1), "--report", "report.html", *NO_MODEL).status == 0
    assert "Micro F1" in Path("report.html").read_text()


def test_a_scale_is_fitted_and_predicted(bayespe, table):
    texts, stars = ratings(300)
    words = ["awful", "poor", "fair", "good", "great"]
    data = table(
        "stars.csv",
        ["text", "label"],
        *((f"{words[each - 1]} {text}", words[each - 1]) for text, each in zip(texts, stars, strict=True)),
    )
    assert "--scale" in bayespe("fit", data, "--ordered", "--out", "stars.json", *NO_MODEL).err
    run = bayespe(
        "fit",
        data,
        "--scale",
        ",".join(words),
        "--tolerance",
        "1",
        "--max-error",
        "10%",
        "--out",
        "stars.json",
        *NO_MODEL,
    )
    assert "off by more than 1" in run.out
    answers = bayespe("predict", "stars.json", data, *NO_MODEL).rows
    assert max(abs(float(row["expected"]) - words.index(row["label"])) for row in answers) < 1


def test_advice_names_options_and_leaves_the_users_text_alone(fit, table):
    assert (
        "--max-error 0.05 takes at least"
        in fit(table("few.csv", ["text", "label"], *zip(*rows(30), strict=True)), "--max-error", "5%").err
    )
    assert (
        "'max_error='"
        in fit(table("odd.csv", ["text", "label"], ["a", "x"], ["b", "y"]), "--abstain-on", "max_error=").err
    )


def test_labelling_refuses_another_file_and_hands_a_typo_out_again(bayespe, table):
    truth = dict(zip(*topical(200), strict=True))
    table("tickets.csv", ["text"], *zip(truth))
    command = ("label", "tickets.csv", "--max-error", "10%", *NO_MODEL)
    bayespe(*command)
    first = next(iter(fill_in("tickets.to-label.xlsx", truth)))
    fill_in("tickets.to-label.xlsx", truth | {first: "biling"})
    assert "BILING (1)" in bayespe(*command).out
    assert bayespe(*command, "--labels", "billing,technical,sales").status == 0
    assert first in fill_in("tickets.to-label.xlsx", truth)
    table("tickets.csv", ["text"], *([f"other {number}"] for number in range(200)))
    assert "not the rows" in bayespe(*command).err


def test_a_fit_keeps_its_rows_in_a_queue_once(bayespe, table):
    data = table("rows.csv", ["text", "label"], *zip(*topical(30), strict=True))
    for _ in range(2):
        assert bayespe("fit", data, "--out", "a.json", "--queue", "queue", *NO_MODEL).status == 0
    assert ReviewQueue("queue").counts() == {"given": {"pending": 0, "resolved": 30}}


def test_tags_are_read_as_typed_and_rows_without_labels_are_noticed(bayespe, table):
    lines = [[f"question {number}", ["C#", "C#, F#", "(none)", "C#|F#"][number % 4]] for number in range(20)]
    run = bayespe("fit", table("a.csv", ["text", "label"], *lines), "--tags", "--out", "a.json", *NO_MODEL)
    assert "rows: C# (15), F# (10)\n" in run.out
    unfinished = table("b.csv", ["text", "label"], *lines, *([f"more {number}", ""] for number in range(30)))
    assert "not labelled yet" in bayespe("fit", unfinished, "--tags", "--out", "b.json", *NO_MODEL).err
    assert not Path("b.json").exists()


def test_a_scale_keeps_the_steps_that_no_row_has(bayespe, table):
    data = table("a.csv", ["text", "label"], *([f"review {number}", [1, 2, 5][number % 3]] for number in range(20)))
    bayespe("fit", data, "--ordered", "--out", "a.json", *NO_MODEL)
    assert BayesPEClassifier.load("a.json", model=None).task.values == [1, 2, 3, 4, 5]
