"""The classifier that the options describe: a new one, or a saved one."""

from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableLambda

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.cli.console import note, some
from langchain_bayespe.cli.models import model_or_none, open_embeddings
from langchain_bayespe.cli.reading.labelled import Labelled, label_key
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.guarantee.sampling import split_rows
from langchain_bayespe.running import loop
from langchain_bayespe.task.labels import LabelValue

_MAX_TOKENS = 80


def load_classifier(args: Namespace, cache: bool | Path) -> BayesPEClassifier:
    """The classifier in FILE."""
    return BayesPEClassifier.load(args.file, model=model_or_none(args), embeddings=open_embeddings(args), cache=cache)


def new_classifier(args: Namespace, rows: Labelled, labels: list[LabelValue], cache: bool | Path) -> BayesPEClassifier:
    """An unfitted classifier. No model is called."""
    if args.strategy and not args.examples:
        raise ConfigurationError("--strategy chooses examples. Pass --examples K too.")
    if not (args.instruction or model_or_none(args) is None):
        raise ConfigurationError("Pass --instruction, with the question that the model should answer.")
    counts = Counter(labels)
    if lone := [f"{label} (row {row})" for label, row in zip(labels, rows.numbers, strict=True) if counts[label] == 1]:
        note(f"These labels have only one row. Check their spelling: {some(lone)}.")
    values = sorted(counts)
    return BayesPEClassifier(
        model=model_or_none(args),
        labels=dict.fromkeys(values, "") | _by_label(dict(args.describe or ()), values, "--describe"),
        class_prior=args.class_prior and _by_label(args.class_prior, values, "--class-prior"),
        instructions=args.instruction or [],
        members=args.members,
        abstain_on=list(_by_label(dict.fromkeys(args.abstain_on or ()), values, "--abstain-on")),
        embeddings=open_embeddings(args),
        method=args.method or "calibrated",
        max_prompts=args.max_prompts,
        min_confidence=args.min_confidence,
        cache=cache,
    )


def _by_label(given: dict[str, Any], labels: list[LabelValue], option: str) -> dict[LabelValue, Any]:
    known = {label_key(str(label)): label for label in labels}
    if unknown := [name for name in given if label_key(name) not in known]:
        raise ConfigurationError(f"{option} names {some(unknown)}, but the labels are {some(list(map(str, labels)))}.")
    return {known[label_key(name)]: value for name, value in given.items()}


def with_better_prompts(
    classifier: BayesPEClassifier, args: Namespace, rows: Labelled, labels: list[LabelValue], *, hold_out: bool
) -> BayesPEClassifier:
    """The classifier with paraphrases and examples. With `hold_out`, most rows are kept from being examples."""
    if args.paraphrases:
        # It decodes greedily, so a second run gets the same wordings and finds their scores in the cache.
        model = loop.run(classifier.ensemble.backend.resolve())
        writer: RunnableLambda[Any, str] = RunnableLambda(lambda request: loop.run(model.write(request, _MAX_TOKENS)))
        classifier = classifier.with_paraphrases(writer, args.paraphrases)
        note("\n  ".join(["The instructions are:", *classifier.instructions]))
    if args.examples:
        pool = list(range(len(labels)))
        if hold_out:
            pool = split_rows(classifier.parse_rows(rows.inputs, labels, rows.groups), seed=0)[0].positions
        classifier = classifier.with_demonstrations(
            [rows.inputs[row] for row in pool], [labels[row] for row in pool], args.examples, args.strategy or "random"
        )
    return classifier
