"""`bayespe demo`: the whole job on the sample tickets."""

import csv
from argparse import Namespace

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.cli.console import Exit, note, show
from langchain_bayespe.cli.models import model_or_none, open_embeddings
from langchain_bayespe.errors import CertificationError
from langchain_bayespe.samples import TICKETS
from langchain_bayespe.task.prediction import Prediction

# Two prompts in place of the usual five, to be quick on a laptop.
_INSTRUCTIONS = ["Which team should handle this support ticket?", "What is this customer's message about?"]
_TEAMS = {
    "billing": "charges, invoices, refunds and payment methods",
    "technical": "bugs, errors and things that don't work",
    "sales": "prices, demos and buying new plans",
}
_LABELLED, _NEW = slice(300), slice(300, 400)
_OFF_TOPIC = "Roast the chicken with lemon and thyme for about an hour."
_MAX_ERROR = 0.1
# The certificate may raise the threshold from here, and never lowers it.
_FLOOR = 0.7


def run(args: Namespace) -> Exit:
    """Fit, certify, try new tickets, and show an answer and two abstentions."""
    with TICKETS.open(encoding="utf-8") as file:
        tickets = list(csv.DictReader(file))
    texts, labels = [each["text"] for each in tickets], [each["label"] for each in tickets]
    triage = BayesPEClassifier(
        model=model_or_none(args),
        embeddings=open_embeddings(args),
        labels=_TEAMS,
        instructions=_INSTRUCTIONS,
        min_confidence=_FLOOR,
    )
    show(f"{_INSTRUCTIONS[0]} ({', '.join(_TEAMS)})")
    show(f"The {len(texts)} sample tickets are model-written and model-labelled.")
    note(f"Fitting and certifying {args.model} on {len(texts[_LABELLED])} of them...")
    try:
        triage.fit(texts[_LABELLED], labels[_LABELLED], max_error=_MAX_ERROR)
        show(f"\nCertified: {triage.certificate}")
    except CertificationError:
        show(f"\nThis model earns no certificate of {_MAX_ERROR:.0%} error, so the threshold is set by hand.")

    new = texts[_NEW]
    predictions = triage.batch(list(new))
    right = [each["label"] == label for each, label in zip(predictions, labels[_NEW], strict=True) if each["label"]]
    calls = sum(each["calls"] for each in predictions) / len(new)
    show(
        f"On {len(new)} other tickets: {len(right)} answered, {right.count(False)} wrongly, at {calls:.1f} calls each."
    )
    ranked = sorted(zip(new, predictions, strict=True), key=lambda pair: pair[1]["confidence"])
    _show("A clear ticket", *ranked[-1])
    _show("A doubtful one", *ranked[0])
    _show("An off-topic one", _OFF_TOPIC, triage.invoke(_OFF_TOPIC))
    return Exit.OK


def _show(title: str, text: str, prediction: Prediction) -> None:
    shares = ", ".join(f"{label} {share:.0%}" for label, share in prediction["probabilities"].items())
    outcome = prediction["label"] or f"abstains: {prediction['abstain_reason']}"
    show(f'\n{title}: "{text}"\n  -> {outcome} ({shares})')
