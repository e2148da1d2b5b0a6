"""Slow and shared servers, with default settings. The server is the TGI stand-in."""

import multiprocessing
import time

from benchmarks.serving import TEAMS, tickets
from benchmarks.tasks import print_table
from langchain_bayespe import TGI, BayesPEClassifier
from tests.servers.load import hashed_reply
from tests.servers.models import ScriptedModel
from tests.servers.tgi import TGIStandIn

MODEL = ScriptedModel(hashed_reply)


def job(url: str, inputs: int, tag: str = "") -> tuple[int, float, float]:
    """How many inputs were answered, and when the job began and ended."""
    triage = BayesPEClassifier(model=TGI(url), labels=TEAMS, instructions="Which team?", method="uniform")
    began = time.time()
    results = triage.batch(tickets(inputs, tag), return_exceptions=True)
    return sum(isinstance(each, dict) for each in results), began, time.time()


def one_worker(seconds: float, inputs: int) -> list:
    with TGIStandIn(MODEL, latency=seconds, workers=1, grammar="masks") as server:
        answered, *_ = job(server.url, inputs)
    return [seconds, f"{answered} of {inputs}", server.generated, 1 - 5 * answered / server.generated]


def shared(seconds: float = 0.2, inputs: int = 100) -> list:
    with (
        TGIStandIn(MODEL, latency=seconds, max_concurrent_requests=8) as server,
        multiprocessing.get_context("spawn").Pool(3) as processes,
    ):
        answered, began, ended = zip(*processes.starmap(job, [(server.url, inputs, tag) for tag in "abc"]), strict=True)
    busy = server.generated * seconds / 8 / (max(ended) - min(began))
    refused = sum(each.status == 429 for each in server.requests)
    return [f"{sum(answered)} of {3 * inputs}", busy, refused, [round(end - min(began)) for end in ended]]


if __name__ == "__main__":
    print_table(["Answered", "Share busy", "Refusals", "Seconds until each job ended"], [shared()])
    table = [one_worker(*case) for case in ((0.05, 200), (0.6, 60), (5, 12))]
    print_table(["Seconds a request", "Answered", "Requests worked on", "Share not used for an answer"], table)
