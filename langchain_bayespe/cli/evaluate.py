"""`bayespe evaluate`."""

import json
import shutil
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from langchain_bayespe.cli.building import Built, load_classifier, new_classifier, truths, with_better_prompts
from langchain_bayespe.cli.console import Exit, note, show
from langchain_bayespe.cli.models import model_or_none
from langchain_bayespe.cli.paths import check_outputs
from langchain_bayespe.errors import ConfigurationError, InputError, ModelUnavailableError
from langchain_bayespe.evaluation.evaluate import MAX_SEEN_SHARE, evaluate
from langchain_bayespe.evaluation.folds import FOLDS
from langchain_bayespe.evaluation.results import Evaluation
from langchain_bayespe.extras import needs_extra
from langchain_bayespe.guarantee.audit import Audit, audit
from langchain_bayespe.tables.labelled import Labelled, read_labelled
from langchain_bayespe.tables.notes import some
from langchain_bayespe.tables.source import Source
from langchain_bayespe.values import digest

_FITTING_OPTIONS = (
    *("instruction", "describe", "method", "max_prompts", "min_confidence"),
    *("class_prior", "examples", "strategy", "paraphrases", "members", "abstain_on"),
    *("tags", "errors", "ordered", "scale", "tolerance"),
)


def run(args: Namespace) -> Exit:
    """Audit a certified classifier, measure another saved one, or cross-validate an instruction."""
    check_outputs(args)
    if args.report:
        with needs_extra("report"):
            import_module("matplotlib")
    with _resumable(args) as cache:
        classifier, rows, labels = _saved(args, cache) if args.file else _new(args, cache)
        with rows.named_in_errors():
            checked = audit(classifier, rows.inputs, labels, groups=rows.groups) if classifier.certificate else None
            if checked:
                _print(checked, args)
            if (
                checked
                and args.report
                and len(set(classifier.parse_rows(rows.inputs, None, rows.groups).relations.clusters)) < FOLDS
            ):
                note(f"No report was written: it takes at least {FOLDS} different texts.")
            elif args.report or not checked:
                evaluation = _evaluate(classifier, rows, labels, args.max_error)
                if not checked:
                    _print(evaluation, args)
                if args.report:
                    evaluation.save_report(args.report)
                    note(f"Wrote {args.report}.")
    return Exit.NOT_MET if checked and not checked.holds else Exit.OK


@contextmanager
def _resumable(args: Namespace) -> Iterator[Path]:
    """Where scores go. Those of a run that is broken off stay for the next one on the same file and model."""
    folder = user_cache_path("bayespe") / digest(Path(args.data).resolve(), args.model)
    broken_off = False
    try:
        yield args.cache or folder / "scores.sqlite"
    except (ModelUnavailableError, KeyboardInterrupt) as error:
        if broken_off := folder.exists():
            error.add_note(f"The next run reuses the model's scores from {folder}.")
        raise
    finally:
        if not broken_off:
            shutil.rmtree(folder, ignore_errors=True)


def _evaluate(classifier: Built, rows: Labelled, labels: list[Any], max_error: float | None) -> Evaluation:
    """`evaluate`, in terms of options and the spreadsheet's rows."""
    target: dict[str, Any] = {} if max_error is None else {"max_error": max_error}
    result = evaluate(classifier, rows.inputs, labels, groups=rows.groups, **target)
    mistakes = [each.model_copy(update={"row": rows.numbers[each.row]}) for each in result.mistakes]
    return result.model_copy(update={"mistakes": mistakes})


def _print(result: Audit | Evaluation, args: Namespace) -> None:
    show(json.dumps(result.to_dict(), indent=2) if args.json else result)


def _new(args: Namespace, cache: Path) -> tuple[Built, Labelled, list[Any]]:
    if not args.instruction and model_or_none(args):
        raise ConfigurationError("Give a saved classifier's FILE before DATA, or an --instruction to cross-validate.")
    rows = read_labelled(Source.of(args), tags=bool(args.tags))
    classifier, labels = new_classifier(args, rows, cache)
    with rows.named_in_errors():
        return with_better_prompts(classifier, args, rows, labels, hold_out=True), rows, labels


def _saved(args: Namespace, cache: Path) -> tuple[Built, Labelled, list[Any]]:
    if given := [f"--{option.replace('_', '-')}" for option in _FITTING_OPTIONS if getattr(args, option) is not None]:
        raise ConfigurationError(f"{args.file} is judged as it was saved. Leave out {', '.join(given)}, or else FILE.")
    classifier = load_classifier(args, cache)
    if classifier.certificate and args.max_error is not None:
        raise ConfigurationError(f"{args.file} is judged by its certificate. Leave out --max-error.")
    rows = _unseen(classifier, read_labelled(Source.of(args), classifier.task.fields, tags=bool(classifier.tags)))
    if not classifier.certificate:
        note(f"{args.file} has no certificate, so it is measured and can't fail.")
    labels = rows.known_labels(
        (classifier.tags or classifier.task).labels, may_be_new=classifier.certificate is not None
    )
    return classifier, rows, truths(labels, tags=bool(classifier.tags))


def _unseen(classifier: Built, rows: Labelled) -> Labelled:
    reused = set(classifier.ledger.leakage(classifier.parse_rows(rows.inputs, None, rows.groups)).refused)
    unseen = [row not in reused for row in range(len(rows.numbers))]
    seen = [number for number, is_new in zip(rows.numbers, unseen, strict=True) if not is_new]
    if len(seen) > MAX_SEEN_SHARE * len(unseen):
        raise InputError(
            f"The classifier was fitted on {len(seen):,} rows of {rows.name}: {some(seen, 5)}. "
            "Evaluate it on other rows, or cross-validate with --instruction in place of FILE."
        )
    if seen:
        note(f"Skipping the rows that the classifier was fitted on: {some(seen)}.")
    return rows.only(unseen)
