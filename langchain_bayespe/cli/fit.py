"""`bayespe fit`."""

import shutil
from argparse import Namespace
from collections import Counter
from itertools import chain, compress
from pathlib import Path
from typing import Any

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.cli.building import Built, new_classifier, with_better_prompts
from langchain_bayespe.cli.console import Exit, show
from langchain_bayespe.cli.paths import check_outputs
from langchain_bayespe.errors import CertificationError, ModelUnavailableError
from langchain_bayespe.guarantee.ledger import Try
from langchain_bayespe.review.queue import ReviewQueue
from langchain_bayespe.storage.file import read_tries, write_tries
from langchain_bayespe.tables.labelled import Labelled, read_labelled, read_unlabelled
from langchain_bayespe.tables.source import Source
from langchain_bayespe.task.inputs import field_names, to_text


def run(args: Namespace) -> Exit:
    """Fit and save. Until that succeeds, the scores paid for stay in a folder beside the output."""
    check_outputs(args)
    rows, more = read_labelled(Source.of(args), tags=bool(args.tags)), dict[str, Any]()
    if args.unlabelled:  # Only --text-column applies to it, of the options for reading DATA.
        more["unlabelled"] = read_unlabelled(
            Source(args.unlabelled, args.text_column), field_names(rows.inputs[0])
        ).inputs
    queue = args.queue and ReviewQueue(args.queue)
    unfinished: Path = args.out.with_name(f"{args.out.name}.unfinished")
    cache: Path = args.cache or unfinished / "scores.sqlite"
    # The guarantee allows for earlier tries on the same rows only if it knows of them.
    tries = unfinished / "tries.json"
    classifier, labels = new_classifier(args, rows, cache)
    classifier.resume_tries([Try.model_validate(each) for each in read_tries(tries)])
    try:
        with rows.named_in_errors():
            classifier = with_better_prompts(classifier, args, rows, labels, hold_out=args.max_error is not None)
            classifier.fit(rows.inputs, labels, max_error=args.max_error, groups=rows.groups, **more)
    except (CertificationError, ModelUnavailableError, KeyboardInterrupt) as error:
        if spent := classifier.ledger.tries:
            write_tries(tries, [each.model_dump() for each in spent])
        if isinstance(error, CertificationError) and error.fitted:  # Not to --out, where it might be deployed.
            unfinished.mkdir(exist_ok=True)
            error.fitted.save(uncertified := unfinished / "uncertified.json")
            error.add_note(f"It is in {uncertified}.")
        if cache.exists():
            error.add_note(f"Nothing was saved to {args.out}. The next run reuses the model's scores from {cache}.")
        raise
    classifier.save(args.out)
    if queue:
        _keep(queue, rows, labels)
    shutil.rmtree(unfinished, ignore_errors=True)
    _summarise(classifier, labels, args.out)
    return Exit.OK


def _keep(queue: ReviewQueue, rows: Labelled, labels: list[Any]) -> None:
    """Running the same fit again adds nothing."""
    known = {to_text(each.input) for each in queue._store.rows("origin = 'given'")}
    is_new = [to_text(each) not in known for each in rows.inputs]
    queue.add(rows.only(is_new).inputs, compress(labels, is_new), groups=rows.only(is_new).groups)


def _summarise(classifier: Built, labels: list[Any], path: Path) -> None:
    counts = ", ".join(
        f"{label} ({count})" for label, count in sorted(Counter(chain(*labels) if classifier.tags else labels).items())
    )
    show(f"Read {len(labels):,} labelled rows: {counts}")
    if isinstance(classifier, BayesPEClassifier) and classifier.ensemble.uses_scores:
        show("Prompt weights: " + ", ".join(f"{weight:.2f}" for weight in classifier.weights))
    if classifier.certificate:
        show(classifier.certificate)
    elif classifier.min_confidence is None:
        show("Has no threshold; to abstain when unsure, fit with --max-error")
    else:
        show(f"Abstains below a confidence of {classifier.min_confidence:g}, with no certificate")
    show(f"Saved to {path}")
