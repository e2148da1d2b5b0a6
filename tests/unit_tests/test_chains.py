import asyncio
from typing import TypedDict

import numpy as np
import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from langchain_bayespe import Cascade, CertificationError, ConfigurationError, FakeModel, ModelError
from tests.support import TEAMS, classifier, rows, stated_odds, uncorrected

ANSWERS = {"charged": "billing", "crash": "technical", "quote": "sales", "down": ModelError("down"), "???": {}}
BRANCHES = {team: lambda given, team=team: (team, given) for team in TEAMS}


def human(given):
    return "human", given


@pytest.fixture
def triage():
    return classifier(FakeModel(ANSWERS), min_confidence=0.8)


def test_each_branch_gets_the_original_input(triage):
    chain = triage.route(BRANCHES, on_abstain=human)
    inputs = [{"text": "a crash"}, "hello", "charged", "???", "a quote"]
    expected = list(zip(["technical", "human", "billing", "human", "sales"], inputs, strict=True))
    assert (
        [chain.invoke(each) for each in inputs] == chain.batch(inputs) == asyncio.run(chain.abatch(inputs)) == expected
    )
    failed, routed = chain.batch(["down", "charged"], return_exceptions=True)
    assert (type(failed), routed) == (ModelError, ("billing", "charged"))


def test_the_chosen_branch_streams_also_inside_a_chain(triage):
    async def chunks(chain):
        return [chunk async for chunk in chain.astream("charged")]

    writer = FakeListChatModel(responses=["abc"]) | StrOutputParser()
    router = triage.route(BRANCHES | {"billing": writer}, on_abstain=human)
    for chain in (router, RunnableLambda(str.strip) | router):
        assert list(chain.stream("charged")) == asyncio.run(chunks(chain)) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("branches", "on_abstain", "message"),
    [
        (BRANCHES | {"legal": human}, human, "'legal', which is not one of"),
        ({"billing": human}, human, r"no entry for \['technical', 'sales'\]"),
        (BRANCHES, None, "on_abstain"),
    ],
)
def test_a_wrong_routing_table_is_refused_when_built(triage, branches, on_abstain, message):
    with pytest.raises(ConfigurationError, match=message):
        triage.route(branches, on_abstain=on_abstain)


def test_a_gate_needs_a_threshold_when_built_and_when_run():
    triage = classifier()
    with pytest.raises(ConfigurationError, match="no threshold"):
        triage.route(BRANCHES, on_abstain=human)
    chain = triage.fit(*rows(300), max_error=0.1).route(BRANCHES, on_abstain=human)
    triage.fit(*rows(50))
    with pytest.raises(ConfigurationError, match="no threshold"):
        chain.invoke("x")


def test_a_bare_router_never_guesses_at_an_unreadable_reply():
    with pytest.raises(ModelError, match="unreadable"):
        classifier(FakeModel(ANSWERS)).route(BRANCHES).invoke("???")


@pytest.mark.filterwarnings("error")
def test_a_graph_branches_on_the_edge_and_checkpoints_predictions(triage, caplog):
    class State(TypedDict, total=False):
        ticket: str
        prediction: dict
        handled_by: str

    graph = StateGraph(State)
    for node in [*TEAMS, "human"]:
        graph.add_node(
            node, lambda state, node=node: {"handled_by": node, "prediction": triage.invoke(state["ticket"])}
        )
    graph.add_conditional_edges(START, triage.as_edge(on_abstain="human", read=lambda state: state["ticket"]))
    app = graph.compile(checkpointer=InMemorySaver())
    for ticket, node in [("charged", "billing"), ("hello", "human")]:
        config = {"configurable": {"thread_id": ticket}}
        app.invoke({"ticket": ticket}, config)
        assert app.get_state(config).values == {
            "ticket": ticket,
            "prediction": triage.invoke(ticket),
            "handled_by": node,
        }
    assert not caplog.records


def test_a_cascade_asks_each_stage_only_what_is_still_open(triage):
    large = uncorrected(FakeModel({"hard": "sales"}), min_confidence=0.8, name="large")
    cascade = Cascade([triage, large], fallback=human)
    easy, hard, hopeless, failed = cascade.batch(["charged", "hard", "hopeless", "down"], return_exceptions=True)
    assert [(each["label"], each["answered_by"], each["calls"]) for each in (easy, hard, hopeless)] == [
        ("billing", "stage 0", 5),
        ("sales", "large", 10),
        (None, "fallback", 10),
    ]
    assert (hopeless["fallback_output"], type(failed)) == (("human", "hopeless"), ModelError)
    assert len(large.model.prompts) == 10
    assert asyncio.run(cascade.ainvoke("hard")) == hard


def test_a_cascade_refuses_stages_that_do_not_go_together(triage):
    with pytest.raises(ConfigurationError, match="Stage 0"):
        Cascade([classifier(), triage])
    with pytest.raises(ConfigurationError, match="Stage 1"):
        Cascade([triage, classifier()], fallback=human)
    with pytest.raises(ConfigurationError, match="same labels"):
        Cascade([triage, classifier(labels=["a", "b"])])


def test_a_cascade_is_certified_end_to_end():
    small = classifier(FakeModel(lambda text: stated_odds(text) if "1," in text else None), min_confidence=0.9)
    large = classifier().fit(*rows(50))
    cascade = Cascade([small, large])
    with pytest.raises(CertificationError, match="used for fitting"):
        cascade.certify(*rows(300), max_error=0.05)
    certificate = cascade.certify(*rows(500, seed=1), max_error=0.05)
    texts, labels = rows(1500, seed=2)
    restored = Cascade([small, large], certificate=certificate)
    answers = np.array([each["label"] or "" for each in restored.batch(texts)])
    assert np.mean(answers != "") == pytest.approx(certificate.coverage, abs=0.05)
    assert np.mean((answers != labels)[answers != ""]) <= 0.05 < np.mean(answers == "")
    small.min_confidence = 0.5
    assert cascade.certificate is None
    with pytest.raises(ConfigurationError, match="Certify the Cascade again"):
        cascade.invoke(texts[0])


def test_a_cascade_takes_targets_per_label():
    targets = dict.fromkeys(TEAMS, 0.2)
    assert Cascade([classifier()]).certify(*rows(600), max_error=targets).by_label[2].label == "sales"


def test_a_rebuilt_cascade_remembers_its_tries(tmp_path):
    first = Cascade([classifier()]).certify(*rows(400), max_error=0.1)
    stage = classifier()
    for max_error in (0.4, 0.3, 0.25, 0.2):
        Cascade([stage]).certify(*rows(400), max_error=max_error)
    stage.save(tmp_path / "stage")
    loaded = type(stage).load(tmp_path / "stage", model=stage.model)
    assert Cascade([loaded]).certify(*rows(400), max_error=0.1).coverage < first.coverage


def test_rows_that_set_a_stages_threshold_cannot_certify_the_cascade():
    small = classifier()
    small.certify(*rows(300), max_error=0.1)
    with pytest.raises(CertificationError, match="set a threshold"):
        Cascade([small, classifier()]).certify(*rows(300), max_error=0.1)
