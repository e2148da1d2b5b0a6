"""An evaluation as one HTML page."""

import base64
import io
from bisect import bisect_left
from html import escape
from importlib.resources import files
from typing import TYPE_CHECKING

from langchain_bayespe.display import Markup, Table, number, percent, tag
from langchain_bayespe.evaluation import plots
from langchain_bayespe.evaluation.breakdown import Mistake
from langchain_bayespe.evaluation.measures import METRICS, Estimate, RiskCoverage
from langchain_bayespe.evaluation.results import Evaluation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METHOD_DEFINITIONS = {
    "one_prompt": "The first prompt's probabilities, as the model gives them.",
    "temperature": "The same, with one fitted temperature.",
    "self_assessment": "The first prompt's answer, as likely as the model says it is when asked whether it is correct.",
    "uniform": "The plain mean of the prompts' probabilities.",
    "best": "The prompt that is most accurate on the fitting rows.",
    "paper": "The prompts weighted as in Tonolini et al. (2024), equations 4 and 5.",
    "embeddings": "The default method on the embeddings, without any prompt.",
    "ours": "As it is served, with all its own settings.",
}
_STAGE = "That stage of the cascade, answering every row."
_PROMPT_CHARS = 600
_COVERAGES = (0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def page(evaluation: Evaluation) -> str:
    """The whole document."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "Evaluation"),
        tag("style", Markup((files("langchain_bayespe.evaluation") / "report.css").read_text(encoding="utf-8"))),
    )
    parts = (_verdict, _reliability, _coverage, _prompts, _labels, _mistakes, _comparison, _curves, _definitions)
    answered, has_prompts = bool(evaluation.methods["ours"].reliability), bool(evaluation.prompts)
    shown = {
        _reliability: answered,
        _prompts: has_prompts,
        _curves: has_prompts,
        _labels: not _is_of_a_guard(evaluation),
    }
    body = tag("body", tag("main", *(part(evaluation) for part in parts if shown.get(part, True))))
    return "<!doctype html>\n" + tag("html", head, body, lang="en")


def _is_of_a_guard(evaluation: Evaluation) -> bool:
    """A guard, a tagger or a claim check only ever says that its answer is right, so it confuses no labels."""
    return [each.label for each in evaluation.labels] == ["right", "wrong"] and len(evaluation.methods) == 1


def _verdict(evaluation: Evaluation) -> Markup:
    headline, _, basis = evaluation.verdict.partition(". ")
    point = evaluation.operating_point
    if evaluation.audit:
        status = "Certified" if evaluation.audit.holds else "Failing"
    else:
        status = "Estimate" if point else "Not ready"
    return tag(
        "header",
        tag("p", status, class_=f"status {status.lower().replace(' ', '-')}"),
        tag("h1", f"{headline}."),
        tag("p", basis),
        tag("p", " ".join(evaluation.notes), class_="muted"),
    )


def _reliability(evaluation: Evaluation) -> Markup:
    charts = []
    compared = "one_prompt" in evaluation.methods
    for stage, name in (("Before", "one_prompt"), ("After", "ours"))[not compared :]:
        method, title = evaluation.methods[name], evaluation.titles[name]
        caption = f"{stage}: {title.lower()}" if compared else title
        figures = f"Accuracy {method.metrics['accuracy'].value:.0%}, ECE {number(method.metrics['ece'].value)}"
        charts.append(_chart(plots.reliability(name, method), caption, figures))
    return _section(
        "Does the confidence mean what it says?",
        "Each dot is a group of rows with similar confidence, sized by their number. Dots under the line are "
        "overconfident. With this many rows, even perfect calibration would show an ECE of about "
        f"{evaluation.methods['ours'].ece_floor:.3f}.",
        tag("div", *charts, class_="charts"),
    )


def _coverage(evaluation: Evaluation) -> Markup:
    point = evaluation.operating_point
    finding = "No threshold qualifies on these rows."
    if point:
        where = f"From a confidence of {point.threshold:.3f}" if point.threshold else "With no threshold"
        finding = f"{where}, {point.coverage:.0%} of the rows are accepted, {point.observed_error:.1%} of them wrongly."
    return _section(
        "How much can be automated?",
        f"{finding} A promise needs a margin for chance: being above the target line is not enough.",
        tag(
            "div",
            _chart(plots.accuracy_by_coverage(evaluation), "Accuracy against coverage"),
            _thresholds(evaluation.methods["ours"].risk_coverage),
            class_="charts",
        ),
    )


def _thresholds(curve: RiskCoverage) -> Markup:
    places = {bisect_left(curve.coverage, share) for share in _COVERAGES} | {len(curve.coverage) - 1}
    rows = [
        [f"{curve.coverage[place]:.0%}", f"{curve.risk[place]:.1%}", f"{curve.thresholds[place]:.3f}"]
        for place in sorted(places.intersection(range(len(curve.coverage))))
    ]
    caption = tag("figcaption", "As seen on these rows")
    return tag("figure", caption, Table(["Accepted", "Wrong", "From confidence"], rows).html())


def _prompts(evaluation: Evaluation) -> Markup:
    rows = [
        [tag("code", _shortened(each.text)), _bar(each.weight, f"{each.weight:.0%}")]
        for each in sorted(evaluation.prompts, key=lambda each: -each.weight)
    ]
    averaged = ", averaged over the folds" if evaluation.protocol == "cross-validation" else ""
    return _section(
        "Which prompts count?",
        f"Each prompt's weight among the prompts{averaged}. Examples are not shown.",
        tag("div", Table(["Prompt", "Weight"], rows).html(), class_="prompts"),
    )


def _shortened(prompt: str) -> str:
    """Prompts differ at their ends, and a long list of labels fills the middle."""
    line, half = " ".join(prompt.split()), _PROMPT_CHARS // 4
    return line if len(line) <= _PROMPT_CHARS else f"{line[:half]} … {line[-half:]}"


def _labels(evaluation: Evaluation) -> Markup:
    present = [each for each in evaluation.labels if each.rows]
    rows = [
        [
            _breakable(each.label),
            _bar(each.errors / each.rows, f"{each.errors} of {each.rows}"),
            "" if each.taken_for is None else _breakable(each.taken_for),
        ]
        for each in sorted(present, key=lambda each: -each.errors / each.rows)
    ]
    return _section(
        "Which labels go wrong?",
        "By true label, over all rows, accepted or not.",
        tag("div", Table(["Label", "Wrong", "Mostly taken for"], rows).html(), class_="labels"),
    )


def _breakable(label: object) -> Markup:
    """Browsers don't wrap a name such as card_payment_fee_charged at its underscores."""
    return Markup(escape(str(label)).replace("_", "_<wbr>"))


def _mistakes(evaluation: Evaluation) -> Markup:
    def finding(each: Mistake) -> list[str]:
        if _is_of_a_guard(evaluation):
            return [f"A wrong answer had a confidence of {each.confidence:.1%}"]
        return [
            "Answered ",
            tag("bdi", str(each.answer)),
            f" at {each.confidence:.1%}, but labelled ",
            tag("bdi", str(each.label)),
        ]

    items = [
        tag(
            "li",
            tag("p", each.text, dir="auto"),
            tag("p", *finding(each), f" (row {each.row})", class_="muted"),
        )
        for each in evaluation.mistakes
    ]
    lead = "Check their labels first: some may be wrong or arguable." if items else "There are none."
    return _section("The most confident mistakes", lead, tag("ol", *items, class_="mistakes"))


def _comparison(evaluation: Evaluation) -> Markup:
    rows = [
        [evaluation.titles[name], f"{method.calls:.1f}", *map(_estimate, method.metrics.values())]
        for name, method in evaluation.methods.items()
    ]
    guard = _is_of_a_guard(evaluation)
    table = Table(["Method", "Calls", *(metric.title for metric in METRICS.values())], rows)
    return _section(
        "Metrics" if guard else "Against simpler methods",
        f"Over {'the answers that it gives' if guard else 'all rows'}, with "
        f"{percent(evaluation.confidence_level)} bootstrap intervals. Those of ECE and MCE lean high, "
        "because resampling adds noise.",
        tag("div", table.html(), class_="comparison", tabindex="0"),
    )


def _estimate(estimate: Estimate) -> Markup:
    interval = "" if estimate.value is None else f"{number(estimate.low)}\N{EN DASH}{number(estimate.high)}"
    return tag("span", number(estimate.value), tag("small", interval))


def _curves(evaluation: Evaluation) -> Markup:
    return _section(
        "What would more prompts or more labels buy?",
        "A curve that still falls at its right end would gain from more. The second is always cross-validated.",
        tag(
            "div",
            _chart(
                plots.nll_by_size(evaluation.by_prompts, evaluation.titles, "Most prompts for one input"),
                "By number of prompts",
            ),
            _chart(
                plots.nll_by_size(evaluation.by_rows, evaluation.titles, "Labelled rows fitted on"),
                "By number of labelled rows",
            ),
            class_="charts",
        ),
    )


def _definitions(evaluation: Evaluation) -> Markup:
    terms = {evaluation.titles[name]: _METHOD_DEFINITIONS.get(name, _STAGE) for name in evaluation.methods}
    terms |= {"Calls": "The mean number of model requests for one input, not counting embeddings."}
    terms |= {metric.title: metric.definition for metric in METRICS.values()}
    entries = (part for term, meaning in terms.items() for part in (tag("dt", term), tag("dd", meaning)))
    return tag("section", tag("h2", "Definitions"), tag("dl", *entries))


def _section(title: str, lead: str, content: Markup) -> Markup:
    return tag("section", tag("h2", title), tag("p", lead, class_="muted"), content)


def _bar(share: float, text: str) -> Markup:
    return tag("span", tag("span", tag("i", style=f"width: {max(share, 0):.1%}")), text, class_="bar")


def _chart(figure: "Figure", caption: str, detail: str = "") -> Markup:
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    image = tag("img", src=f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}", alt=caption)
    return tag("figure", tag("figcaption", caption, tag("small", detail)), image)
