"""The classifier that the options describe: a new one, or a saved one."""

import math
from argparse import Namespace
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableLambda

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.cli.console import note
from langchain_bayespe.cli.models import model_or_none, open_embeddings
from langchain_bayespe.errors import ConfigurationError, argument
from langchain_bayespe.guarantee.sampling import split_rows
from langchain_bayespe.running import loop
from langchain_bayespe.storage.file import kind_of
from langchain_bayespe.tables.labelled import Labelled, label_key
from langchain_bayespe.tables.notes import some
from langchain_bayespe.tagger import BayesPETagger
from langchain_bayespe.task.labels import LabelValue, parse_labels

_MAX_TOKENS = 80


Built = BayesPEClassifier | BayesPETagger

_NOT_FOR_TAGS = (
    "abstain_on",
    "method",
    "max_prompts",
    "class_prior",
    "examples",
    "strategy",
    "paraphrases",
    "ordered",
    "scale",
    "tolerance",
    "unlabelled",
)


def load_classifier(args: Namespace, cache: bool | Path) -> Built:
    """The classifier or the tagger in FILE."""
    kind = BayesPETagger if kind_of(args.file) == "tagger" else BayesPEClassifier
    return kind.load(args.file, model=model_or_none(args), embeddings=open_embeddings(args), cache=cache)


def truths(labels: list[list[LabelValue]], *, tags: bool) -> list[Any]:
    """Each row's labels as `fit` takes them."""
    return [own if tags else own[0] for own in labels]


def new_classifier(args: Namespace, rows: Labelled, cache: bool | Path) -> tuple[Built, list[Any]]:
    """An unfitted one, and the rows' labels. No model is called."""
    if args.strategy and not args.examples:
        raise ConfigurationError("--strategy chooses examples. Pass --examples K too.")
    if not (args.instruction or model_or_none(args) is None):
        raise ConfigurationError("Pass --instruction, with the question that the model should answer.")
    labels = rows.known_labels(parse_labels(args.scale), may_be_new=False) if args.scale else rows.found_labels()
    counts = Counter(chain.from_iterable(labels))
    if lone := [
        f"{label} (row {row})"
        for own, row in zip(labels, rows.numbers, strict=True)
        for label in own
        if counts[label] == 1
    ]:
        note(f"These labels have only one row. Check their spelling: {some(lone)}.")
    values = args.scale or sorted(counts)
    if args.ordered and not args.scale:
        values = _all_steps(values)
    settings = {
        "model": model_or_none(args),
        "labels": dict.fromkeys(values, "") | _by_label(dict(args.describe or ()), values, "--describe"),
        "members": args.members,
        "embeddings": open_embeddings(args),
        "min_confidence": args.min_confidence,
        "cache": cache,
    }
    if args.tags:
        if given := [argument(option) for option in _NOT_FOR_TAGS if getattr(args, option, None)]:
            raise ConfigurationError(f"--tags doesn't go with {', '.join(given)}.")
        return BayesPETagger(
            **settings, instructions=" ".join(args.instruction or ()), errors=args.errors or "exact"
        ), labels
    if args.errors:
        raise ConfigurationError("--errors is for --tags.")
    classifier = BayesPEClassifier(
        **settings,
        class_prior=args.class_prior and _by_label(args.class_prior, values, "--class-prior"),
        instructions=args.instruction or [],
        abstain_on=list(_by_label(dict.fromkeys(args.abstain_on or ()), values, "--abstain-on")),
        method=args.method or "calibrated",
        max_prompts=args.max_prompts,
        ordered=bool(args.ordered or args.scale),
        tolerance=args.tolerance or 0,
    )
    return classifier, truths(labels, tags=False)


def _all_steps(found: list[Any]) -> list[int]:
    """A step that no row has still counts toward a tolerance."""
    if not all(type(each) is int for each in found):
        raise ConfigurationError(
            f"The labels are not numbers, so give their order, as in --scale {','.join(map(str, found[:3]))}."
        )
    steps = range(found[0], found[-1] + 1, math.gcd(*(each - found[0] for each in found)))
    if len(steps) > 3 * len(found):
        raise ConfigurationError(f"The labels {some(found)} are far from evenly spaced. List the steps with --scale.")
    return list(steps)


def _by_label(given: dict[str, Any], labels: list[LabelValue], option: str) -> dict[LabelValue, Any]:
    known = {label_key(str(label)): label for label in labels}
    if unknown := [name for name in given if label_key(name) not in known]:
        raise ConfigurationError(f"{option} names {some(unknown)}, but the labels are {some(list(map(str, labels)))}.")
    return {known[label_key(name)]: value for name, value in given.items()}


def with_better_prompts(
    classifier: Built, args: Namespace, rows: Labelled, labels: list[Any], *, hold_out: bool
) -> Built:
    """The classifier with paraphrases and examples. With `hold_out`, most rows are kept from being examples."""
    if isinstance(classifier, BayesPETagger):
        return classifier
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
