"""Comparing a classifier with its baselines."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from langchain_bayespe import runtime
from langchain_bayespe.certification import reused_rows
from langchain_bayespe.classifier import BayesPEClassifier, Inputs
from langchain_bayespe.evaluation import curves, methods, verdicts
from langchain_bayespe.evaluation.audits import judge, rows_to_audit
from langchain_bayespe.evaluation.breakdown import WeightedPrompt, confident_mistakes, errors_by_label
from langchain_bayespe.evaluation.folds import FOLDS, split
from langchain_bayespe.evaluation.measures import Measures
from langchain_bayespe.evaluation.methods import Combined
from langchain_bayespe.evaluation.notes import on_answers, on_rows
from langchain_bayespe.evaluation.results import METHOD_TITLES, Evaluation
from langchain_bayespe.evaluation.scored import Scored
from langchain_bayespe.evaluation.self_assessment import self_assessed
from langchain_bayespe.prompts.rows import Rows
from langchain_bayespe.stats import Method
from langchain_bayespe.stats.arguments import check_share
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.training import like_traffic

_BASELINES: dict[str, Method] = {"uniform": "uniform", "best": "best", "paper": "paper"}
_FREQUENT_SHARE = 0.1


def evaluate(
    classifier: BayesPEClassifier,
    inputs: Inputs,
    labels: Iterable[Any],
    *,
    folds: int = FOLDS,
    max_error: float = 0.05,
    confidence_level: float = 0.9,
    seed: int = 0,
    self_assessment: bool = False,
) -> Evaluation:
    """Measure a classifier and its baselines on labelled rows, without changing it.

    A classifier that was fitted on other rows is judged as it is served. Any other is cross-validated.
    Each prompt is asked about each row once.

    Example:
        ```python
        result = evaluate(triage, texts, labels, max_error=0.05)
        print(result.verdict)  # Accepts 71% of inputs with at most 5% wrong, at 2.3 calls each. ...
        result.save_report("triage.html")
        ```

    Args:
        classifier: Fitted or not.
        inputs: Rows drawn at random from real traffic; a few hundred give a useful picture.
        labels: Their true labels.
        folds: For cross-validation. Copies of a text stay in one fold.
        max_error: The error rate to allow among accepted inputs. A certificate under test brings its own.
        confidence_level: For that threshold, and for the intervals.
        seed: Decides the folds and the intervals' resamples.
        self_assessment: Also ask the model whether its answer is correct, at one more call a row.

    Raises:
        InputError: A row is invalid, or there are fewer different inputs than folds.
        ConfigurationError: An option is invalid. Both come before any model call.
        ModelError: The model failed, or mostly named none of the labels.
    """
    check_share("max_error", max_error)
    check_share("confidence_level", confidence_level)
    snapshot = classifier.snapshot()
    ensemble, serving = snapshot.ensemble, snapshot.ensemble.serving
    rows = Rows.parse(inputs, labels, ensemble.setup.labels, ensemble.fields)
    splits = split(rows, folds, seed)
    own_fit = snapshot.state.fit if _are_held_out(rows, snapshot.state.ledger.fitted) else None
    audited = own_fit and snapshot.certificate and not reused_rows(rows.fingerprints, snapshot.state.ledger.used)
    traffic = rows_to_audit(ensemble, rows) if audited else like_traffic(ensemble, rows)

    scored = runtime.run(Scored.ask(ensemble, rows))
    combined = {name: Combined.fit(scored, splits, method) for name, method in _BASELINES.items()}
    combined["ours"] = Combined.of(scored, own_fit) if own_fit else Combined.fit(scored, splits, ensemble.setup.method)
    answers = {name: each.answers(serving) for name, each in combined.items()}
    answers["best"] = combined["best"].answers(serving.model_copy(update={"max_prompts": 1}))
    answers["one_prompt"] = methods.one_prompt(scored)
    answers["temperature"] = methods.temperature_scaled(scored, splits)
    if scored.embeddings is not None:
        answers["embeddings"] = methods.embeddings_alone(scored, splits, scored.embeddings, serving)
    if self_assessment:
        answers["self_assessment"] = runtime.run(self_assessed(ensemble, rows, answers["one_prompt"]))

    ours = answers["ours"]
    sample = _places(traffic, rows)
    evidence, calls = ours.take(sample).evidence(scored.y[sample]), float(ours.calls.mean())
    if audit := judge(snapshot, traffic, evidence, given=len(rows.y)) if audited and traffic.y else None:
        verdict = verdicts.from_audit(audit, calls)
    else:
        floor = serving.min_confidence or 0.0
        verdict = verdicts.estimate(
            traffic, evidence, calls, max_error=max_error, confidence_level=confidence_level, floor=floor
        )

    return Evaluation(
        verdict=f"{verdict.headline} {verdict.basis}",
        protocol="held-out" if own_fit else "cross-validation",
        notes=[
            *on_rows(snapshot, rows, traffic, folds, held_out=own_fit is not None, audited=audit is not None),
            *on_answers(answers, scored.y),
        ],
        rows=len(rows.y),
        max_error=verdict.max_error,
        confidence_level=confidence_level,
        operating_point=verdict.point,
        audit=audit,
        methods={
            name: Measures.of(answers[name], scored.y, confidence_level, seed)
            for name in METHOD_TITLES
            if name in answers
        },
        by_prompts={name: curves.over_prompts(each, serving) for name, each in combined.items()},
        by_rows={
            name: curves.over_rows(scored, splits, method, serving)
            for name, method in (_BASELINES | {"ours": ensemble.setup.method}).items()
        },
        prompts=[
            WeightedPrompt(text=f"{variant.before}{{input}}{variant.after}", weight=weight)
            for variant, weight in zip(runtime.run(ensemble.variants()), combined["ours"].weights(serving), strict=True)
        ],
        labels=errors_by_label(ours, rows, snapshot.label_values),
        mistakes=confident_mistakes(ours, rows, snapshot.label_values),
    )


def _are_held_out(rows: Rows, fitted: frozenset[str]) -> bool:
    """Whether the fit saw none of the rows, but for a few texts that are frequent in traffic."""
    distinct = set(rows.fingerprints)
    return not reused_rows(rows.fingerprints, fitted) and len(distinct & fitted) <= _FREQUENT_SHARE * len(distinct)


def _places(sample: Rows, rows: Rows) -> Indices:
    """Where the sample's rows stand. Copies of a text get the same answer, so any of them will do."""
    places = {row: place for place, row in enumerate(zip(rows.texts, rows.y, strict=True))}
    return np.array([places[row] for row in zip(sample.texts, sample.y, strict=True)], dtype=np.intp)
