"""Recording traffic, resolving it, and making new versions."""

import asyncio
import csv
import multiprocessing
import os
import signal
import time
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pytest
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage

from langchain_bayespe import (
    BayesPEClassifier,
    BayesPETagger,
    CertificationError,
    ConfigurationError,
    FakeModel,
    InputError,
    LoadError,
    ReviewQueue,
)
from tests.support import TEAMS, classifier, rows, topical

SURE, UNSURE = "ticket odds [0.999, 0.0005, 0.0005]", "ticket odds [0.1, 0.45, 0.45]"


@pytest.fixture
def queue(tmp_path):
    return ReviewQueue(tmp_path / "queue.sqlite")


def cautious(**settings):
    return classifier(min_confidence=0.8, max_prompts=1, **settings)


def review(queue, answering, texts, labels, share=1.0, skip=lambda *_: False):
    queue.watch(answering, share).batch(texts)
    truth = dict(zip(texts, labels, strict=True))
    for each in queue.pending(10_000):
        if each.input in truth and not skip(each.input, truth[each.input]):
            queue.resolve(each.id, truth[each.input])


def test_it_keeps_abstentions_and_a_share_of_everything_whatever_the_answer(queue):
    triage = cautious()
    queue.watch(triage, share=0.3).batch([SURE, UNSURE] * 500 + [""], return_exceptions=True)
    reviews = queue.pending(2000)
    drawn = [each for each in reviews if each.origin == "random"]
    assert [each.input for each in drawn].count(SURE) == pytest.approx(len(drawn) / 2, abs=50)
    assert ([each.input for each in reviews].count(UNSURE), len(drawn)) == (500, pytest.approx(300, abs=80))
    assert {(each.origin, each.suggestion is None, each.version) for each in reviews} == {
        ("random", True, triage.version),
        ("abstained", False, triage.version),
    }


def test_it_routes_in_a_chain_and_keeps_any_kind_of_input(queue):
    inputs = [{"body": [Document("é", metadata={"page": 1})], "chat": [HumanMessage("Hi")]}, "\ud800 lone"]
    chain = queue.watch(cautious(), share=0).route(dict.fromkeys(TEAMS, str), on_abstain=lambda _: "human")
    assert asyncio.run(chain.abatch(inputs, {"configurable": {"thread_id": 7}})) == ["human"] * 2
    assert [(each.input, each.group) for each in ReviewQueue(queue.path).pending()] == [(each, "7") for each in inputs]
    assert queue.path.stat().st_mode & 0o077 == 0


def record(path, count):
    watched = ReviewQueue(path).watch(cautious(), share=1)
    for number in range(count):
        watched.invoke(f"ticket {os.getpid()} {number}")


def test_processes_share_it_and_a_kill_loses_no_finished_row(tmp_path):
    path, context = tmp_path / "queue.sqlite", multiprocessing.get_context("spawn")
    doomed, *others = processes = [context.Process(target=record, args=(path, count)) for count in (10**6, 100, 100)]
    for process in processes:
        process.start()
    for process in others:
        process.join()
    time.sleep(0.3)
    os.kill(doomed.pid, signal.SIGKILL)
    inputs = [each.input.split()[1:] for each in ReviewQueue(path).pending(10**6)]
    for process in processes:
        numbers = [int(number) for pid, number in inputs if int(pid) == process.pid]
        assert numbers == list(range(len(numbers) if process is doomed else 100))


def test_only_random_rows_certify_and_each_does_so_once(queue):
    triage = cautious(members=["prompts"])
    review(queue, triage, *rows(300), share=0)
    with pytest.raises(CertificationError, match="Only random rows"):
        queue.refit(triage, max_error=0.1)
    review(queue, triage, *rows(400, seed=1))
    first = queue.refit(triage, max_error=0.1)
    assert (first.certificate.rows, len(first.ledger.fitted)) == (400, queue.counts()["abstained"]["resolved"])
    with pytest.raises(CertificationError, match="Label at least"):
        queue.refit(first, max_error=0.1)
    review(queue, first, *rows(400, seed=2))
    second = queue.refit(first, max_error=0.1)
    assert len(second.ledger.fitted) == len(first.ledger.fitted) + 400
    assert [1 - each.certificate.confidence_level for each in (first, second)] == pytest.approx([0.1 / 3, 0.1 / 6])
    assert (triage.certificate, triage.state.fit) == (None, None)


def test_skipping_the_hard_rows_earns_no_certificate(queue):
    texts = topical(600)[0]
    labels = ["billing" if row % 4 else "sales" for row in range(600)]
    triage = classifier(FakeModel(lambda _: "billing"), members=["prompts"], min_confidence=0.5)
    review(queue, triage, texts, labels, skip=lambda _, label: label == "sales")
    with pytest.raises(CertificationError, match="count as wrong"):
        queue.refit(triage, max_error=0.1)


def test_labels_are_added_renamed_and_merged_with_their_rows(queue):
    (texts, labels), triage = topical(500, noise=0.1), BayesPEClassifier(model=None, labels=[*TEAMS[:2], "spam"])
    triage.fit(texts[:20], ["spam" if each == "sales" else each for each in labels[:20]])
    queue.watch(triage, share=1).invoke(texts[0])
    with pytest.raises(InputError, match="add_label"):
        queue.resolve(1, "sales")
    queue.add_label("sales", "plans and quotes")
    review(queue, triage, texts, labels)
    queue.rename_label("billing", "money")
    queue.rename_label("spam", "technical")
    queue.resolve(1, "billing")
    version = queue.refit(triage, max_error=0.1)
    assert version.task.values == ["money", "technical", "sales"]
    assert [
        each["label"] for each in version.batch(["refund my invoice payment please", "our trial demo quote today"])
    ] == ["money", "sales"]


@pytest.mark.parametrize("suffix", [".xlsx", ".csv"])
def test_a_sheet_goes_out_and_comes_back_sorted_and_sloppily_filled(queue, tmp_path, suffix):
    queue.watch(cautious(), share=0).batch(["=1+1", "second", "third"])
    queue.watch(cautious(), share=1).invoke("drawn")
    path = tmp_path / f"sheet{suffix}"
    assert queue.write_sheet(path) == 4
    if suffix == ".xlsx":
        sheet = openpyxl.load_workbook(path).active
        assert (sheet["D2"].data_type, len(sheet.data_validations.dataValidation)) == ("s", 1)
        header, *lines = ([cell or "" for cell in line] for line in sheet.values)
    else:
        header, *lines = csv.reader(path.read_text("utf-8-sig").splitlines())
        assert lines[0][3] == "'=1+1"
    assert [bool(line[2]) for line in lines] == [True, True, True, False]

    def fill_in(*labels):
        filled = [[line[0], label, *line[2:]] for line, label in zip(lines, labels, strict=True)]
        (tmp_path / "back.csv").write_text("".join(";".join(line) + "\n" for line in [header, *filled[::-1]]), "utf-16")
        return tmp_path / "back.csv"

    with pytest.raises(InputError, match=r"Row 4 .*'biling'"):
        queue.read_sheet(fill_in("sales", "biling", "", ""))
    assert len(queue.pending()) == 4
    assert queue.read_sheet(fill_in(" Sales ", "BILLING", "", "technical.")) == 3
    assert [each.input for each in queue.pending()] == ["third"]
    with pytest.raises(InputError, match="not from this queue"):
        ReviewQueue(tmp_path / "other.sqlite").read_sheet(tmp_path / "back.csv")


def test_deleted_text_leaves_the_file(queue):
    ids = queue.add(["write to Zoë@example.com", "kept words", "by its id"], TEAMS)
    assert queue.delete(ids[2:], containing="ZOË@example.com") == 2
    stored = b"".join(each.read_bytes() for each in queue.path.parent.iterdir())
    assert [text in stored for text in (b"example.com", b"by its id", b"kept words")] == [False, False, True]
    assert [queue.delete(before=datetime.now() + timedelta(days)) for days in (-1, 1)] == [0, 1]


def test_another_kind_of_file_is_left_alone(tmp_path):
    (path := tmp_path / "tickets.csv").write_text("text\n" + "hello there\n" * 200)
    with pytest.raises(LoadError, match="no review queue"):
        ReviewQueue(path)
    assert np.all(np.array(path.read_text().splitlines()[1:]) == "hello there")


def test_a_change_that_would_mix_labels_up_is_refused_and_leaves_the_queue_as_it_was(queue):
    queue.watch(cautious(), share=1).invoke(SURE)
    queue.rename_label("sales", "accounts")
    for change, arguments in [
        (queue.rename_label, ("billing", "sales")),
        (queue.rename_label, ("accounts", "Billing")),
        (queue.add_label, ("Billing",)),
    ]:
        with pytest.raises(ConfigurationError):
            change(*arguments)
    queue.resolve(1, "billing")
    queue.rename_label("accounts", "sales")


@pytest.mark.parametrize("label", [None, float("nan"), ["billing"], "legal"])
def test_what_is_no_label_is_not_stored(queue, label):
    queue.watch(cautious(), share=1).invoke(SURE)
    with pytest.raises(InputError):
        queue.resolve(1, label)
    with pytest.raises(InputError):
        queue.add(["a ticket"], [label])
    assert queue.counts() == {"random": {"pending": 1, "resolved": 0}}


def fill_in(path, column, *cells):
    book = openpyxl.load_workbook(path)
    for row, cell in enumerate(cells, 2):
        book.active.cell(row, column, cell)
    book.save(path)


def test_a_sheet_undoes_no_correction_and_loses_no_label_in_the_wrong_column(queue, tmp_path):
    queue.watch(cautious(), share=1).invoke(SURE)
    queue.write_sheet(path := tmp_path / "sheet.xlsx")
    fill_in(path, 3, "sales")
    with pytest.raises(InputError, match="under 'suggestion'"):
        queue.write_sheet(path)
    fill_in(path, 2, "sales")
    assert queue.read_sheet(path) == 1
    queue.resolve(1, "billing")
    assert (queue.read_sheet(path), queue._store.rows()[0].label) == (0, "billing")


def test_a_tag_may_hold_what_elsewhere_parts_tags(queue, tmp_path):
    tagger = BayesPETagger(FakeModel({}), ["C", "C#", "Returns, refunds"], "Which?")
    queue.watch(tagger, share=1).batch(["one", "two", "three"])
    queue.write_sheet(path := tmp_path / "sheet.xlsx")
    fill_in(path, 2, "C#", "Returns, refunds", "C#, C")
    queue.read_sheet(path)
    assert [each.label for each in queue._store.rows()] == [["C#"], ["Returns, refunds"], ["C#", "C"]]


def test_deleting_takes_one_id_or_a_date_and_no_text_for_ids(queue):
    queue.add([f"ticket {number}" for number in range(12)], ["sales"] * 12)
    with pytest.raises(ConfigurationError, match="containing="):
        queue.delete("12")
    assert (queue.delete(12), queue.delete(before=datetime.now().date() + timedelta(days=1))) == (1, 11)
