"""Which rows to label next."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from langchain_bayespe.errors import renumbering
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.stats.arguments import check_whole
from langchain_bayespe.stats.arrays import Floats


def suggest_rows(classifier: Certifiable[Any, Any], inputs: Iterable[Any], n: int = 20) -> list[int]:
    """The positions of `n` unlabelled and varied inputs that a classifier, cascade or guard is unsure of.

    Every prompt is asked about every candidate, so pass a sample of a large table.

    Copies, and rows that the classifier was fitted or certified on, are left out, so fewer may come back.
    The suggested rows are no random sample, so the classifier records them and will refuse to certify on
    them. Its fit and its certificate stay as they are.

    Example:
        ```python
        to_label = [unlabelled[row] for row in suggest_rows(triage, unlabelled, n=20)]
        ```

    Raises:
        InputError: An input is empty or has the wrong fields. This comes before any model call.
    """
    check_whole("n", n)
    rows, labelled = classifier.parse_rows(inputs, None), classifier.labelled_ids
    rows = rows.take(row for row in rows.first_of_each_text() if rows.ids[row] not in labelled)
    if len(rows) > n:
        with renumbering(rows.positions):
            rows = rows.take(_unsure_and_varied(*classifier.describe_rows(rows), n))
    classifier.record_selected(rows)
    return rows.positions


def _unsure_and_varied(probabilities: Floats, points: Floats, n: int) -> list[int]:
    """Keep taking the row with the most doubt times distance from the rows taken."""
    doubt = 1 - probabilities.max(axis=1)
    chosen = [int(doubt.argmax())]
    distance = np.full(len(points), np.inf)
    while len(chosen) < n:
        distance = np.minimum(distance, np.linalg.norm(points - points[chosen[-1]], axis=1))
        worth = doubt * distance
        worth[chosen] = -np.inf
        chosen.append(int(worth.argmax()))
    return chosen
