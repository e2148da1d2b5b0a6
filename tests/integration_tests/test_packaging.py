"""The installed package, away from the checkout. Its dependencies are those of the running environment."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import SMALLEST

ROOT = Path(__file__).parents[2]
JOB = f"""
import csv, importlib.resources, langchain_bayespe
from langchain_bayespe import BayesPEClassifier, Transformers
rows = list(csv.DictReader((importlib.resources.files(langchain_bayespe) / "samples/tickets.csv").open()))[:5]
model = Transformers({SMALLEST!r})
triage = BayesPEClassifier(model=model, labels=["billing", "technical", "sales"], instructions="Team?")
triage.fit([row["text"] for row in rows], [row["label"] for row in rows])
print(langchain_bayespe.__file__, triage.invoke("I was charged twice")["calibrated"])
"""


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), "--quiet", "--no-deps"], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(source, tmp_path):
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
    pip("install", "--target", tmp_path, next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"))
    printed = subprocess.check_output([sys.executable, "-c", JOB], cwd=tmp_path, text=True)
    assert printed.split() == [str(tmp_path / "langchain_bayespe/__init__.py"), "True"]
