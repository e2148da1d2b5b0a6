"""A triage graph: sure tickets go straight to a team, and the rest wait for a human."""

from typing import TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langchain_bayespe import BayesPEClassifier, Transformers

TEAMS = ["billing", "technical", "sales"]


class Ticket(TypedDict, total=False):
    text: str
    team: str


def build(triage: BayesPEClassifier) -> StateGraph:
    def ask_a_human(ticket: Ticket) -> Command:
        return Command(
            goto=interrupt({"text": ticket["text"], "candidates": triage.invoke(ticket["text"])["candidates"]})
        )

    graph = StateGraph(Ticket)
    graph.add_node("human", ask_a_human, destinations=tuple(TEAMS))
    for team in TEAMS:
        graph.add_node(team, lambda _, team=team: {"team": team})
    edge = triage.as_edge(on_abstain="human", read=lambda ticket: ticket["text"])
    return graph.add_conditional_edges(START, edge, [*TEAMS, "human"])


if __name__ == "__main__":
    # In production, load a fitted and certified classifier instead.
    triage = BayesPEClassifier(
        model=Transformers(), labels=TEAMS, instructions="Which team should handle this ticket?", min_confidence=0.7
    )
    app = build(triage).compile(checkpointer=InMemorySaver())
    for text in ("My invoice shows the wrong billing amount.", "Can someone call me back?"):
        thread = {"configurable": {"thread_id": text}}
        result = app.invoke({"text": text}, thread)
        if "__interrupt__" in result:
            print("A human is asked:", result["__interrupt__"][0].value)
            result = app.invoke(Command(resume="sales"), thread)
        print(f"{result['team']}: {text}")
