"""Made-up tasks and models that many tests share."""

import json
import math
import random
import re
import zlib
from dataclasses import replace

import numpy as np
from langchain_core.embeddings import Embeddings

from langchain_bayespe import TGI, BayesPEClassifier, FakeModel
from tests.servers.models import ScriptedModel
from tests.servers.tgi import TGIStandIn

TEAMS = ["billing", "technical", "sales"]
QUESTION = "Which team should handle this ticket?"


def rows(count, seed=0, mix=(1, 1, 1)):
    """Texts that spell out the probabilities from which their labels are drawn."""
    rng = np.random.default_rng(seed)
    texts, labels = [], []
    for _ in range(count):
        label = rng.choice(3, p=np.divide(mix, sum(mix)))
        evidence = 2.2 * (rng.normal(size=3) + 2.2 * np.eye(3)[label])
        probabilities = np.exp(evidence) / np.exp(evidence).sum()
        texts.append(f"ticket {seed} odds {json.dumps(probabilities.round(7).tolist())}")
        labels.append(TEAMS[label])
    return texts, labels


TOPICS = {
    "billing": ["invoice", "refund", "charged", "payment", "receipt", "overdue", "card", "price"],
    "technical": ["crash", "error", "login", "timeout", "broken", "server", "bug", "frozen"],
    "sales": ["quote", "upgrade", "discount", "trial", "contract", "seats", "demo", "plan"],
}
_FILLER = "please could you help with our the my since yesterday again today urgent thanks team account new old".split()  # noqa: SIM905


def topical(count, seed=0, noise=0.25):
    """Texts whose words give their label away. A share `noise` of those words is from any topic."""
    rng = random.Random(seed)
    labels = rng.choices(TEAMS, k=count)

    def text(label):
        topics = (rng.choice(TEAMS) if rng.random() < noise else label for _ in range(4))
        return " ".join(rng.sample([*(rng.choice(TOPICS[each]) for each in topics), *rng.sample(_FILLER, 6)], 10))

    return [*map(text, labels)], labels


def tagged(count, seed=0):
    """Texts about none, one or several teams."""
    rng = random.Random(seed)
    texts, tags = [], []
    for _ in range(count):
        tags.append(rng.sample(TEAMS, rng.choice([0, 1, 1, 2])))
        words = [word for team in tags[-1] for word in rng.sample(TOPICS[team], rng.choice([1, 2, 3, 3]))]
        texts.append(" ".join([*words, *rng.sample(_FILLER, 7)]))
    return texts, tags


def cases(count, seed=0):
    """Answers with their unsupported spans. An invented sentence has more new words, though not always."""
    rng, inputs, spans = random.Random(seed), [], []

    def word():
        return "".join(rng.choices("bcdfghklmnprstvz", k=5))

    for _ in range(count):
        facts, answer, invented = [[word() for _ in range(7)] for _ in range(3)], "", []
        for fact in facts[: rng.randint(1, 3)]:
            is_true = rng.random() < 0.8
            sentence = " ".join(word() if rng.random() < (0.08 if is_true else 0.55) else each for each in fact)
            invented += [] if is_true else [(len(answer), len(answer) + len(sentence))]
            answer += f"{sentence.capitalize()}. "
        context = [f"{' '.join(fact).capitalize()}." for fact in facts]
        inputs.append({"question": f"What of {word()} {word()}?", "context": context, "answer": answer})
        spans.append(invented)
    return inputs, spans


def finds_it(text):
    """A checker that says yes if the context holds the answer, word for word."""
    return text.rpartition("Answer: ")[2].strip(".") in text.partition("Question: ")[0]


def stated_odds(text):
    """What a model would answer for one of `rows`, with a liking for billing that a fit should remove."""
    if not (found := re.search(r"odds (\[.*?\])", text)):
        return None
    odds = np.array(json.loads(found[1])) * [4, 1, 1]
    return dict(zip(TEAMS, odds / odds.sum(), strict=True))


def classifier(model=None, **settings):
    settings = {"labels": TEAMS, "instructions": QUESTION, **settings}
    return BayesPEClassifier(model=FakeModel(stated_odds) if model is None else model, **settings)


def uncorrected(model=None, **settings):
    """A classifier that asks about its inputs and nothing else, for tests that look at every request."""
    return classifier(model, contextual_calibration=False, **settings)


def logs(**probabilities):
    """Top tokens, each a word after a space."""
    return [(f" {word}", math.log(probability)) for word, probability in probabilities.items()]


def varied_reply(prompt):
    """Top tokens that differ for every prompt, and are the same each time."""
    rng = random.Random(zlib.crc32(prompt.encode()))
    weights = [rng.random() + 0.01 for _ in TEAMS]
    return logs(**{team: 0.9 * weight / sum(weights) for team, weight in zip(TEAMS, weights, strict=True)})


def tgi_server(reply=varied_reply, **options):
    return TGIStandIn(ScriptedModel(reply), **options)


def generations(server):
    """The requests for a token that a classifier made, leaving out those that try the server out."""
    return [
        each for each in server.requests if each.path == "/generate" and not each.body["inputs"].startswith("Hello")
    ]


def read_once(labels, tree, **options):
    """One prompt's probabilities and prediction, from a server that answers `tree[reply so far]`."""

    def reply(prompt):
        so_far = prompt.rpartition("Answer:")[2]
        top = tree.get(so_far, {"<|im_end|>": 0.9, ".": 0.1})
        return [(token, math.log(probability)) for token, probability in top.items()]

    with tgi_server(reply, **{"max_top_n_tokens": 20, **options}) as server:
        single = classifier(TGI(server.url), labels=labels, method="uniform", max_prompts=1)
        prediction = single.invoke("some text")
        return dict(zip(labels, np.exp(single.label_scores(["some text"])[0, 0]), strict=True)), prediction


class WordEmbeddings(Embeddings):
    """A bag of hashed words."""

    def __init__(self, salt=""):
        self.salt = salt

    def embed_query(self, text):
        vector = np.zeros(64)
        for word in re.findall(r"[a-z]+", text.lower()):
            vector[zlib.crc32((self.salt + word).encode()) % 64] += 1
        return (vector / max(np.linalg.norm(vector), 1)).tolist()

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


class NoisyModel(FakeModel):
    """Each prompt adds noise of its own to the answer, so that several are worth asking."""

    async def read(self, prompt, labels):
        reading = await super().read(prompt, labels)
        noisy = np.add(
            reading.scores, np.random.default_rng(zlib.crc32(prompt.text.encode())).normal(0, 2, len(labels))
        )
        return replace(reading, scores=tuple(noisy - np.logaddexp.reduce(noisy)))


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
