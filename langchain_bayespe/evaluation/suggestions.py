"""Which rows to label next."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from langchain_bayespe.errors import renumbering
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.stats.arguments import check_whole
from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.stats.features import Vectors, unit_length

# More candidates add little to the choice, and cost model calls.
_MAX_CANDIDATES = 3000


def suggest_rows(classifier: Certifiable[Any, Any], inputs: Iterable[Any], n: int = 20) -> list[int]:
    """Choose the unlabelled inputs that are most worth labelling.

    Each is typical of a different group of inputs. Once it is fitted, the groups are those that it is unsure of. The
    choice is no random sample, so the classifier records it and will refuse to certify on those rows.

    Example:
        ```python
        to_label = [unlabelled[row] for row in suggest_rows(triage, unlabelled, n=20)]
        ```

    Args:
        classifier: Anything that can be certified, fitted or not. Its fit and its certificate stay as they are.
        inputs: The candidates. Of more than 3,000, a random 3,000 are considered.
        n: How many to choose.

    Returns:
        Their positions. Copies, and rows that were fitted or certified on, are left out, so fewer may come back.

    Raises:
        InputError: An input is empty or has the wrong fields. This comes before any model call.
    """
    check_whole("n", n)
    rows, labelled = classifier.parse_rows(inputs, None), classifier.labelled_ids
    candidates = [row for row in rows.first_of_each_text() if rows.ids[row] not in labelled]
    rows = rows.take(sorted(np.random.default_rng(0).permutation(candidates)[: max(_MAX_CANDIDATES, n)].tolist()))
    if len(rows) > n:
        with renumbering(rows.positions):
            rows = rows.take(_typical(*classifier.describe_rows(rows), n))
    classifier.record_selected(rows)
    return rows.positions


def _typical(probabilities: Floats | None, vectors: Vectors, n: int) -> list[int]:
    """The rows that together come closest to all others, where a row counts as much as it is in doubt."""
    doubt = np.ones(len(vectors)) if probabilities is None else 1 - probabilities.max(axis=1) + 1e-9
    points = unit_length(vectors)
    points = unit_length(points - points.mean(axis=0)).astype(np.float32)
    worth = (np.maximum(points @ points.T, 0) * doubt).astype(np.float32)
    chosen, covered = list[int](), np.zeros(len(points), dtype=np.float32)
    while len(chosen) < n:
        gains = np.maximum(worth - covered, 0).sum(axis=1) * doubt
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, worth[chosen[-1]])
    return chosen
