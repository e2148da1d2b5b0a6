import csv
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import openpyxl
import pytest
from filelock import FileLock

from langchain_bayespe import TGI, BayesPEClassifier
from tests.support import TEAMS, generations, rows

AWKWARD = ['two\nlines, "quoted"', "é\r\n棘", "", " spaced ", "bare\rreturn"]


def test_it_keeps_order_and_columns_and_agrees_with_the_library(bayespe, saved, table, server):
    texts, labels = rows(200, seed=1)
    lines = [[AWKWARD[row % 5], texts[row], labels[row]] for row in range(200)]
    server.latency = 0.01
    run = bayespe("predict", saved, table("in.csv", ["note", "text", "Label"], *lines), "--probabilities")
    assert [[row["note"], row["text"], row["Label"]] for row in run.rows] == lines
    expected = BayesPEClassifier.load(saved, model=TGI(server.url)).batch(texts)
    assert [row["predicted_label"] or None for row in run.rows] == [each["label"] for each in expected]
    for row, each in zip(run.rows, expected, strict=True):
        assert float(row["confidence"]) == pytest.approx(each["confidence"], abs=1e-6)
        assert float(row["p_sales"]) == pytest.approx(each["probabilities"]["sales"], abs=1e-6)


def test_later_rows_are_asked_while_one_is_slow(bayespe, saved, labelled, server):
    slow, asked_before_its_answer = rows(150, seed=1)[0][0], []

    def hold_back(body):
        if slow in body["inputs"]:
            asked_before_its_answer.append(len({each.body["inputs"] for each in generations(server)}))
            return 429 if asked_before_its_answer[-1] < 150 else None

    server.faults = hold_back
    assert len(bayespe("predict", saved, labelled(150, seed=1)).rows) == 150
    assert asked_before_its_answer[-1] == 150


def test_bad_rows_cost_only_themselves(bayespe, saved, server):
    server.faults = lambda body: 400 if "forbidden" in body["inputs"] else None
    data = f'id,text\n1,fine\n2,\n3,{"word " * 3000}\n4,one, too many\n\n5,"stray" quote\n6,forbidden\n7,fine too\n'
    run = bayespe("predict", saved, "-", stdin=data.encode())
    assert run.status == 0
    assert [row["error"].partition(":")[0] for row in run.rows] == ["", *(f"Row {n}" for n in (3, 4, 5, 7, 8)), ""]
    assert all(bool(row["confidence"]) != bool(row["error"]) for row in run.rows)
    assert "5 failed" in run.err


def test_rows_before_an_unreadable_stretch_are_written(bayespe, saved):
    run = bayespe("predict", saved, "-", stdin=b"id,text\n" + b"1,fine\n" * 210 + b'2,"unclosed\n3,lost\n')
    assert (run.status, len(run.rows)) == (2, 210)
    assert "Row 212" in run.err


def test_no_cell_is_a_formula(bayespe, saved, table):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\uff1d1"]
    run = bayespe("predict", saved, table("in.csv", ["text", "=name"], *([cell, "-1.5"] for cell in cells)))
    assert [row["text"] for row in run.rows] == [f"'{cell}" for cell in cells]
    assert {row["'=name"] for row in run.rows} == {"-1.5"}


def test_named_fields_are_found_again(bayespe, fit, table, server):
    fit(table("pairs.csv", ["Premise", "Hypothesis", "label"], *([f"p{n}", f"h{n}", TEAMS[n % 2]] for n in range(6))))
    assert bayespe("predict", "triage.json", "-", stdin=b"HYPOTHESIS,id,premise\nhot,1,sun\n").status == 0
    assert "Premise: sun\nHypothesis: hot" in generations(server)[-1].body["inputs"]
    assert "no column called 'premise'" in bayespe("predict", "triage.json", "-", stdin=b"text\nhot\n").err


def test_it_resumes_from_any_byte(bayespe, saved, table, server):
    data = table("in.csv", ["text", "note"], *zip(rows(5, seed=1)[0], AWKWARD, strict=True))
    out = Path("out.csv")
    bayespe("predict", saved, data, "--out", out)
    whole = out.read_bytes()
    borders = [0, 7, whole.index(b"\n") + 1, whole.index(b"two\n") + 4, whole.index("é".encode()) + 1, len(whole) - 1]
    for size in [*borders, *random.Random(0).sample(range(len(whole)), 10), len(whole)]:
        out.write_bytes(whole[:size])
        server.requests.clear()
        assert bayespe("predict", saved, data, "--out", out).status == 0
        assert out.read_bytes() == whole
    assert not generations(server)


def test_it_leaves_other_files_alone(bayespe, fit, saved, labelled, table):
    data, out = labelled(6, seed=1), Path("out.csv")
    fit(data)
    bayespe("predict", saved, data, "--out", out)
    shorter = table("shorter.csv", *list(csv.reader(data.read_text().splitlines()))[:3])
    Path("notes.csv").write_text("mine")
    Path("link.csv").symlink_to(data)
    for classifier, source, target, message in [
        ("triage.json", data, out, "another classifier"),
        (saved, labelled(6, seed=2), out, "differs at row 2"),
        (saved, shorter, out, "more rows"),
        (saved, data, Path("notes.csv"), "other columns"),
        (saved, data, Path("link.csv"), "overwrite an input"),
        (saved, data, saved.parent / "rows.csv", "other columns"),
    ]:
        before = target.read_bytes()
        run = bayespe("predict", classifier, source, "--out", target)
        assert (run.status, target.read_bytes()) == (2, before)
        assert message in run.err


def test_an_outage_stops_it_and_the_next_run_finishes(bayespe, saved, labelled, server):
    data = labelled(60, seed=1)
    server.faults = lambda _: 503 if len(server.requests) > 30 else None
    run = bayespe("predict", saved, data, "--out", "out.csv", "--deadline", 1)
    assert run.status == 3
    assert "unavailable" in run.err
    assert "again to resume" in run.err
    server.faults = None
    bayespe("predict", saved, data, "--out", "out.csv")
    assert Path("out.csv").read_text() == bayespe("predict", saved, data).out


def test_another_model_is_refused(bayespe, saved, labelled, server):
    server.model_id = "another/model"
    run = bayespe("predict", saved, labelled(3))
    assert (run.status, run.out) == (2, "")


def start(server, *arguments):
    command = [sys.executable, "-m", "langchain_bayespe.cli", "predict", *arguments, "--model", f"tgi:{server.url}"]
    # A test run in the background ignores SIGINT, and its children would inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_it_resumes_after_a_signal(bayespe, saved, labelled, server, stop):
    data, out, stuck = labelled(100, seed=1), Path("out.csv"), rows(100, seed=1)[0][80]
    server.faults = lambda body: "stall" if stuck in body["inputs"] else None
    with start(server, saved, data, "--out", out) as process:
        while process.poll() is None and not (out.exists() and out.read_bytes().count(b"\n") > 64):
            time.sleep(0.02)
        process.send_signal(getattr(signal, stop))
        assert "Traceback" not in process.communicate(timeout=20)[1]
    assert process.returncode == {"SIGKILL": -9, "SIGINT": 130}[stop]
    server.faults = None
    assert "Resuming after the 64 rows" in bayespe("predict", saved, data, "--out", out).err
    assert out.read_text() == bayespe("predict", saved, data).out


def test_a_closed_pipe_is_quiet(saved, labelled, server):
    with start(server, saved, labelled(300, seed=1)) as process:
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == 141


def test_a_refused_row_that_ends_the_file_goes_to_the_error_column(bayespe, table, saved, server):
    server.faults = lambda body: 400 if "row 64" in body["inputs"] else None
    run = bayespe("predict", saved, table("new.csv", ["text"], *([f"row {number}"] for number in range(65))))
    assert (run.status, [bool(row["error"]) for row in run.rows]) == (0, [False] * 64 + [True])


def test_a_second_run_on_one_output_is_refused(bayespe, labelled, saved):
    with FileLock(".routed.csv.lock"):
        assert "Another run" in bayespe("predict", saved, labelled(3), "--out", "routed.csv").err


def test_the_users_cells_come_back_as_they_were(bayespe, saved, tmp_path):
    lines = ["id,text", "7,@ana my card failed!", '8,"a" stray quote', "9,too,many", "10,@SUM(A1)"]
    (tmp_path / "new.csv").write_text("\n".join(lines), encoding="utf-8-sig")
    for _ in range(2):  # The second run resumes.
        assert bayespe("predict", saved, "new.csv", "--out", "out.csv").status == 0
    written = (tmp_path / "out.csv").read_text(encoding="utf-8")
    assert [line[:2] for line in csv.reader(written.splitlines())] == [
        ["\ufeffid", "text"],
        ["7", "@ana my card failed!"],
        ["8", '"a" stray quote'],
        ["9", "too,many"],
        ["10", "'@SUM(A1)"],
    ]


def test_a_late_key_and_a_postcode_are_kept(bayespe, saved, tmp_path):
    records = [{"text": "hello"}] * 250 + [{"text": "hello", "late": {"zip": 1}}]
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, records)))
    last = bayespe("predict", saved, "new.jsonl").rows[-1]
    assert (last["late"], "late.zip" in last) == ('{"zip": 1}', False)
    book = openpyxl.Workbook()
    for line in (["text", "zip", "count"], ["hello", 2134, 5]):
        book.active.append(line)
    book.active["B2"].number_format = "00000"
    book.save(tmp_path / "new.xlsx")
    assert [(row["zip"], row["count"]) for row in bayespe("predict", saved, "new.xlsx").rows] == [("02134", "5")]
