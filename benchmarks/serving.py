"""The client against the TGI stand-in in its own process: latency, capacity, CPU time and faults."""

import argparse
import asyncio
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import aiohttp
from huggingface_hub import AsyncInferenceClient, InferenceClient

from benchmarks.tasks import print_table, timed
from langchain_bayespe import TGI, BayesPEClassifier

TEAMS = ["billing", "technical", "sales"]
BARE = {"details": True, "max_new_tokens": 1, "top_n_tokens": 5}


@contextmanager
def stand_in(*options: object):
    command = [sys.executable, "-m", "tests.servers.tgi", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def triage(url: str, timeout: float = 30, **settings) -> BayesPEClassifier:
    classifier = BayesPEClassifier(
        model=TGI(url, timeout=timeout), labels=TEAMS, instructions="Which team?", **settings
    )
    classifier.invoke("warm up")
    return classifier


def tickets(count: int, tag: str = "") -> list[str]:
    return [f"Ticket {tag}{number}: I was charged twice for my plan and need a refund." for number in range(count)]


def latency() -> None:
    with stand_in("--latency", 0.05) as url:
        client, ours = InferenceClient(url, token="unused"), triage(url)
        fitting = tickets(50, "fit")
        fitted = triage(url).fit(fitting, [each["label"] for each in ours.batch(fitting)])
        callers = {
            "One bare request": lambda text: client.text_generation(text, **BARE),
            "invoke, 5 prompts": ours.invoke,
            "invoke, early stopping": fitted.invoke,
        }
        times = {name: median(timed(caller, text)[1] for text in tickets(40)) for name, caller in callers.items()}
    print_table(
        ["Call", "Median ms", "Ratio"], [[n, 1000 * t, t / times["One bare request"]] for n, t in times.items()]
    )


async def bare_requests(url: str, count: int) -> None:
    """A client that does nothing else, to show what the stand-in's own time on a request costs."""

    async def worker(session: aiohttp.ClientSession) -> None:
        for text in todo:
            async with session.post(f"{url}/generate", json={"inputs": text, "parameters": BARE}) as response:
                await response.read()

    todo = iter(tickets(count))
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(worker(session) for _ in range(64)))


def capacity() -> None:
    with stand_in("--latency", 0.05, "--slots", 64) as url:
        ours, inputs = triage(url), 2000
        callers = {"batch": ours.batch, "abatch": lambda texts: asyncio.run(ours.abatch(texts))}
        bare = 5 * inputs / timed(asyncio.run, bare_requests(url, 5 * inputs))[1]
        rates = {"Bare aiohttp": bare} | {
            name: 5 * inputs / timed(caller, tickets(inputs, name))[1] for name, caller in callers.items()
        }
    print_table(["Call", "Requests a second", "Share of 1,280"], [[n, round(r), r / 1280] for n, r in rates.items()])


def cpu_time() -> None:
    async def hub_alone(url: str, texts: list[str]) -> None:
        async def worker(client: AsyncInferenceClient) -> None:
            for text in todo:
                await client.text_generation(text, **BARE)

        todo = iter(texts)
        async with AsyncInferenceClient(url, token="unused") as client:
            await asyncio.gather(*(worker(client) for _ in range(64)))

    with stand_in() as url:
        ours = triage(url)
        _, theirs = timed(asyncio.run, hub_alone(url, tickets(5000)), clock=time.process_time)
        _, total = timed(ours.batch, tickets(1000), clock=time.process_time)
    print_table(
        ["Client", "CPU ms a request"], [["huggingface_hub alone", theirs / 5], ["batch, everything", total / 5]]
    )


def faults() -> None:
    def resident_megabytes() -> float:
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20

    def watch() -> None:
        while not finished.wait(1):
            memory.append(resident_megabytes())

    texts, memory, finished = tickets(10_000), [], threading.Event()
    with stand_in("--failure-rate", 0.2, "--slots", 1000) as url:
        ours = triage(url, timeout=0.5, cache=False)
        threading.Thread(target=watch).start()
        results = ours.batch(texts, return_exceptions=True)
        finished.set()
    with stand_in() as url:
        clean = triage(url).batch(texts)
    quarters = [round(memory[len(memory) * quarter // 4 - 1]) for quarter in (1, 2, 3, 4)]
    same = sum(
        isinstance(ours, dict) and ours["probabilities"] == theirs["probabilities"]
        for ours, theirs in zip(results, clean, strict=True)
    )
    print_table(
        ["Inputs", "Equal to the clean run", "Seconds", "MB after each quarter"],
        [[len(texts), same, len(memory), quarters]],
    )


if __name__ == "__main__":
    parts = {"latency": latency, "capacity": capacity, "cpu": cpu_time, "faults": faults}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    for part in parser.parse_args().parts:
        parts[part]()
