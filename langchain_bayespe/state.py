"""What a classifier is told, and what it learns. All of it is plain data that can be saved."""

from typing import Any, Self

from pydantic import Field, model_validator

from langchain_bayespe.backends.base import ModelIdentity
from langchain_bayespe.certification import Certificate, Ledger
from langchain_bayespe.prompts.demonstrations import Demonstrations
from langchain_bayespe.prompts.labels import Label
from langchain_bayespe.prompts.variants import Variant
from langchain_bayespe.stats import Combiner, Method
from langchain_bayespe.values import Value


class Setup(Value):
    """The settings that a fit depends on."""

    labels: tuple[Label, ...]
    instructions: tuple[str, ...]
    method: Method
    input_first: bool
    contextual_calibration: bool | None
    demonstrations: Demonstrations | None


class Serving(Value):
    """The settings that can change without a new fit, though not under a certificate."""

    max_prompts: int | None
    class_prior: tuple[float, ...] | None
    early_stop: bool
    min_confidence: float | None


class Fit(Value):
    """The prompts and how to combine them, for one model."""

    id: str
    """Names this fit in certificates."""

    setup: Setup
    model: ModelIdentity
    variants: tuple[Variant, ...]

    bias: tuple[tuple[float, ...], ...] | None
    """Subtracted from the scores [prompts, labels] before they are combined."""

    combiner: Combiner

    embeddings: tuple[float, ...] | None
    """The signature of the embedding model, if it is a member of the ensemble."""

    fields: tuple[str, ...] | None
    """The named fields of the fitting inputs: empty for plain texts, and `None` if there were no rows."""

    label_counts: tuple[int, ...]
    """How many fitting rows had each label."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        sizes = {len(self.setup.labels), len(self.label_counts), self.combiner.n_labels}
        if len(sizes | {len(variant.answers) for variant in self.variants}) > 1:
            raise ValueError("The parts of the fit disagree on the number of labels.")
        return self


class State(Value):
    """Everything that fitting and certifying leave behind."""

    fit: Fit | None = None
    certificate: Certificate | None = None
    ledger: Ledger = Field(default_factory=Ledger)

    def noting(self, **entries: Any) -> Self:
        """The state with these entries of its ledger replaced."""
        return self.model_copy(update={"ledger": self.ledger.model_copy(update=entries)})
