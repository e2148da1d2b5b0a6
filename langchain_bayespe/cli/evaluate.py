"""`bayespe evaluate`."""

import json
from argparse import Namespace
from importlib import import_module

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.cli.building import load_classifier, naming_long_rows, new_classifier, with_better_prompts
from langchain_bayespe.cli.console import Exit, note, show, some
from langchain_bayespe.cli.paths import check_outputs
from langchain_bayespe.cli.reading.labelled import Labelled, read_labelled
from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.evaluation import Audit, Evaluation, audit, evaluate
from langchain_bayespe.extras import needs_extra
from langchain_bayespe.prompts.labels import LabelValue

_FITTING_OPTIONS = (
    *("instruction", "describe", "method", "max_prompts", "min_confidence"),
    *("class_prior", "examples", "strategy", "paraphrases"),
)
# Real traffic repeats a few texts. More than this is the fitting file itself.
_MAX_SEEN_SHARE = 0.1


def run(args: Namespace) -> Exit:
    """Audit a certified classifier, measure another saved one, or cross-validate an instruction."""
    check_outputs(args)
    if args.report:
        with needs_extra("report"):
            import_module("matplotlib")
    classifier, rows, labels = _saved(args) if args.file else _new(args)
    target = {} if args.max_error is None else {"max_error": args.max_error}
    with naming_long_rows(classifier, rows):
        checked = audit(classifier, rows.inputs, labels) if classifier.certificate else None
        if checked:
            _print(checked, args)
        if args.report or not checked:
            evaluation = evaluate(classifier, rows.inputs, labels, **target)
            if not checked:
                _print(evaluation, args)
            if args.report:
                evaluation.save_report(args.report)
                note(f"Wrote {args.report}.")
    return Exit.NOT_MET if checked and not checked.holds else Exit.OK


def _print(result: Audit | Evaluation, args: Namespace) -> None:
    show(json.dumps(result.to_dict(), indent=2) if args.json else result)


def _new(args: Namespace) -> tuple[BayesPEClassifier, Labelled, list[LabelValue]]:
    if not args.instruction:
        raise ConfigurationError("Give a saved classifier's FILE before DATA, or an --instruction to cross-validate.")
    rows = read_labelled(args)
    labels = rows.found_labels()
    classifier = new_classifier(args, rows, labels, args.cache or True)
    with naming_long_rows(classifier, rows):
        return with_better_prompts(classifier, args, rows, labels, hold_out=True), rows, labels


def _saved(args: Namespace) -> tuple[BayesPEClassifier, Labelled, list[LabelValue]]:
    if given := [f"--{option.replace('_', '-')}" for option in _FITTING_OPTIONS if getattr(args, option) is not None]:
        raise ConfigurationError(f"{args.file} is judged as it was saved. Leave out {', '.join(given)}, or else FILE.")
    classifier = load_classifier(args, args.cache or True)
    if classifier.certificate and args.max_error is not None:
        raise ConfigurationError(f"{args.file} is judged by its certificate. Leave out --max-error.")
    ensemble = classifier.snapshot().ensemble
    rows = _unseen(classifier, read_labelled(args, ensemble.fields))
    if not classifier.certificate:
        note(f"{args.file} has no certificate, so it is measured and can't fail.")
    return classifier, rows, rows.known_labels(ensemble.setup.labels)


def _unseen(classifier: BayesPEClassifier, rows: Labelled) -> Labelled:
    learnt = classifier.state.ledger.fitted | classifier.state.ledger.taught
    unseen = [fingerprint not in learnt for fingerprint in rows.fingerprints]
    seen = [number for number, is_new in zip(rows.numbers, unseen, strict=True) if not is_new]
    if len(seen) > _MAX_SEEN_SHARE * len(unseen):
        raise InputError(
            f"The classifier was fitted on {len(seen):,} rows of {rows.name}: {some(seen, 5)}. "
            "Evaluate it on other rows, or cross-validate with --instruction in place of FILE."
        )
    if seen:
        note(f"Skipping the rows that the classifier was fitted on: {some(seen)}.")
    return rows.only(unseen)
