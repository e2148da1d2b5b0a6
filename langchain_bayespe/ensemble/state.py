"""What a classifier is told, and what it learns. All of it is plain data that can be saved."""

from typing import Self

from pydantic import model_validator

from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.prompts.demonstrations import Demonstrations
from langchain_bayespe.prompts.variants import Variant
from langchain_bayespe.stats import Combiner, Method, Policy
from langchain_bayespe.stats.censoring import Censoring
from langchain_bayespe.stats.stored import require_shape
from langchain_bayespe.task.labels import Label
from langchain_bayespe.values import Value


class Setup(Value):
    """The settings that a fit depends on."""

    labels: tuple[Label, ...]
    instructions: tuple[str, ...]
    method: Method
    input_first: bool
    contextual_calibration: bool | None
    demonstrations: Demonstrations | None

    members: tuple[str, ...] | None = None
    """`None` for all that are at hand."""

    ordered: bool = False


class Serving(Value):
    """The settings that can change without a new fit, though not under a certificate."""

    max_prompts: int | None
    class_prior: tuple[float, ...] | None
    early_stop: bool
    min_confidence: float | None
    abstain_on: tuple[int, ...] = ()
    requires: tuple[str, ...] = ()
    tolerance: int = 0

    def policy(self, combiner: Combiner) -> Policy:
        return combiner.policy(max_prompts=self.max_prompts, class_prior=self.class_prior, early_stop=self.early_stop)


class Fit(Value):
    """The prompts and how to combine them, for one model."""

    id: str
    """Names this fit in certificates."""

    setup: Setup
    model: ModelIdentity
    variants: tuple[Variant, ...]

    bias: tuple[tuple[float, ...], ...] | None
    """Subtracted from the scores [prompts, labels] before they are combined."""

    censoring: Censoring | None
    """Fills in the scores that a cap hid."""

    combiner: Combiner

    members: dict[str, tuple[float, ...]]
    """The signature of each member beside the prompts."""

    fields: tuple[str, ...] | None
    """The named fields of the fitting inputs: empty for plain texts, and `None` if there were no rows."""

    label_counts: tuple[int, ...]
    """How many fitting rows had each label."""

    @property
    def is_labelled(self) -> bool:
        return any(self.label_counts)

    @property
    def is_blank(self) -> bool:
        """Whether it was made on no rows, only to fix the prompts and the model."""
        return not self.is_labelled and self.fields is None

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        sizes = {len(self.setup.labels), len(self.label_counts), self.combiner.n_labels}
        if self.censoring:
            require_shape("censoring", self.censoring.mean, len(self.variants), len(self.setup.labels))
            require_shape("censoring", self.censoring.spread, *self.censoring.mean.shape)
        if len(sizes | {len(variant.answers) for variant in self.variants}) > 1:
            raise ValueError("The parts of the fit disagree on the number of labels.")
        return self
