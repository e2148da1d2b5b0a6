"""`bayespe label`."""

from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.cli.building import load_classifier
from langchain_bayespe.cli.console import Exit, note, show
from langchain_bayespe.cli.models import model_or_none, open_embeddings
from langchain_bayespe.cli.paths import check_outputs
from langchain_bayespe.display import percent
from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.review.first_labels import Progress, advance
from langchain_bayespe.review.queue import ReviewQueue
from langchain_bayespe.stats.arguments import check_share
from langchain_bayespe.tables.labelled import by_spelling, label_key, read_unlabelled
from langchain_bayespe.tables.source import Source
from langchain_bayespe.task.labels import parse_labels

_FEWEST_ROWS = 20


def run(args: Namespace) -> Exit:
    """Read what was filled in, say where things stand, and write the next sheet."""
    if args.data == "-":
        raise ConfigurationError("label keeps its progress beside DATA, so it needs a file and not standard input.")
    data = Path(args.data)
    args.to_label, args.out = (
        args.to_label or data.with_suffix(".to-label.xlsx"),
        args.out or data.with_suffix(".classifier.json"),
    )
    check_outputs(args)
    with data.open("rb") as file:
        is_queue = file.read(15) == b"SQLite format 3"
    return _review(ReviewQueue(data), args) if is_queue else _start(data.with_suffix(".labels.sqlite"), args)


def _start(state: Path, args: Namespace) -> Exit:
    if args.max_error is None:
        raise ConfigurationError("Pass --max-error, the share of wrong answers that you can accept, such as 5%.")
    check_share("max_error", args.max_error)
    model, embeddings = model_or_none(args), open_embeddings(args)
    if model and not args.instruction:
        raise ConfigurationError("Pass --instruction, with the question that the model should answer.")
    rows = read_unlabelled(Source.of(args))
    if len(rows.inputs) < _FEWEST_ROWS:
        raise InputError(f"{rows.name} has {len(rows.inputs)} rows with a text. It takes a few hundred.")
    queue = ReviewQueue(state)
    if args.labels:
        queue._offer(parse_labels(args.labels), several=False)
    _read(queue, args.to_label)
    _take_back_typos(queue)

    def make(filled_in: list[Any]) -> BayesPEClassifier | None:
        labels = queue._labels or sorted({label_key(each): each for each in filled_in}.values())
        settings = {"instructions": args.instruction or [], "cache": args.cache or state.with_suffix(".scores")}
        return (
            BayesPEClassifier(model=model, embeddings=embeddings, labels=labels, **settings)
            if len(labels) > 1
            else None
        )

    progress = advance(queue, rows.inputs, rows.groups, make, args.max_error, args.rows)
    if progress.certified:
        progress.certified.save(args.out)
    queue._write(args.to_label, list(progress.next_rows))
    _summarise(progress, args)
    return Exit.OK


def _take_back_typos(queue: ReviewQueue) -> None:
    """Any label is taken until --labels is given. Rows whose label is then none of those are handed out again."""
    known, resolved = by_spelling(queue._labels), queue._store.rows("label IS NOT NULL")
    if counts := Counter(str(each.label) for each in resolved):
        show("Labels: " + ", ".join(f"{label} ({count})" for label, count in counts.most_common()))
    for each in resolved:
        if known and label_key(str(each.label)) not in known:
            note(f"{each.label!r} is not one of --labels, so its row is handed out again.")
            queue._store.query("UPDATE rows SET label = NULL, in_sheet = NULL WHERE id = ?", each.id)


def _summarise(progress: Progress, args: Namespace) -> None:
    show(
        f"Labelled so far: {progress.fitting:,} rows to fit on, and {progress.certifying:,} random ones to certify on."
    )
    if progress.certified:
        show(f"{progress.certified.certificate}. Saved to {args.out}.")
    elif progress.automatable is not None:
        show(
            f"About {progress.automatable:.0%} of rows could be answered now with at most {percent(args.max_error)} "
            f"wrong. That is an estimate, and not yet certified."
        )
    for more, share in progress.outlook.items():
        show(f"With {more} more labels, expect about {share:.0%} under a certificate.")
    _hand_out(len(progress.next_rows), args.to_label)


def _review(queue: ReviewQueue, args: Namespace) -> Exit:
    if (args.file is None) != (args.max_error is None):
        raise ConfigurationError("To make a new version from a queue, pass both --classifier and --max-error.")
    _read(queue, args.to_label)
    if args.file:
        if "given" not in queue.counts():
            note("The queue lacks the rows of the first fit. To learn from them too, run that fit again with --queue.")
        version = queue.refit(load_classifier(args, args.cache or True), max_error=args.max_error)
        version.save(args.out)
        show(f"{version.certificate}. Saved {version.version} to {args.out}.")
    else:
        _hand_out(queue.write_sheet(args.to_label, args.rows), args.to_label)
    return Exit.OK


def _read(queue: ReviewQueue, sheet: Path) -> None:
    if sheet.exists():
        show(f"Read {queue.read_sheet(sheet):,} labels from {sheet}.")


def _hand_out(rows: int, sheet: Path) -> None:
    show(
        f"Next: fill in the label column of {sheet} ({rows} rows), save it, and run this again."
        if rows
        else "No rows are left to label."
    )
