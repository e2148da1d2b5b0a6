"""Teaching the members that need no model from the whole pool's answers on unlabelled inputs."""

from collections.abc import Mapping

import numpy as np

from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.stats.calibrated import CalibratedPool, Students, posterior
from langchain_bayespe.stats.features import Features, blocks_of
from langchain_bayespe.stats.logistic import logits_of
from langchain_bayespe.stats.ridge import fit_ridge
from langchain_bayespe.stats.stacking import Belief, fit_stack

# The accuracy that may be given up, over all inputs, for not asking the model.
_ACCURACY_LOST = 0.005
_PRIOR = Belief(1.0, 1.0)
_DRAWS = 4


def distil(pool: CalibratedPool, features: Mapping[str, Features], targets: Floats) -> CalibratedPool:
    """The pool with students. `targets` are each row's probabilities from the teacher, or its true label."""
    blocks = blocks_of(targets.argmax(axis=1))
    ridges = {name: fit_ridge(each, targets, blocks) for name, each in features.items()}
    teacher = targets[blocks[0]]
    held_out = np.stack([np.zeros_like(teacher), *(scores for _, scores in ridges.values())])
    # Labels that are drawn from the teacher's probabilities keep its doubt, where its answers alone would not.
    chances = (np.arange(_DRAWS)[:, None] + np.random.default_rng(0).random(len(teacher))) / _DRAWS
    drawn = (teacher.cumsum(axis=1)[:, :-1] < chances[:, :, None]).sum(axis=2)
    parameters, _ = fit_stack(np.tile(held_out, (1, _DRAWS, 1)), drawn.ravel(), [_PRIOR] * len(ridges))
    student = posterior(logits_of(held_out, parameters), pool.label_mix, pool.reserve)
    members = {name: ridge for name, (ridge, _) in ridges.items()}
    students = Students(members=members, parameters=parameters, settle_at=_settle_at(student, teacher))
    return pool.model_copy(update={"students": students})


def _settle_at(student: Floats, teacher: Floats) -> float:
    """The lowest confidence from which the student's answers lose little accuracy, in the teacher's own view."""
    confidence = student.max(axis=1)
    order = np.argsort(-confidence)
    lost = (teacher.max(axis=1) - teacher[np.arange(len(teacher)), student.argmax(axis=1)])[order].cumsum()
    return float(confidence[order][lost <= _ACCURACY_LOST * len(order)].min(initial=1.0))
