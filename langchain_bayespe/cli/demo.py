"""`bayespe demo`: the whole job on the sample tickets."""

import csv
from argparse import Namespace
from importlib.resources import files

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.cli.console import Exit, note, show
from langchain_bayespe.cli.models import open_embeddings, open_model
from langchain_bayespe.errors import CertificationError
from langchain_bayespe.stats import fit_combiner, metrics

_INSTRUCTION = "Which team should handle this support ticket?"
_TEAMS = {
    "billing": "charges, invoices, refunds and payment methods",
    "technical": "bugs, errors and things that don't work",
    "sales": "prices, demos and buying new plans",
}
_FITTING = slice(50)
# The baselines ask every prompt about each of these, which is slow on a CPU.
_HELD_OUT = slice(50, 150)
_MAX_ERROR = 0.2


def run(args: Namespace) -> Exit:
    """Fit, compare, certify, and show an answer and an abstention."""
    with files("langchain_bayespe").joinpath("samples/tickets.csv").open(encoding="utf-8") as file:
        tickets = list(csv.DictReader(file))
    texts, labels = [each["text"] for each in tickets], [each["label"] for each in tickets]
    triage = BayesPEClassifier(
        model=open_model(args), embeddings=open_embeddings(args), labels=_TEAMS, instructions=[_INSTRUCTION]
    )
    show(f"{_INSTRUCTION} ({', '.join(_TEAMS)})")
    show(f"The {len(texts)} sample tickets are model-written and model-labelled.")
    note(f"Fitting {args.model} on {len(texts[_FITTING])} of them...")
    triage.fit(texts[_FITTING], labels[_FITTING])
    _compare(triage, texts, labels)
    try:
        certificate = triage.certify(texts[_HELD_OUT], labels[_HELD_OUT], max_error=_MAX_ERROR)
        show(f"\nCertified on the same tickets:\n  {certificate}")
    except CertificationError:
        triage.min_confidence = 1 - _MAX_ERROR
        show(f"\nThis model earns no certificate of {_MAX_ERROR:.0%} error, so the threshold below is set by hand.")
    _show_examples(triage, texts[_HELD_OUT])
    return Exit.OK


def _compare(triage: BayesPEClassifier, texts: list[str], labels: list[str]) -> None:
    y = triage.task.rows(texts, labels).y
    fitting, held_out = triage.label_scores(texts[_FITTING]), triage.label_scores(texts[_HELD_OUT])
    methods = {
        "One raw prompt": fit_combiner(fitting[:, :1], y[_FITTING], "uniform").predict_proba(held_out[:, :1]),
        "The paper's method": fit_combiner(fitting, y[_FITTING], "paper").predict_proba(held_out),
        "Calibrated (default)": triage.predict_proba(texts[_HELD_OUT]),
    }
    show(f"\n{f'On {len(held_out)} held-out tickets':<25}  Accuracy  Calibration error (ECE)  Log loss (NLL)")
    for name, probabilities in methods.items():
        accuracy, ece, nll = (
            each(probabilities, y[_HELD_OUT]) for each in (metrics.accuracy, metrics.ece, metrics.nll)
        )
        show(f"  {name:<23}  {accuracy:>8.1%}  {ece:>23.3f}  {nll:>14.3f}")
    floor = metrics.ece_floor(methods["Calibrated (default)"])
    show(f"On so few tickets, perfect calibration would show an ECE of about {floor:.3f}.")


def _show_examples(triage: BayesPEClassifier, texts: list[str]) -> None:
    results = list(zip(texts, triage.batch(list(texts)), strict=True))
    for text, result in (pick(results, key=lambda pair: pair[1]["confidence"]) for pick in (max, min)):
        shares = ", ".join(f"{label} {share:.0%}" for label, share in result["probabilities"].items())
        show(f'\n"{text}"\n  -> {result["label"] or "abstains"} ({shares})')
