import csv
from importlib.resources import files

import pytest

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def tickets():
    """The sample tickets, as texts and labels."""
    with (files("langchain_bayespe") / "samples/tickets.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return [row["text"] for row in rows], [row["label"] for row in rows]
