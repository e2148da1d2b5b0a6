"""What a file of format 2 holds.

These schemas stand apart from the live classes. Saving goes through them too, so a live class that has changed
fails a test and cannot change the format unnoticed.
"""

import base64
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    StrictInt,
    StrictStr,
)
from typing_extensions import TypedDict

_PRECISIONS = {"float16": "<f2", "float64": "<f8"}


def _read_array(stored: Any) -> Any:
    match stored:
        case {"shape": [*shape], **rest} if all(isinstance(size, int) for size in shape) and len(rest) == 1:
            [(precision, packed)] = rest.items()
            if precision in _PRECISIONS and isinstance(packed, str):
                return np.frombuffer(base64.b64decode(packed), dtype=_PRECISIONS[precision]).reshape(shape)
    return stored


def _write_array(array: Any) -> dict[str, Any]:
    """In the lowest precision that loses nothing."""
    with np.errstate(over="ignore"):
        precision = "float16" if np.array_equal(np.asarray(array, "<f2"), array) else "float64"
    packed = base64.b64encode(np.asarray(array, _PRECISIONS[precision]).tobytes())
    return {"shape": np.shape(array), precision: packed.decode()}


Array = Annotated[Any, PlainValidator(_read_array), PlainSerializer(_write_array)]
OptionalArray = Annotated[
    Any, PlainValidator(_read_array), PlainSerializer(lambda array: None if array is None else _write_array(array))
]
Ids = Annotated[list[str], AfterValidator(sorted)]
LabelValue = StrictBool | StrictInt | StrictStr


class _Closed(TypedDict):
    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)  # type: ignore[misc]


class Label(_Closed):
    value: LabelValue
    words: str
    description: str


class Example(_Closed):
    text: str
    label: int


class Demonstrations(_Closed):
    strategy: str
    k: int
    fields: list[str] | None
    pool: list[Example]
    chosen: list[list[int]]
    signature: str


class Setup(_Closed):
    labels: list[Label]
    instructions: list[str]
    method: str
    input_first: bool
    contextual_calibration: bool | None
    demonstrations: Demonstrations | None
    members: list[str] | None
    ordered: bool


class Serving(_Closed):
    max_prompts: int | None
    class_prior: list[float] | None
    early_stop: bool
    min_confidence: float | None
    abstain_on: list[int]
    requires: list[str]
    tolerance: int


class Model(_Closed):
    name: str
    revision: str | None
    precision: str | None
    weights: str | None
    endpoint: str | None
    top_tokens: int | None
    samples: int | None
    continues: bool
    probes: list[list[tuple[str, float]]]
    options: str
    reader: int
    masks: bool
    exact: bool
    template: list[list[str]]


class Variant(_Closed):
    before: str
    after: str
    prefill: str
    answers: list[str]


class Mixture(_Closed):
    kind: Literal["mixture"]
    n_labels: int
    weights: Array


class Blend(_Closed):
    size: int
    parameters: Array
    regret: float
    for_unseen: OptionalArray


class Discriminant(_Closed):
    means: Array
    prompt_covariance: Array
    label_precision: Array


class Ridge(_Closed):
    dimensions: int
    matrix: Array
    bias: Array


class Familiarity(_Closed):
    centres: Array
    cutoff: float


class Students(_Closed):
    members: dict[str, Ridge]
    parameters: Array
    settle_at: float


class CalibratedPool(_Closed):
    kind: Literal["calibrated"]
    order: list[int]
    blends: list[Blend]
    discriminant: Discriminant | None
    members: dict[str, Ridge]
    label_mix: Array
    reserve: float
    prompted: list[str]
    unseen: list[int]
    familiarity: list[tuple[str, Familiarity]]
    students: Students | None
    forecast: list[float]


class Combiner(_Closed):
    method: str
    pool: Annotated[CalibratedPool | Mixture, Field(discriminator="kind")]
    max_prompts: int | None
    class_prior: list[float] | None


class Censoring(_Closed):
    mean: Array
    spread: Array


class Fit(_Closed):
    id: str
    model: Model
    variants: list[Variant]
    bias: list[list[float]] | None
    censoring: Censoring | None
    combiner: Combiner
    members: dict[str, list[float]]
    fields: list[str] | None
    label_counts: list[int]


class LabelThreshold(_Closed):
    label: LabelValue
    max_error: float | None
    threshold: float | None


class Signature(_Closed):
    settings: str
    code: str
    probes: list[list[str] | None]


class Certificate(_Closed):
    threshold: float
    max_error: float
    confidence_level: float
    coverage: float
    observed_error: float
    rows: int
    by_label: list[LabelThreshold]
    candidate_cutoff: float | None
    abstention_cutoff: float | None
    tolerance: int
    errors: str
    policy: str
    signatures: dict[str, Signature]


class Try(_Closed):
    rows: Ids
    questions: list[str]


class Ledger(_Closed):
    selected: Ids
    fitted: Ids
    unlabelled: Ids
    tries: list[Try]
    joint_tries: list[Try]
    joint_certificates: list[tuple[str, Certificate]]
    traces: dict[str, tuple[str, str, str]]


class Classifier(_Closed):
    name: str | None
    setup: Setup
    serving: Serving
    fit: Fit | None
    certificate: Certificate | None
    ledger: Ledger
    embeddings_only_pick: bool
    selector_signature: str


class Cascade(_Closed):
    parts: list[Classifier]
    certificate: Certificate | None


class Binding(_Closed):
    model: Model
    variants: list[Variant]
    signatures: dict[str, list[float]]
    fields: list[str] | None


class ClaimPool(_Closed):
    weights: dict[str, Array]
    ridges: dict[str, Ridge]
    bias: float
    dependence: float


class LearntClaims(_Closed):
    binding: Binding
    pool: ClaimPool
    id: str


class ClaimSettings(_Closed):
    name: str | None
    members: list[str] | None


class ClaimServing(_Closed):
    min_confidence: float | None


class ClaimCheck(_Closed):
    settings: ClaimSettings
    serving: ClaimServing
    learnt: LearntClaims | None
    certificate: Certificate | None
    ledger: Ledger


class Rightness(_Closed):
    pool: ClaimPool
    checks: str
    id: str
    ledger: Ledger


class Guard(_Closed):
    parts: tuple[Classifier, Classifier | ClaimCheck]
    certificate: Certificate | None
    on_unsupported: Literal["abstain", "drop"]
    rewrites: bool
    rightness: Rightness | None


class TagPool(_Closed):
    ridges: dict[str, Ridge]
    bias: Array
    choice_weight: float
    check_weight: float
    check_bias: float
    sharpness: float
    familiarity: list[tuple[str, Familiarity]]


class LearntTags(_Closed):
    binding: Binding
    pool: TagPool
    id: str


class TagSettings(ClaimSettings):
    labels: list[Label]
    instructions: str


class TagServing(ClaimServing):
    cutoff: float | None
    errors: Literal["exact", "missed"]


class Tagger(_Closed):
    settings: TagSettings
    serving: TagServing
    learnt: LearntTags | None
    certificate: Certificate | None
    ledger: Ledger


KINDS: dict[str, type] = {
    "classifier": Classifier,
    "cascade": Cascade,
    "guard": Guard,
    "claim check": ClaimCheck,
    "tagger": Tagger,
}


class Tries(TypedDict):
    """What `bayespe fit` keeps of a run that failed. Format 1 wrote more keys beside this one."""

    tries: list[Try]
