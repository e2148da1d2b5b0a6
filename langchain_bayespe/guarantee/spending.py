"""Sharing one set of labelled rows between fitting and certifying."""

from collections.abc import Sequence

from langchain_bayespe.ensemble import fitting
from langchain_bayespe.ensemble.ensemble import Ensemble
from langchain_bayespe.ensemble.state import Fit
from langchain_bayespe.errors import CertificationError
from langchain_bayespe.guarantee.sampling import like_traffic, split_rows
from langchain_bayespe.guarantee.trial import Target
from langchain_bayespe.stats.planning import rows_to_fit
from langchain_bayespe.task.rows import Rows


async def fit_for(
    ensemble: Ensemble, target: Target, rows: Rows, first: Rows, seed: int, label_mix: Sequence[float] | None
) -> tuple[Fit, Rows, Rows]:
    """A fit, its rows, and those held out.

    What a fit on the `first` rows shows decides whether more are worth fitting on. Nothing about the held-out rows'
    answers has a say, so they are as good for a certificate as any.
    """
    recording = await fitting.record(ensemble, first)
    fit = await fitting.fit_recorded(ensemble, first, recording)
    unchanged = fit, first, split_rows(rows, seed)[1]
    if not getattr(fit.combiner.pool, "members", None):  # The prompts alone learn little from more rows.
        return unchanged
    # Labels with targets of their own, and a label mix to match, each leave a test only a part of the rows.
    tested = len(like_traffic(unchanged[2], ensemble.task, label_mix)) / len(unchanged[2]) / len(target.errors)
    count = rows_to_fit(
        fit.combiner.forecast, len(first), len(rows), tested, min(target.errors.values()), target.level(0)
    )
    if count == len(first):
        return unchanged
    larger, held_out = split_rows(rows, seed, count)
    try:
        target.check_enough(like_traffic(held_out, ensemble.task, label_mix), len(rows))
    except CertificationError:
        return unchanged
    known = set(first.positions)
    added = [position for position in larger.positions if position not in known]
    recording = recording.followed_by(await fitting.record(ensemble, rows.take(added))) if added else recording
    fitted = rows.take([*first.positions, *added])
    return await fitting.fit_recorded(ensemble, fitted, recording), fitted, held_out
