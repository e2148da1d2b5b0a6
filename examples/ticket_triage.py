"""Route support tickets to teams, and hand the doubtful ones to a human queue."""

import csv

from langchain_huggingface import HuggingFaceEmbeddings

from langchain_bayespe import BayesPEClassifier, Transformers
from langchain_bayespe.samples import TICKETS

with TICKETS.open(encoding="utf-8") as file:
    texts, labels = zip(*((row["text"], row["label"]) for row in csv.DictReader(file)), strict=True)

triage = BayesPEClassifier(
    model=Transformers("HuggingFaceTB/SmolLM2-360M-Instruct"),
    embeddings=HuggingFaceEmbeddings(model_name="sentence-transformers/all-MiniLM-L6-v2"),
    labels=["billing", "technical", "sales"],
    instructions="Which team should handle this ticket?",
)
triage.fit(texts[:50], labels[:50])
print(triage.certify(texts[50:350], labels[50:350], max_error=0.1))

human_queue = []


def queue_for_a_human(ticket):
    human_queue.append(ticket)
    return "human"


chain = triage.route(
    {"billing": lambda _: "billing", "technical": lambda _: "technical", "sales": lambda _: "sales"},
    on_abstain=queue_for_a_human,
)
tickets = [
    "I was charged twice for last month's invoice.",
    "The app crashes with an error when I upload a file.",
    "Hello, can somebody get back to me about the thing from Tuesday?",
]
for ticket, team in zip(tickets, chain.batch(tickets), strict=True):
    print(f"{team:>9}: {ticket}")
for ticket in human_queue:
    print("Shortlist for the reviewer:", triage.invoke(ticket)["candidates"])
