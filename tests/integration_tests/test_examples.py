"""The examples and tutorials, on the real models that they name."""

import runpy
from pathlib import Path

import pytest

from tests.support import examples

ROOT = Path(__file__).parents[2]


def run(path):
    return runpy.run_path(str(ROOT / path), run_name="__main__")


def follow(tutorial):
    names = {}
    for example in examples(ROOT / "docs" / tutorial):
        exec(compile(example, tutorial, "exec"), names)
    return names


@pytest.fixture(autouse=True)
def _as_a_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["example.py"])


def test_the_tutorial_ends_with_a_certified_router():
    names = follow("tutorial.md")
    assert names["routed"] == ["to support", "to a person"]
    assert names["triage"].certificate.coverage > 0.7


def test_the_rag_tutorial_ends_with_a_certified_guard():
    names = follow("rag-tutorial.md")
    assert ("30" in names["known"]["output"], names["unknown"]["output"]) == (True, "I don't know.")
    assert names["guard"].certificate


def test_the_agent_escalates_what_its_small_model_is_bad_at():
    assert run("examples/escalating_agent.py")["actions"] == ["accept", "escalate"]


def test_the_rag_assistant_cites_drops_and_abstains(capsys):
    known, *_, unknown = run("examples/rag_assistant.py")["results"]
    assert "30 days" in known["output"]
    assert known["citations"][0].metadata["title"] == "Backups"
    assert unknown["output"] == "I don't know."
    assert "dropped" in capsys.readouterr().out


def test_the_graph_asks_a_human_about_the_vague_ticket(capsys):
    run("integrations/langgraph/graph.py")
    routed, asked, resumed = capsys.readouterr().out.splitlines()
    assert (routed[:8], asked[:16], resumed[:6]) == ("billing:", "A human is asked", "sales:")
