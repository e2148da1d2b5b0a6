"""Learning from unlabelled inputs."""

import asyncio
from dataclasses import replace

import numpy as np

from langchain_bayespe.ensemble.ensemble import Ensemble
from langchain_bayespe.ensemble.fitting import named
from langchain_bayespe.ensemble.serving import LABELLED, serve
from langchain_bayespe.ensemble.state import Fit
from langchain_bayespe.errors import ConfigurationError, InputError, InputTooLongError, argument
from langchain_bayespe.stats.calibrated import CalibratedPool
from langchain_bayespe.stats.distillation import distil
from langchain_bayespe.task.rows import Rows


def check_teachable(ensemble: Ensemble, labelled: int) -> None:
    """Refuse before any model call."""
    if not ensemble.text_members:
        raise ConfigurationError(
            f'{argument("unlabelled")} teaches "words" and "embeddings", under {argument("method", "calibrated")}. '
            f"Use one."
        )
    if labelled < 2:
        raise InputError(
            f"{argument('unlabelled')} needs labelled rows too, about 50, to fit the ensemble that teaches."
        )


async def teach(ensemble: Ensemble, labelled: Rows, unlabelled: Rows) -> Fit:
    """The ensemble's fit, with students that have learnt from both kinds of row."""
    fit = ensemble.fit
    assert fit
    assert isinstance(fit.combiner.pool, CalibratedPool)
    teacher = replace(ensemble, serving=ensemble.serving.model_copy(update={"class_prior": None}))
    served, failures = await serve(teacher, unlabelled.texts, [LABELLED] * len(unlabelled))
    for failure in failures.values():
        if not isinstance(failure, InputTooLongError):  # Raw traffic has a few of those, and they teach nothing.
            raise failure
    taught = [row for row in np.flatnonzero(served.answers.answered) if row not in failures]
    if not taught:
        return fit
    features = await ensemble.describe([*labelled.texts, *(unlabelled.texts[row] for row in taught)])
    targets = np.vstack([np.eye(fit.combiner.n_labels)[labelled.y], served.answers.probabilities[taught]])
    pool = await asyncio.to_thread(distil, fit.combiner.pool, features, targets)
    signatures = {name: await ensemble.members[name].signature() for name in pool.reads}
    combiner = fit.combiner.model_copy(update={"pool": pool})
    return named(fit.model_copy(update={"combiner": combiner, "members": signatures}))
