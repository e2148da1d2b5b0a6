"""`bayespe check`."""

import time
from argparse import Namespace
from statistics import median

from langchain_bayespe import runtime
from langchain_bayespe.backends.base import Backend, ModelIdentity, Reading, RemoteBackend
from langchain_bayespe.backends.tgi import TGI
from langchain_bayespe.cli.console import Exit, show
from langchain_bayespe.cli.models import open_model
from langchain_bayespe.prediction import READABLE_MASS
from langchain_bayespe.prompts.labels import parse_labels
from langchain_bayespe.prompts.variants import build_variants
from langchain_bayespe.scoring.scorer import Scorer

_LABELS = parse_labels(["billing", "technical", "sales"])
_QUESTION = "Which team should handle this ticket?"
_TICKET = "I was charged twice for my subscription."
_ENOUGH_TOP_TOKENS = 20
_ENOUGH_INPUT_TOKENS = 2048
_ENOUGH_CAPACITY = 4


def run(args: Namespace) -> Exit:
    """Describe the model, ask it a trial question, and give advice."""
    model = open_model(args)
    scorer = runtime.run(Scorer.connect(model, cache=False))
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
    for variant in build_variants([_QUESTION], _LABELS, input_first=False, use_codes=False):
        started = time.perf_counter()
        reading = runtime.run(scorer.read(variant.render(_TICKET), variant.answers))
        trials.append((reading, time.perf_counter() - started))
    return trials


def _facts(model: Backend, identity: ModelIdentity) -> dict[str, object]:
    return {
        "Model": " ".join(filter(None, (identity.name, identity.revision, identity.precision))),
        "Top-token cap": identity.top_tokens or "none; probabilities are exact",
        "Input limit": f"{model.max_input_tokens} tokens" if isinstance(model, TGI) else "not reported",
        "Capacity": f"{model.capacity} requests at once" if isinstance(model, RemoteBackend) else "batched in process",
        "Continued replies": "yes" if identity.continues else "no",
    }


def _advice(model: Backend, identity: ModelIdentity, *, readable: bool) -> list[str]:
    advice = []
    if not readable:
        advice.append("The model named none of the labels. Use an instruction-tuned model, with thinking off.")
    if isinstance(model, TGI):
        if (identity.top_tokens or 0) < _ENOUGH_TOP_TOKENS:
            advice.append(f"Unlisted labels can only be bounded. Start TGI with --max-top-n-tokens {model.top_tokens}.")
        if (model.max_input_tokens or 0) < _ENOUGH_INPUT_TOKENS:
            advice.append("Long texts and examples won't fit. Raise --max-input-tokens if the model allows.")
    if isinstance(model, RemoteBackend) and model.capacity < _ENOUGH_CAPACITY:
        option = "--max-concurrent-requests" if isinstance(model, TGI) else "--parallel"
        advice.append(f"Prompts will wait for each other. Start the server with a higher {option}.")
    if not identity.continues:
        advice.append("Replies can't be continued, so labels that start alike get letter codes. Keep labels distinct.")
    return advice
