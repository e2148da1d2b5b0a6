"""The public tasks: a folder of `<task>.jsonl` files, each row with a `label` and its text fields.

Rows from `DEVELOPMENT` on serve to choose the built-in wordings and defaults. Earlier rows measure them.
"""

import argparse
import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from langchain_core.embeddings import Embeddings
from langchain_huggingface import HuggingFaceEmbeddings

from langchain_bayespe import BayesPEClassifier

EXAMPLES = range(500, 700)
DEVELOPMENT = 700
WORDS = 20

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
FAIR_TASKS = ("sst2", "agnews", "trec", "rte", "cola")
PAPER_TASKS = ("sst2", "trec", "amazon", "dbpedia", "sms", "youtube", "imdb", "yahoo", "snli", "mrpc")

INSTRUCTIONS = {
    "agnews": "What is the topic of this news article?",
    "amazon": "What is the sentiment of this product review?",
    "banking77": "What does this bank customer need help with?",
    "clinc": "What does this bank customer want to do?",
    "cola": "Is this sentence grammatically acceptable English?",
    "dbpedia": "What kind of thing does this encyclopedia entry describe?",
    "imdb": "What is the sentiment of this movie review?",
    "mrpc": "Is the second sentence a paraphrase of the first?",
    "rte": "Does the premise entail the hypothesis?",
    "sms": "Is this text message spam?",
    "snli": "How does the hypothesis relate to the premise?",
    "squad2": "Does the context answer the question?",
    "sst2": "What is the sentiment of this movie review?",
    "sst5": "What is the sentiment of this movie review?",
    "trec": "What type of answer does this question ask for?",
    "yahoo": "What is the topic of this question?",
    "youtube": "Is this YouTube comment spam?",
}


@dataclass
class Task:
    name: str
    instruction: str
    labels: list[str]
    inputs: list[str | dict[str, str]]
    y: np.ndarray

    def rows(self, indices) -> tuple[list, list[str]]:
        """The inputs and labels of these rows."""
        return [self.inputs[row] for row in indices], [self.labels[self.y[row]] for row in indices]


def read_rows(folder: Path, name: str) -> list[dict]:
    return [json.loads(line) for line in (folder / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


def load_task(folder: Path, name: str, words: int | None = WORDS) -> Task:
    """The task, with each field cut to `words` words."""
    rows = read_rows(folder, name)
    answers = [row.pop("label") for row in rows]
    labels = sorted(set(answers))
    fields = [
        {key: " ".join(text.split()[:words]) for key, text in row.items() if isinstance(text, str)} for row in rows
    ]
    inputs = [row.get("text", row) for row in fields]
    return Task(name, INSTRUCTIONS[name], labels, inputs, np.array([labels.index(each) for each in answers]))


def classifier_for(task: Task, model, cache: Path | bool, *, shots: int = 0, **settings) -> BayesPEClassifier:
    """The default ensemble for the task. Examples come from rows that no benchmark fits or tests on."""
    settings = {"instructions": task.instruction, **settings}
    classifier = BayesPEClassifier(model=model, labels=task.labels, cache=cache, **settings)
    return classifier.with_demonstrations(*task.rows(EXAMPLES), k=shots) if shots else classifier


def command_line(description: str) -> argparse.ArgumentParser:
    """The arguments that benchmarks on the public tasks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of <task>.jsonl files")
    parser.add_argument("--cache", type=Path, default=Path(".cache/scores.sqlite"), help="lets a run resume")
    return parser


def print_table(header: list[str], rows: list[list]) -> None:
    """A Markdown table, with floats to three decimals."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print(flush=True)


def run_parts(description: str, *parts, **options) -> None:
    """Run the parts that the command line names, or all. `options` are more arguments, with their defaults."""
    named, parser = {part.__name__: part for part in parts}, command_line(description)
    parser.add_argument("--parts", nargs="+", choices=named, default=named)
    for name, default in options.items():
        parser.add_argument(
            f"--{name}", default=default, **{"nargs": "+"} if default is None else {"type": type(default)}
        )
    arguments = parser.parse_args()
    for name in arguments.parts:
        named[name](arguments)


def with_mean(rows: list[list]) -> list[list]:
    """A table's rows, and one more with the mean of each column."""
    return [*rows, ["Mean", *np.mean([row[1:] for row in rows], axis=0)]]


def timed(work, *arguments, clock=time.perf_counter, **options) -> tuple:
    """The work's result, and the seconds that it took."""
    start = clock()
    return work(*arguments, **options), clock() - start


class RememberedEmbeddings(Embeddings):
    """all-MiniLM-L6-v2, computing each text once over the many draws of a benchmark."""

    def __init__(self) -> None:
        self._model = HuggingFaceEmbeddings(model_name=EMBEDDER)
        self._vectors: dict[str, list[float]] = {}

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        if new := [text for text in texts if text not in self._vectors]:
            self._vectors.update(zip(new, self._model.embed_documents(new), strict=True))
        return [self._vectors[text] for text in texts]

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]


def draws(rows: int, count: int = 10, fitting: int = 50) -> list[list[np.ndarray]]:
    """Seeded splits of the first rows into fitting and test rows."""
    return [np.split(np.random.default_rng(seed).permutation(rows), [fitting]) for seed in range(count)]
