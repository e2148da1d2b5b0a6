"""The names by which a certificate says what it covers, and an output file what wrote it.

Stored certificates hold them, so they are spelt out here and follow no live class. A change drops those certificates.
"""

from collections.abc import Iterable

from pydantic_core import to_json

from langchain_bayespe.ensemble.ensemble import Ensemble
from langchain_bayespe.ensemble.state import Setup
from langchain_bayespe.task.answers import Gate
from langchain_bayespe.values import digest


def classifier_name(ensemble: Ensemble) -> str:
    """The same for the same fit served in the same way, in any process and release."""
    served = ensemble.fit.id if ensemble.fit else digest(_as_json(ensemble.setup), repr(ensemble.backend))
    serving = ensemble.serving
    name = digest(served, serving.max_prompts, serving.class_prior, serving.early_stop, serving.min_confidence)
    return digest(name, serving.abstain_on, serving.tolerance) if serving.abstain_on or serving.tolerance else name


def composite_name(parts: Iterable[tuple[str, Iterable[float]]]) -> str:
    """From each part's name and thresholds."""
    return digest(*((name, list(thresholds)) for name, thresholds in parts))


def output_stamp(policy: str, gate: Gate, columns: dict[str, int]) -> str:
    """What `bayespe predict` ends each line with, and resumes a file by."""
    return digest(policy, list(gate.thresholds), gate.candidate_cutoff, columns)[:8]


def _as_json(setup: Setup) -> str:
    shown = setup.demonstrations
    content = {
        "labels": [
            {"value": each.value, "words": each.words, "description": each.description} for each in setup.labels
        ],
        "instructions": setup.instructions,
        "method": setup.method,
        "input_first": setup.input_first,
        "contextual_calibration": setup.contextual_calibration,
        "demonstrations": shown
        and {
            "strategy": shown.strategy,
            "k": shown.k,
            "fields": shown.fields,
            "pool": [{"text": each.text, "label": each.label} for each in shown.pool],
            "chosen": shown.chosen,
            "signature": shown.signature,
        },
    }
    return to_json(content).decode()
