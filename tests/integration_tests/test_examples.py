"""The examples, on the real models that they name."""

import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(path):
    return runpy.run_path(str(ROOT / path), run_name="__main__")


def test_ticket_triage_routes_the_clear_tickets_and_queues_what_it_abstains_on():
    example = run("examples/ticket_triage.py")
    # Whether the vague ticket falls below the threshold hangs on the CPU's precision.
    billing, technical, vague = example["triage"].batch(example["tickets"])
    assert (billing["label"], technical["label"]) == ("billing", "technical")
    assert vague["confidence"] < min(billing["confidence"], technical["confidence"])
    assert example["human_queue"] == example["tickets"][2:] * (vague["label"] is None)


def test_the_agent_escalates_what_its_small_model_is_bad_at():
    assert run("examples/escalating_agent.py")["actions"] == ["accept", "escalate"]


def test_the_rag_assistant_answers_only_from_its_handbook():
    known, *unknown = run("examples/rag_assistant.py")["results"]
    assert "30 days" in known["answer"]
    assert [each["answer"] for each in unknown] == [None, None]


def test_the_graph_asks_a_human_about_the_vague_ticket(capsys):
    run("integrations/langgraph/graph.py")
    routed, asked, resumed = capsys.readouterr().out.splitlines()
    assert (routed[:8], asked[:16], resumed[:6]) == ("billing:", "A human is asked", "sales:")
