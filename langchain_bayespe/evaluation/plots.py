"""The report's charts. They hold none of the user's text, which a browser sets better in any script."""

from collections.abc import Mapping

from langchain_bayespe.display import percent
from langchain_bayespe.evaluation.curves import Curve
from langchain_bayespe.evaluation.measures import Measures
from langchain_bayespe.evaluation.results import Evaluation
from langchain_bayespe.extras import needs_extra

with needs_extra("report"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullLocator, PercentFormatter

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = {
    "one_prompt": "#d55e00",
    "uniform": "#8a8f98",
    "best": "#e69f00",
    "paper": "#009e73",
    "embeddings": "#cc79a7",
    "ours": "#0072b2",
}
_LEFT_OUT_OF_COVERAGE = ("temperature", "self_assessment", "uniform", "best")
_INK, _GRID = "#3c434d", "#e6e8ec"


def reliability(name: str, method: Measures) -> Figure:
    """Accuracy against confidence, with each bin's dot as large as its share of the rows."""
    figure, axes = _chart("Confidence", "Accuracy")
    bins, total = method.reliability, sum(each.rows for each in method.reliability)
    confidence, accuracy = [each.confidence for each in bins], [each.accuracy for each in bins]
    axes.plot([0, 1], [0, 1], color=_INK, linestyle=":", linewidth=1, label="Perfect calibration")
    axes.vlines(confidence, confidence, accuracy, color=_colour(name), alpha=0.5, linewidth=1.5)
    sizes = [12 + 600 * each.rows / total for each in bins]
    axes.scatter(confidence, accuracy, sizes, color=_colour(name), edgecolors="white", zorder=3, clip_on=False)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.04))
    _in_percent(axes)
    return _with_legend(figure)


def accuracy_by_coverage(evaluation: Evaluation) -> Figure:
    """What each threshold gives, with the target and the threshold behind the verdict."""
    figure, axes = _chart("Inputs accepted, most confident first", "Accuracy of those accepted")
    for name, method in evaluation.methods.items():
        if name not in _LEFT_OUT_OF_COVERAGE:
            curve = method.risk_coverage
            _line(axes, name, _own_title(evaluation, name), list(curve.coverage), [1 - risk for risk in curve.risk])
    target = f"Target: {percent(evaluation.max_error)} wrong"
    axes.axhline(1 - evaluation.max_error, color=_INK, linestyle=":", linewidth=1, label=target)
    if point := evaluation.operating_point:
        kind = "Certified" if point.certified else "Failing" if evaluation.audit else "Estimated"
        axes.plot(
            point.coverage,
            1 - point.observed_error,
            "o",
            color=_INK,
            markerfacecolor=_INK if point.certified else "white",
            markeredgewidth=2,
            markersize=8,
            zorder=4,
            label=f"{kind} threshold",
        )
    # The first few rows swing between right and wrong, and would squeeze the rest of the chart.
    lowest = min(
        1 - evaluation.max_error, *(1 - max(_settled(each), default=0) for each in evaluation.methods.values())
    )
    margin = (1 - lowest) / 20
    axes.set(xlim=(0, 1.02), ylim=(lowest - margin, 1 + margin))
    _in_percent(axes)
    return _with_legend(figure)


def _own_title(evaluation: Evaluation, name: str) -> str:
    return name.replace("stage_", "Only stage ") if name.startswith("stage_") else evaluation.titles[name]


def _settled(method: Measures) -> list[float]:
    curve = method.risk_coverage
    return [risk for coverage, risk in zip(curve.coverage, curve.risk, strict=True) if coverage >= 0.1]


def nll_by_size(curves: Mapping[str, Curve], titles: Mapping[str, str], size: str) -> Figure:
    """Each method's NLL against the number of prompts or rows."""
    figure, axes = _chart(size, "NLL (lower is better)")
    for name, curve in curves.items():
        _line(axes, name, titles[name], list(curve.sizes), list(curve.nll), marker="o")
    sizes = curves["ours"].sizes
    if sizes[-1] > 10:
        axes.set_xscale("log")
    # The last size is whatever the data allows, and may crowd the one before.
    ticks = [*(each for each in sizes[:-1] if sizes[-1] <= 10 or each < sizes[-1] / 1.4), sizes[-1]]
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    return _with_legend(figure)


def _chart(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.4, 3.9), layout="constrained", facecolor="white")
    axes = figure.subplots()
    axes.set(facecolor="white", axisbelow=True)
    axes.set_xlabel(x_label, color=_INK)
    axes.set_ylabel(y_label, color=_INK)
    axes.grid(color=_GRID)
    axes.tick_params(length=0, colors=_INK)
    axes.spines[:].set_visible(False)
    return figure, axes


def _line(axes: Axes, name: str, title: str, x: list[float], y: list[float], marker: str = "") -> None:
    [line] = axes.plot(x, y, color=_colour(name), marker=marker, markersize=4, label=title)
    # The paper's method often picks one prompt, and a solid line would then hide that prompt's.
    line.set(linewidth=2.4 if name == "ours" else 1.4, linestyle="--" if name == "paper" else "-")


def _colour(name: str) -> str:
    """A cascade's stages borrow the baselines' colours."""
    return _COLOURS.get(name) or list(_COLOURS.values())[int(name.removeprefix("stage_")) % (len(_COLOURS) - 1)]


def _in_percent(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _with_legend(figure: Figure) -> Figure:
    figure.legend(loc="outside lower center", ncols=2, frameon=False, labelcolor=_INK)
    return figure
