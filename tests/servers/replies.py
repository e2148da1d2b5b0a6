"""Exchanges with real servers, from the folder that BAYESPE_REPLIES names."""

import json
import os
from pathlib import Path

import pytest


def recorded(name):
    """One exchange. The test is skipped where the folder is not at hand."""
    if not (folder := os.environ.get("BAYESPE_REPLIES")):
        pytest.skip("BAYESPE_REPLIES does not name a folder of recorded replies")
    return json.loads(Path(folder, f"{name}.json").read_text(encoding="utf-8"))
