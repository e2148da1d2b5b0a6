"""`bayespe predict`."""

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout
from tqdm import tqdm

from langchain_bayespe.cli.building import load_classifier
from langchain_bayespe.cli.console import Exit, note
from langchain_bayespe.cli.output import Layout
from langchain_bayespe.cli.paths import check_outputs
from langchain_bayespe.cli.resuming import resume
from langchain_bayespe.cli.streaming import Result, classify_rows
from langchain_bayespe.errors import ConfigurationError, ModelError
from langchain_bayespe.review.queue import ReviewQueue
from langchain_bayespe.running import loop
from langchain_bayespe.running.bulk import bar_options
from langchain_bayespe.storage.names import output_stamp
from langchain_bayespe.tables.columns import text_columns
from langchain_bayespe.tables.source import Source, open_table

_OTHER_FORMATS = (".xlsx", ".xls", ".json", ".jsonl", ".tsv")


def run(args: Namespace) -> Exit:
    """Write each row of DATA with its prediction."""
    if str(args.out) == "-":
        args.out = None
    if args.out and args.out.suffix.lower() in _OTHER_FORMATS:
        raise ConfigurationError(f"The output is CSV, so {args.out} would be misnamed. End it in .csv.")
    check_outputs(args)
    classifier = load_classifier(args, args.cache or False)  # Scores kept in memory would grow with the input.
    fields, gate = classifier.task.fields, classifier.gate
    answering = ReviewQueue(args.queue).watch(classifier, args.review_share) if args.queue else classifier
    classify = partial(classify_rows, answering, loop.run(classifier._capacity()))
    with open_table(Source.of(args), fields or ()) as table:
        texts = text_columns(table, args.text_column, fields)
        layout = Layout(
            table, classifier, output_stamp(classifier._policy, gate, texts.by_field), probabilities=args.probabilities
        )
        if args.out is None:
            sys.stdout.buffer.write(layout.mark + layout.header)
            _write(sys.stdout.buffer, layout, classify(table, texts))
            return Exit.OK
        with _alone(args.out), args.out.open("a+b") as file:
            done, rows = resume(file, layout, iter(table))
            if done:
                note(f"Resuming after the {done:,} rows in {args.out}.")
            try:
                _write(file, layout, classify(rows, texts, has_answered=done > 0))
            except (ModelError, KeyboardInterrupt) as error:
                error.add_note(f"Run the same command again to resume {args.out}.")
                raise
    return Exit.OK


@contextmanager
def _alone(out: Path) -> Iterator[None]:
    """Two runs on one file would interleave their rows."""
    lock = out.with_name(f".{out.name}.lock")
    try:
        held = FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise ConfigurationError(f"Another run is still writing {out}. Wait for it, or stop it first.") from None
    try:
        with held:
            yield
    finally:
        lock.unlink(missing_ok=True)


def _write(file: BinaryIO, layout: Layout, results: Generator[Result, None, None]) -> None:
    counts: Counter[str] = Counter()
    # Rows that scroll past on the terminal are progress enough.
    bar = tqdm(unit=" rows", **{**(bar_options.get() or {}), "disable": file.isatty()})
    with bar, closing(results):
        for row, answer in results:
            file.write(layout.line(row, answer))
            file.flush()
            counts["failed" if isinstance(answer, Exception) else answer["abstain_reason"] or "answered"] += 1
            bar.update()
    abstained = counts.total() - counts["answered"] - counts["failed"]
    failed = f", {counts['failed']:,} failed (see the error column)" if counts["failed"] else ""
    note(f"{counts.total():,} rows: {counts['answered']:,} answered, {abstained:,} abstained{failed}.")
