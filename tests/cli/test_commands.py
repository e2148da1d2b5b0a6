import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import QUESTION, logs, rows, tgi_server

PAGES = [Path(__file__).parents[2] / "docs" / name for name in ("cli.md", "review.md")]


def test_help_loads_no_library():
    command = [sys.executable, "-X", "importtime", "-m", "langchain_bayespe.cli", "fit", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--max-error" in run.stdout
    assert not re.search(r"\b(numpy|pydantic|langchain_core)\b", run.stderr)


def test_a_certificate_that_holds_exits_with_0(bayespe, saved, labelled):
    run = bayespe("evaluate", saved, labelled(60, seed=1), "--json")
    assert (run.status, json.loads(run.out)["holds"]) == (0, True)


def test_a_broken_certificate_exits_with_1(bayespe, saved, table):
    drifted = table("drifted.csv", ["text", "label"], *([text, " SALES"] for text in rows(60, seed=1)[0]))
    run = bayespe("evaluate", saved, drifted)
    assert run.status == 1
    assert "does not hold" in run.out


def test_mistakes_in_evaluating_exit_with_2(bayespe, saved, labelled, table):
    unknown = table("unknown.csv", ["text", "label"], ["a", "sales"], ["b", "legal"])
    for arguments, message in [
        ([saved, unknown, "--group-column", "thread"], "no column called 'thread'"),
        ([saved, labelled(40)], "was fitted on"),
        ([saved, unknown, "--instruction", "Why?"], "Leave out --instruction"),
        ([saved, "missing.csv"], "missing.csv: No such file"),
        ([unknown, saved], "not a saved classifier"),
        ([unknown], "--instruction"),
    ]:
        run = bayespe("evaluate", *arguments)
        assert run.status == 2
        assert message in run.err


def test_cross_validation(bayespe, labelled):
    run = bayespe("evaluate", labelled(20), "--instruction", QUESTION, "--json")
    assert (run.status, json.loads(run.out)["protocol"]) == (0, "cross-validation")


def test_check_says_what_to_change(bayespe, server):
    run = bayespe("check")
    assert run.status == 0
    assert all(fact in run.out for fact in (server.model_id, "2048 tokens", "--max-top-n-tokens", " ms"))
    server.max_top_n_tokens = 20
    assert "Nothing to change" in bayespe("check").out


def test_check_fails_a_model_that_names_no_label(bayespe):
    with tgi_server(lambda _: logs(Hmm=0.9, Well=0.099)) as server:
        run = bayespe("check", "--model", f"tgi:{server.url}")
    assert run.status == 1
    assert "Hmm" in run.out


def test_the_demo_certifies_answers_and_abstains(bayespe, server, tickets):
    def reply(prompt):
        text, label = next((pair for pair in zip(*tickets, strict=True) if pair[0] in prompt), ("", "sales"))
        unsure = {"billing": 0.3, "technical": 0.3, "sales": 0.3}
        return logs(**unsure if len(text) % 2 else dict.fromkeys(unsure, 0.01) | {label: 0.9})

    server.model.reply = reply
    run = bayespe("demo")
    assert all(part in run.out for part in ("Certified: Accepts", "A clear ticket", "-> abstains")), run


def test_the_manuals_examples_run(bayespe, server, labelled):
    pytest.importorskip("matplotlib")
    for name, count, seed in (("tickets.csv", 130, 0), ("new.csv", 25, 1), ("this-week.csv", 30, 2)):
        labelled(count, seed).rename(name)
    blocks = "".join(
        re.findall(r"```console\n(.*?)```", "".join(page.read_text(encoding="utf-8") for page in PAGES), re.DOTALL)
    )
    commands = re.findall(r"^\$ bayespe (.*)", blocks.replace("\\\n", ""), re.MULTILINE)
    assert len(commands) == blocks.count("$ ")
    for command in commands:
        run = bayespe(*shlex.split(command.replace("http://localhost:8080", server.url)))
        assert run.status == 0, (command, run.err)
    assert "<html" in Path("report.html").read_text(encoding="utf-8")


def test_a_long_run_logs_its_progress(bayespe, fit, labelled, server, monkeypatch):
    data, server.latency = labelled(30), 0.02
    assert "Classifying" not in fit(data).err
    monkeypatch.setattr("langchain_bayespe.cli._LOG_SECONDS", 0.001)
    log = fit(data).err
    assert "/30" in log
    assert all(line.count("Classifying") <= 1 for line in log.split("\n"))
    assert "Classifying" in bayespe("predict", "triage.json", data).err
