"""What `evaluate` returns."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Literal

from langchain_bayespe.display import Result, Table, number, percent, tag, wrap
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.evaluation.breakdown import LabelErrors, Mistake, WeightedPrompt
from langchain_bayespe.evaluation.curves import Curve
from langchain_bayespe.evaluation.measures import METRICS, Measures
from langchain_bayespe.evaluation.verdicts import OperatingPoint
from langchain_bayespe.guarantee.audit import Audit


class Evaluation(Result):
    """A classifier, a cascade or a guard beside its baselines, on held-out rows. Made by `evaluate`.

    Example:
        ```python
        evaluate(triage, texts, labels).methods["ours"].metrics["accuracy"].value
        ```

    Attributes:
        verdict: How much can be automated and at what cost, whether that is certified, and what to do if nothing can.
        protocol: Whether `"ours"` is the classifier's own fit, or was fitted anew in each fold.
        notes: How the figures were made, and what to keep in mind.
        rows: How many were evaluated on.
        max_error: The error rate behind the verdict.
        confidence_level: That of the threshold and the intervals.
        operating_point: The threshold behind the verdict; `None` when no row can be accepted.
        audit: The check of the classifier's certificate, if it has one and the rows are held out.
        methods: `one_prompt`, `temperature`, `uniform`, `best`, `paper` and `ours`; perhaps `self_assessment`,
            `embeddings`. A cascade has `stage_0` and so on beside `ours`, and a guard has `ours` alone.
        summary: A tagger's `precision`, `recall` and `micro_f1`, or a scale's `mean_absolute_error` and
            `within_tolerance`.
        titles: What tables and charts call each method.
        by_prompts: Results under each budget of prompts, for the methods that combine prompts.
        by_rows: The same, for each number of labelled rows to fit on.
        prompts: Each prompt with its weight.
        labels: The errors by true label.
        mistakes: The ten most confident mistakes.
    """

    verdict: str
    protocol: Literal["held-out", "cross-validation"]
    notes: Sequence[str]
    rows: int
    max_error: float
    confidence_level: float

    operating_point: OperatingPoint | None
    audit: Audit | None
    methods: dict[str, Measures]
    summary: dict[str, float]
    titles: dict[str, str]
    by_prompts: dict[str, Curve]
    by_rows: dict[str, Curve]
    prompts: Sequence[WeightedPrompt]
    labels: Sequence[LabelErrors]

    mistakes: Sequence[Mistake]

    def save_report(self, path: str | PathLike[str]) -> None:
        """Write one HTML file that needs no network and no scripts. It quotes the inputs of `mistakes`.

        Example:
            ```python
            evaluate(triage, texts, labels).save_report("triage.html")
            ```

        Args:
            path: The file to write.

        Raises:
            MissingExtraError: The `report` extra is not installed.
            ConfigurationError: The file can't be written.
        """
        from langchain_bayespe.evaluation.report import page

        try:
            Path(path).write_text(page(self), encoding="utf-8", errors="replace")
        except OSError as error:
            raise ConfigurationError(
                f"Can't write the report to {path}: {error.strerror}. Name another file."
            ) from None

    def __str__(self) -> str:
        return "\n\n".join([wrap(self.verdict), self._table().text(), "\n".join(map(wrap, self.notes))])

    def _repr_html_(self) -> str:
        notes = (tag("p", tag("small", note)) for note in self.notes)
        return str(tag("div", tag("p", tag("strong", self.verdict)), self._table().html(), *notes))

    def _table(self) -> Table:
        rows = [
            [self.titles[name], f"{method.calls:.1f}", *(number(each.value) for each in method.metrics.values())]
            for name, method in self.methods.items()
        ]
        ours = self.methods["ours"].metrics.values()
        rows.append([f"  {percent(self.confidence_level)} interval from", "", *(number(each.low) for each in ours)])
        rows.append(["  to", "", *(number(each.high) for each in ours)])
        return Table(["Method", "Calls", *(metric.title for metric in METRICS.values())], rows)
