"""`bayespe check`."""

import time
from argparse import Namespace
from statistics import median

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.connection import Scorer
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import READABLE_MASS, Reading
from langchain_bayespe.cli.console import Exit, show
from langchain_bayespe.cli.models import open_model
from langchain_bayespe.prompts.variants import build_variants
from langchain_bayespe.running import loop
from langchain_bayespe.task.labels import parse_labels
from langchain_bayespe.task.task import Task

_TASK = Task(parse_labels(["billing", "technical", "sales"]))
_QUESTION = "Which team should handle this ticket?"
_TICKET = "I was charged twice for my subscription."


def run(args: Namespace) -> Exit:
    """Describe the model, ask it a trial question, and give advice."""
    model = loop.run(open_model(args).resolve())
    scorer = loop.run(model.connection.scorer(cache=False))
    readings, seconds = zip(*_trials(scorer), strict=True)
    best: Reading = max(readings, key=lambda reading: reading.mass)
    readable = best.mass >= READABLE_MASS
    verdict = "readable" if readable else f"unreadable, as it began {best.said!r}"
    facts = _facts(model, scorer.identity) | {
        "Trial question": f"{verdict} ({best.mass:.0%} of the probability is on the labels)",
        "Latency": f"{median(seconds) * 1000:.0f} ms a prompt",
    }
    for name, fact in facts.items():
        show(f"{name:<19}{fact}")
    advice = _advice(model, scorer.identity, readable=readable)
    show("\n- ".join(["\nTo change:", *advice]) if advice else "\nNothing to change.")
    return Exit.OK if readable else Exit.NOT_MET


def _trials(scorer: Scorer) -> list[tuple[Reading, float]]:
    trials = []
    for variant in build_variants([_QUESTION], _TASK, input_first=False, use_codes=False):
        started = time.perf_counter()
        reading = loop.run(scorer.read(variant.render(_TICKET), variant.answers))
        trials.append((reading, time.perf_counter() - started))
    return trials


def _facts(model: Backend, identity: ModelIdentity) -> dict[str, object]:
    return {
        "Model": " ".join(filter(None, (identity.name, identity.revision, identity.precision))),
        "Top-token cap": identity.top_tokens or "none; probabilities are exact",
        **model.facts(identity),
        "Continued replies": "yes" if identity.continues else "no",
    }


def _advice(model: Backend, identity: ModelIdentity, *, readable: bool) -> list[str]:
    advice = model.advice(identity)
    if not readable:
        advice.insert(0, "The model named none of the labels. Use an instruction-tuned model, with thinking off.")
    if not identity.continues:
        advice.append("Replies can't be continued, so labels that start alike get letter codes. Keep labels distinct.")
    return advice
