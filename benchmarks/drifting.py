"""Weeks of made-up traffic through a review queue. An input is a key, whose embedding is its intent plus noise."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from langchain_core.embeddings import Embeddings

from langchain_bayespe import BayesPEClassifier, CertificationError, ReviewQueue

INTENTS, MAX_ERROR, WEEKLY = ["a", "b", "c", "new"], 0.1, 200


class World(Embeddings):
    def __init__(self, seed: int) -> None:
        self.rng, self.vectors = np.random.default_rng(seed), {}

    def draw(self, week: int, count: int) -> tuple[list[str], list[str]]:
        mix = np.array([3 - 0.2 * week, 2, 1 + 0.2 * week, 1.5 * (week >= 3)])
        y = self.rng.choice(4, count, p=mix / mix.sum())
        keys = ["".join(each) for each in self.rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (count, 12))]
        self.vectors.update(zip(keys, 2.2 * np.eye(4, 8)[y] + self.rng.normal(size=(count, 8)), strict=True))
        return keys, [INTENTS[each] for each in y]

    def embed_query(self, text: str) -> list[float]:
        return self.vectors.get(text, np.ones(8))

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [*map(self.embed_query, texts)]


def outcome(version: BayesPEClassifier, world: World, week: int) -> tuple[float, float]:
    """The share of a week's traffic that is accepted, and the share of those that are wrong."""
    keys, labels = world.draw(week, 4000)
    ensemble, vectors = version.ensemble, {"embeddings": world.embed_documents(keys)}
    probabilities = ensemble.policy.replay(np.empty((len(keys), *ensemble.policy.shape)), vectors)[0]
    familiar = ensemble.policy.stages[0].is_familiar(vectors)
    accepted = familiar & version.gate.accepts(probabilities.argmax(axis=1), probabilities.max(axis=1))
    wrong = np.array(version.task.values)[probabilities.argmax(axis=1)] != labels
    return accepted.mean(), wrong[accepted].mean()


def simulate(seed: int) -> tuple[bool, float, float]:
    """Whether any version's certificate was false, and what the last and the first version accept in the last week.

    Reviewers skip 2% of the rows that were answered wrongly, and no others.
    """
    world, versions, any_false = World(seed), [], False
    version = BayesPEClassifier(
        model=None, labels=INTENTS[:3], embeddings=world, members=["embeddings"], min_confidence=0.5
    )
    with tempfile.TemporaryDirectory() as folder:
        queue = ReviewQueue(Path(folder) / "queue")
        queue.add(*(first := world.draw(0, 15)))
        version.fit(*first)
        for week in range(10):
            keys, labels = world.draw(week, WEEKLY)
            answers = queue.watch(version, share=1).batch(keys)
            if week == 3:
                queue.add_label("new")
            for review in queue.pending(10 * WEEKLY):
                if review.input in keys:
                    row = keys.index(review.input)
                    if answers[row]["label"] in (None, labels[row]) or world.rng.random() > 0.02:
                        queue.resolve(review.id, labels[row])
            with suppress(CertificationError):
                versions.append(version := queue.refit(version, max_error=MAX_ERROR))
                any_false |= outcome(version, world, week)[1] > MAX_ERROR
    return any_false, *(outcome(each, world, 9)[0] if versions else 0 for each in (version, (versions or [version])[0]))
