"""What a classifier, a cascade or a guard answers on held-out rows, and what its baselines do."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.errors import InputError, renumbering
from langchain_bayespe.evaluation import curves, methods
from langchain_bayespe.evaluation.breakdown import WeightedPrompt
from langchain_bayespe.evaluation.folds import join, split
from langchain_bayespe.evaluation.methods import Combined, Scored
from langchain_bayespe.evaluation.self_assessment import self_assessed
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.guards.cascade import Cascade
from langchain_bayespe.learner import Learner
from langchain_bayespe.running import loop
from langchain_bayespe.stats import Method
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.task.answers import Answers
from langchain_bayespe.task.rows import Rows

_BASELINES: dict[str, Method] = {"uniform": "uniform", "best": "best", "paper": "paper"}
_TITLES = {
    "one_prompt": "One raw prompt",
    "temperature": "One prompt, scaled",
    "self_assessment": "Self-assessment",
    "uniform": "Uniform average",
    "best": "Best prompt",
    "paper": "BayesPE paper",
    "embeddings": "Embeddings alone",
    "ours": "This classifier",
}


class Protocol(NamedTuple):
    """What decides how the rows are used."""

    folds: int
    seed: int
    is_fitted: bool

    leaked: bool
    """Whether the fit has seen the rows."""

    @property
    def held_out(self) -> bool:
        return self.is_fitted and not self.leaked

    def notes(self, rows: int, fitted_on: int) -> list[str]:
        if self.held_out:
            return [f"Judged as it is served, on {rows} rows that it was not fitted on (it was fitted on {fitted_on})."]
        return [
            f"Cross-validated on {rows} rows: each of {self.folds} folds is answered by a fit on the others.",
            *["It was fitted on some of these rows, so its own fit is not the one judged."] * self.leaked,
        ]


@dataclass(frozen=True)
class Contest:
    """Each method's answers to all rows. That of the thing under test is `"ours"`."""

    answers: dict[str, Answers]
    titles: dict[str, str]
    y: Indices
    labels: Sequence[Any]
    held_out: bool
    notes: list[str]
    by_prompts: dict[str, curves.Curve] = field(default_factory=dict)
    by_rows: dict[str, curves.Curve] = field(default_factory=dict)
    prompts: Sequence[WeightedPrompt] = ()


@singledispatch
def contest_for(guard: Certifiable[Any, Any], rows: Rows, protocol: Protocol, *, self_assessment: bool) -> Contest:
    """What gives free text is judged as it is served, and has no baselines."""
    if protocol.leaked or not rows:
        raise InputError(f"A {type(guard).__name__} is evaluated on questions that it was not fitted on. Pass some.")
    answers, y = guard.answer_rows(rows)
    notes = [
        f"Judged as it is served, on {len(rows)} questions. The metrics cover the {answers.answered.sum()} answers "
        "that its checks let through, and the calls are those of its checks."
    ]
    return Contest({"ours": answers}, {"ours": "This guard"}, y, ["right", "wrong"], True, notes)


@contest_for.register(Learner)
def _(learner: Learner[Any, Any, Any], rows: Rows, protocol: Protocol, *, self_assessment: bool) -> Contest:
    if protocol.held_out:
        answers, y = learner.answer_rows(rows)
    else:
        folds = split(rows, protocol.folds, protocol.seed)
        parts = [learner.fitted_copy(rows.take(fold.fitting)).answer_rows(rows.take(fold.held_out)) for fold in folds]
        answers, y = join(folds, [each for each, _ in parts]), np.zeros(len(rows), dtype=np.intp)
        y[np.concatenate([fold.held_out for fold in folds])] = np.concatenate([each for _, each in parts])
    notes = [
        *protocol.notes(len(rows), len(learner.ledger.fitted)),
        "The metrics say how well its confidence tells right answers from wrong ones.",
    ]
    return Contest(
        {"ours": answers}, {"ours": f"This {learner._KIND}"}, y, ["right", "wrong"], protocol.held_out, notes
    )


@contest_for.register
def _(cascade: Cascade, rows: Rows, protocol: Protocol, *, self_assessment: bool) -> Contest:
    def answers_of(fitted: Cascade, part: Rows) -> list[Answers]:
        alone = (stage.model_copy(update={"min_confidence": None}).drop_certificate() for stage in fitted.stages)
        with renumbering(part.positions):
            return [
                *(each.answer_rows(part)[0].in_order_of(each.task, fitted.task) for each in alone),
                fitted.answer_rows(part)[0],
            ]

    if protocol.held_out:
        answers = answers_of(cascade, rows)
    else:
        folds = split(rows, protocol.folds, protocol.seed)
        parts = [answers_of(cascade.fitted_copy(rows.take(fold.fitting)), rows.take(fold.held_out)) for fold in folds]
        answers = [join(folds, each) for each in zip(*parts, strict=True)]
    titles = {f"stage_{place}": f"Only {cascade.stage_name(place)}" for place in range(len(cascade.stages))}
    titles["ours"] = "This cascade"
    notes = protocol.notes(len(rows), len(cascade.ledger.fitted))
    return Contest(
        dict(zip(titles, answers, strict=True)), titles, rows.y, cascade.task.values, protocol.held_out, notes
    )


@contest_for.register
def _(classifier: BayesPEClassifier, rows: Rows, protocol: Protocol, *, self_assessment: bool) -> Contest:
    ensemble, count = classifier.ensemble, len(rows)
    serving, method, folds = ensemble.serving, ensemble.setup.method, split(rows, protocol.folds, protocol.seed)
    scored = loop.run(Scored.ask(ensemble, rows))
    baselines = _BASELINES if ensemble.uses_scores else {}
    combined = {name: Combined.fit(scored, folds, baseline) for name, baseline in baselines.items()}
    combined["ours"] = Combined.of(scored, ensemble) if protocol.held_out else Combined.fit(scored, folds, method)
    answers = {name: each.answers(serving) for name, each in combined.items()}
    if "embeddings" in scored.recording.members:
        answers["embeddings"] = methods.member_alone(scored, folds, "embeddings", serving)
    if baselines:
        answers["best"] = combined["best"].answers(serving.model_copy(update={"max_prompts": 1}))
        answers["one_prompt"] = methods.one_prompt(scored)
        answers["temperature"] = methods.temperature_scaled(scored, folds)
    if baselines and self_assessment:
        answers["self_assessment"] = loop.run(self_assessed(ensemble, rows, answers["one_prompt"]))

    notes = protocol.notes(count, len(classifier.ledger.fitted))
    if protocol.held_out and baselines:
        notes.append(
            f"Baselines that need fitting are cross-validated on these rows, in {protocol.folds} folds, so each is "
            f"fitted on about {count - count // protocol.folds}."
        )
    if unreadable := np.count_nonzero(~answers["ours"].answered):
        notes.append(f"The model named none of the labels for {unreadable} rows. They are never accepted.")
    titles = {name: title for name, title in _TITLES.items() if name in answers}
    found = Contest(
        {name: answers[name].decided_for(ensemble.task) for name in titles},
        titles,
        rows.y,
        ensemble.task.values,
        protocol.held_out,
        notes,
    )
    if not baselines:
        return found
    return replace(
        found,
        by_prompts={name: curves.over_prompts(each, serving) for name, each in combined.items()},
        by_rows={
            name: curves.over_rows(scored, folds, each, serving)
            for name, each in (_BASELINES | {"ours": method}).items()
        },
        prompts=[
            WeightedPrompt(text=f"{variant.before}{{input}}{variant.after}", weight=weight)
            for variant, weight in zip(loop.run(ensemble.variants()), combined["ours"].weights(serving), strict=True)
        ],
    )
