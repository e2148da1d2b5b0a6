"""The library's own time for an input, for each feature through each interface. The model is a fake that takes none."""

import asyncio
import csv
import io
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel

from benchmarks.overheads import Instant, classifier, fitted, one_by_one, rows
from benchmarks.tasks import print_table, timed
from langchain_bayespe import (
    BayesPETagger,
    ClaimCheck,
    GroundingMiddleware,
    InputGuardMiddleware,
    RAGGuard,
    ReviewQueue,
    cli,
)

SIZES = (300, 3000)
RNG = np.random.default_rng(0)
WORDS = ["".join(RNG.choice(list("abcdefghiklmnoprstu"), 6)) for _ in range(5000)]


def prose(sentences: int) -> str:
    return " ".join(" ".join(RNG.choice(WORDS, 14)).capitalize() + "." for _ in range(sentences))


def milliseconds(work, inputs: list) -> float:
    return 1000 * timed(work, inputs, clock=time.process_time)[1] / len(inputs)


def features(folder: Path) -> dict:
    """Each with a function that makes so many new inputs."""
    passages, (texts, labels) = [Document(prose(8)) for _ in range(4)], rows(200, 48, "fit")
    llm = FakeListChatModel(responses=[passages[0].page_content[:300]])
    check = ClaimCheck(Instant(), min_confidence=0.0)

    def tickets(count: int) -> list:
        return [f"{prose(1)} {text}" for text in rows(count)[0]]

    def cases(count: int, copies: int = 1) -> list:
        return [
            {"question": each, "context": passages * copies, "answer": prose(5)} for each in tickets(count // copies)
        ]

    def chats(count: int) -> list:
        return [{"messages": [("user", each)]} for each in tickets(count // 10)]

    guard = RAGGuard(retriever=lambda _: passages, answer_chain=lambda _: prose(5), model=Instant(), min_confidence=0.0)
    return {
        "A classifier": (fitted(), tickets),
        "The same, on 3,000 words": (fitted(), lambda count: [prose(214) for _ in range(count // 10)]),
        "The same, with a review queue": (ReviewQueue(folder / "queue").watch(fitted()), tickets),
        "A scale": (classifier(5, ordered=True).fit(*rows(50, 5, "fit")), tickets),
        "A tagger, 48 tags": (BayesPETagger(Instant(), labels[:48], "Which?").fit(texts, [*zip(labels)]), tickets),
        "`ClaimCheck`, 5 claims and 4 passages": (check, cases),
        "The same, with 40 passages": (check, partial(cases, copies=10)),
        "`RAGGuard`": (guard, tickets),
        "An agent": (create_agent(llm), chats),
        "With `InputGuardMiddleware`": (
            create_agent(llm, middleware=[InputGuardMiddleware(fitted(), allow=labels[:3])]),
            chats,
        ),
        "With `GroundingMiddleware`": (create_agent(llm, middleware=[GroundingMiddleware(check)]), chats),
    }


def in_python(folder: Path) -> None:
    table, (small, large) = [], SIZES
    for name, (runnable, make) in features(folder).items():
        runnable.batch(make(20))
        stream = getattr(runnable, "stream_sentences", runnable.stream)
        ways = (
            (partial(one_by_one, runnable), small),
            (lambda inputs, stream=stream: [[*stream(each)] for each in inputs], small),
            (runnable.batch, small),
            (runnable.batch, large),
            (lambda inputs, runnable=runnable: asyncio.run(runnable.abatch(inputs)), large),
        )
        table.append([name, *(milliseconds(work, make(count)) for work, count in ways)])
    print_table(["Milliseconds an input", "`invoke`", "`stream`", "`batch`", "Ten times as many", "`abatch`"], table)


def on_the_command_line(folder: Path) -> None:
    table = []
    for count in (300, *(10 * each for each in SIZES)):
        data, other, saved = (str(folder / f"{count}-{name}") for name in ("a.csv", "b.csv", "c.json"))
        for path in (data, other):
            with Path(path).open("w", newline="") as file:
                lines = ([f"{prose(1)} {label}", label] for label in rows(count)[1])
                csv.writer(file).writerows([["text", "label"], *lines])
        commands = (
            ["fit", data, "--max-error", "10%", "--out", saved],
            ["predict", saved, other, "--out", f"{other}.csv", "--queue", f"{other}.sqlite"],
            ["compare", saved, saved, other],
            ["label", data, "--max-error", "5%"],
        )
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as log:
            runs = [timed(cli.main, [*each, "--model", "none"], clock=time.process_time) for each in commands]
        assert not any(status for status, _ in runs), log.getvalue()
        table.append([count, *(seconds for _, seconds in runs)])
    print_table(["Rows; seconds with no model", *(f"`{each[0]}`" for each in commands)], table[1:])


if __name__ == "__main__":
    for part in (in_python, on_the_command_line):
        with tempfile.TemporaryDirectory() as name:
            part(Path(name))
