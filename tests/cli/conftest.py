import csv
import io
import math
import sys
from typing import NamedTuple

import pytest

from langchain_bayespe.cli import main
from tests.support import QUESTION, rows, stated_odds, tgi_server, varied_reply


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out, newline="")))


def reply(prompt):
    """The odds that the prompt's last ticket states, or else arbitrary ones."""
    odds = stated_odds("odds" + prompt.rpartition("odds")[2])
    return [(f" {team}", math.log(max(share, 1e-9))) for team, share in odds.items()] if odds else varied_reply(prompt)


def write_table(path, *lines):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(lines)
    return path


@pytest.fixture
def table(tmp_path):
    """Writes a CSV file."""
    return lambda name, *lines: write_table(tmp_path / name, *lines)


@pytest.fixture
def labelled(table):
    """Writes a CSV file of made-up tickets."""
    return lambda count, seed=0: table(f"rows-{seed}.csv", ["text", "label"], *zip(*rows(count, seed), strict=True))


@pytest.fixture
def server():
    with tgi_server(reply) as running:
        yield running


@pytest.fixture
def bayespe(server, tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in a new folder, against `server` unless it names a model."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        model = [] if "--model" in arguments else ["--model", f"tgi:{server.url}"]
        try:
            status = main([*map(str, arguments), *model])
        except SystemExit as stop:
            status = stop.code
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture
def fit(bayespe):
    return lambda data, *options: bayespe("fit", data, "--instruction", QUESTION, "--out", "triage.json", *options)


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A certified classifier that asks one prompt."""
    folder = tmp_path_factory.mktemp("saved")
    data = write_table(folder / "rows.csv", ["text", "label"], *zip(*rows(240), strict=True))
    with tgi_server(reply) as running:
        options = ["--max-error", "10%", "--max-prompts", "1", "--model", f"tgi:{running.url}"]
        assert main(["fit", str(data), "--instruction", QUESTION, "--out", str(folder / "triage.json"), *options]) == 0
    return folder / "triage.json"
