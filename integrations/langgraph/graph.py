"""A triage graph: sure tickets go straight to a team, and the rest wait for a human."""

import csv
from importlib.resources import files
from typing import TypedDict

from langchain_huggingface import HuggingFaceEmbeddings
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
    with (files("langchain_bayespe") / "samples/tickets.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[:50]
    # In production, load a certified classifier instead.
    triage = BayesPEClassifier(
        model=Transformers("HuggingFaceTB/SmolLM2-135M-Instruct"),
        embeddings=HuggingFaceEmbeddings(model_name="sentence-transformers/all-MiniLM-L6-v2"),
        labels=TEAMS,
        instructions=["Which team should handle this ticket?", "Route this ticket to a team."],
        min_confidence=0.8,
    ).fit([row["text"] for row in rows], [row["label"] for row in rows])
    app = build(triage).compile(checkpointer=InMemorySaver())
    for text in (
        "I was charged twice for last month's invoice.",
        "Can somebody get back to me about the thing from Tuesday?",
    ):
        thread = {"configurable": {"thread_id": text}}
        result = app.invoke({"text": text}, thread)
        if "__interrupt__" in result:
            print("A human is asked:", result["__interrupt__"][0].value)
            result = app.invoke(Command(resume="sales"), thread)
        print(f"{result['team']}: {text}")
