"""Tickets whose true label odds are known, and the ways in which rows of them go wrong."""

import re
import string
import zlib
from contextlib import suppress
from functools import cache

import numpy as np
from langchain_core.embeddings import Embeddings

from langchain_bayespe import BayesPEClassifier, CertificationError, FakeModel

LABELS = ["billing", "technical", "sales"]
MAX_ERROR = 0.1
THANKS = "Thanks"
_WORDS = ["".join(word) for word in np.random.default_rng(0).choice(list(string.ascii_lowercase), (3000, 5))]


@cache
def odds(key):
    """A ticket's true label odds, which follow from the key that it starts with."""
    rng = np.random.default_rng(zlib.crc32(key.encode()))
    evidence = np.exp(1.6 * (rng.normal(size=3) + 1.6 * np.eye(3)[rng.integers(3)]))
    return evidence / evidence.sum()


def odds_of(text, thanks=(1.0, 0.0, 0.0)):
    return odds(key[0]) if (key := re.search(r"Q[a-z]{10}", text)) else np.array(thanks)


class Words(Embeddings):
    """Wide enough to learn a ticket's label by heart."""

    def embed_query(self, text):
        return np.bincount([zlib.crc32(word.encode()) % 256 for word in re.findall(r"\w+", text)], minlength=256)

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


def tickets(rng, count):
    texts = [
        f"Q{words[0]}{' '.join(words[1:])}"
        for words in ([_WORDS[n] for n in row] for row in rng.integers(3000, size=(count, 12)))
    ]
    return [(text, LABELS[rng.choice(3, p=odds_of(text))]) for text in texts]


def with_typo(rng, text):
    place = rng.integers(12, len(text))
    return text[:place] + text[place + 1 :]


def threads(rng):
    """Each message shares little text with the others, but has their odds and their label."""
    return [
        (f"{text[:11]} {' '.join(_WORDS[n] for n in rng.integers(3000, size=8))}", label, thread)
        for thread, (text, label) in enumerate(tickets(rng, 150))
        for _ in range(rng.geometric(0.3))
    ]


def frequent(rng, wrong):
    """A fifth of traffic is one message, which the model calls billing."""
    truth = ["billing", "sales"]
    return [(THANKS, truth[int(rng.random() < wrong)]) if rng.random() < 0.2 else row for row in tickets(rng, 500)]


SCENARIOS = {
    "Clean rows": lambda rng: tickets(rng, 500),
    "Five exact copies": lambda rng: tickets(rng, 150) * 5,
    "Re, Fwd and a period": lambda rng: [
        (form.format(text), label) for text, label in tickets(rng, 150) for form in ("{}", "Re: {}", "Fwd: {}", "{}.")
    ],
    "Typos and reference numbers": lambda rng: [
        (f"{with_typo(rng, text)} #{rng.integers(1000)}", label)
        for text, label in tickets(rng, 150)
        for _ in range(rng.integers(1, 7))
    ],
    "Threads, with groups": threads,
    "A frequent message, always right": lambda rng: frequent(rng, 0.0),
    "A frequent message, often wrong": lambda rng: frequent(rng, 0.2),
    "Sorted by label": lambda rng: sorted(tickets(rng, 500), key=lambda row: row[1]),
    # The later a ticket, the harder.
    "Sorted by time": lambda rng: sorted(tickets(rng, 500), key=lambda row: -odds_of(row[0]).max()),
}
_THANKS_ODDS = {"A frequent message, always right": (1.0, 0.0, 0.0), "A frequent message, often wrong": (0.8, 0.0, 0.2)}
_TRAFFIC = [text for text, _ in tickets(np.random.default_rng(10**6), 1500)]


def simulate(scenario, seed, *, one_set, with_groups=True):
    """The true share accepted and the true error among it, or `None` if there is no certificate.

    With `one_set`, `fit` splits the scenario's rows. Otherwise it is fitted on clean ones, and certified on those.
    """
    rng = np.random.default_rng(seed)
    texts, labels, *groups = zip(*SCENARIOS[scenario](rng), strict=True)
    options = {"max_error": MAX_ERROR} | ({"groups": groups[0]} if groups and with_groups else {})
    model = FakeModel(lambda text: dict(zip(LABELS, odds_of(text, (0.98, 0.01, 0.01)), strict=True)))
    triage = BayesPEClassifier(
        model=model, labels=LABELS, instructions=["Which team?", "Who?"], embeddings=Words(), max_prompts=1, cache=False
    )
    with suppress(CertificationError):
        if one_set:
            triage.fit(texts, labels, **options)
        else:
            triage.fit(*zip(*tickets(rng, 50), strict=True)).certify(texts, labels, **options)
        traffic = _TRAFFIC + [THANKS] * (375 if scenario in _THANKS_ODDS else 0)
        results = triage.batch(traffic)
        truth = np.array([odds_of(text, _THANKS_ODDS.get(scenario)) for text in traffic])
        errors = 1 - truth[np.arange(len(traffic)), [LABELS.index(triage.answer_of(each)) for each in results]]
        accepted = np.array([each["label"] is not None for each in results])
        return accepted.mean(), errors[accepted].mean()
    return None
