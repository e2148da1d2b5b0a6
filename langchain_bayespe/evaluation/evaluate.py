"""Measuring a classifier, a cascade or a guard on labelled rows."""

from collections.abc import Iterable
from typing import Any

from langchain_bayespe.errors import InputError
from langchain_bayespe.evaluation import verdicts
from langchain_bayespe.evaluation.baselines import Protocol, contest_for
from langchain_bayespe.evaluation.breakdown import confident_mistakes, errors_by_label
from langchain_bayespe.evaluation.folds import FOLDS
from langchain_bayespe.evaluation.measures import Measures
from langchain_bayespe.evaluation.notes import on_answers, on_rows
from langchain_bayespe.evaluation.results import Evaluation
from langchain_bayespe.evaluation.summary import TITLES, summarise
from langchain_bayespe.guarantee.audit import audit_answers, rows_to_audit
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.guarantee.sampling import like_traffic
from langchain_bayespe.guarantee.trial import Target
from langchain_bayespe.stats.arguments import check_share, check_whole
from langchain_bayespe.task.task import NO_LABEL

# Real traffic repeats a few of the texts that were fitted on. More than this is the fitting file itself.
MAX_SEEN_SHARE = 0.1


def evaluate(
    classifier: Certifiable[Any, Any],
    inputs: Iterable[Any],
    labels: Any,
    *,
    folds: int = FOLDS,
    max_error: float = 0.05,
    confidence_level: float = 0.9,
    seed: int = 0,
    self_assessment: bool = False,
    groups: Iterable[Any] | None = None,
) -> Evaluation:
    """Measure a classifier, a cascade or a guard on labelled rows, beside its baselines and without changing it.

    One that was fitted on other rows is judged as it is served. Any other classifier or cascade is cross-validated.
    Each prompt is asked about each row once.

    Example:
        ```python
        result = evaluate(triage, texts, labels, max_error=0.05)
        print(result.verdict)  # Accepts 71% of inputs with at most 5% wrong, at 2.3 calls each. ...
        result.save_report("triage.html")
        ```

    Args:
        classifier: A classifier, cascade or guard, fitted or not.
        inputs: Rows drawn at random from real traffic; a few hundred give a useful picture.
        labels: Their true labels. For a guard, the function that its `certify` takes.
        folds: For cross-validation. Copies of a text, and the rows of a group, stay in one fold.
        max_error: The error rate to allow among accepted inputs. A certificate under test brings its own.
        confidence_level: For that threshold, and for the intervals.
        seed: Decides the folds and the intervals' resamples.
        self_assessment: Also ask a classifier's model whether its answer is correct, at one more call a row.
        groups: Each row's thread or customer, as `certify` takes them.

    Returns:
        The verdict and all figures. Print it, or call its `save_report`.

    Raises:
        InputError: A row is invalid, or there are fewer different inputs than folds.
        ConfigurationError: An option is invalid. Both come before any model call.
        ModelError: The model failed, or mostly named none of the labels.
    """
    check_share("max_error", max_error)
    check_whole("folds", folds, 2)
    check_whole("seed", seed, 0)
    target = Target.parse(max_error, confidence_level, classifier.task)
    certified, ledger = classifier.certificate is not None, classifier.ledger
    rows = classifier.parse_rows(inputs, () if labels is None else labels, groups, new_labels=certified)
    seen = ledger.leakage(rows, ledger.fitted)
    leaked = bool(seen.refused or seen.same.sum() > MAX_SEEN_SHARE * len(rows))
    protocol = Protocol(folds, seed, is_fitted=certified or bool(ledger.fitted), leaked=leaked)
    audited = certified and not leaked and not ledger.leakage(rows).refused
    if NO_LABEL in rows.targets and not audited:
        raise InputError(
            f"Row {rows.targets.index(NO_LABEL)} has a label that is not one of: {classifier.task.values[:20]}."
        )
    traffic = rows_to_audit(classifier, rows) if audited else like_traffic(rows, classifier.task, classifier.label_mix)

    contest = contest_for(classifier, rows, protocol, self_assessment=self_assessment)
    ours, y = contest.answers["ours"], contest.y
    sample, calls = (traffic, ours.take(traffic.positions), y[traffic.positions]), float(ours.calls.mean())
    audit = audit_answers(classifier, *sample, given=len(rows)) if audited and traffic else None
    verdict = (
        verdicts.from_audit(audit, calls) if audit else verdicts.estimate(target, classifier.floor, *sample, calls)
    )
    summary = summarise(classifier, ours, rows)
    return Evaluation(
        summary=summary,
        verdict=f"{verdict.headline} {verdict.basis}",
        protocol="held-out" if contest.held_out else "cross-validation",
        notes=[
            *contest.notes,
            *on_rows(classifier, rows, traffic, audited=bool(audit)),
            *on_answers(contest),
            *(f"{TITLES[name]}: {value:.3f}." for name, value in summary.items()),
        ],
        rows=len(rows),
        max_error=verdict.max_error,
        confidence_level=confidence_level,
        operating_point=verdict.point,
        audit=audit,
        methods={name: Measures.of(each, y, confidence_level, seed) for name, each in contest.answers.items()},
        titles=contest.titles,
        by_prompts=contest.by_prompts,
        by_rows=contest.by_rows,
        prompts=contest.prompts,
        labels=errors_by_label(ours, y, contest.labels),
        mistakes=confident_mistakes(ours, y, rows.texts, contest.labels),
    )
