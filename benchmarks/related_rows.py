"""Certificates on rows that are no clean random sample, and what looking for copies costs on those that are."""

import inspect
from contextlib import suppress

import numpy as np

from benchmarks.tasks import RememberedEmbeddings, classifier_for, command_line, load_task, print_table, timed
from langchain_bayespe import BayesPEClassifier, CertificationError, FakeModel
from tests.simulation import LABELS, MAX_ERROR, SCENARIOS, simulate, tickets


def simulated(arguments) -> None:
    """It also runs on a release that takes no groups, to compare."""
    with_groups, table = "groups" in inspect.signature(BayesPEClassifier.certify).parameters, []
    for scenario in arguments.scenarios:
        row = [scenario]
        for one_set in (True, False):
            runs = [
                simulate(scenario, seed, one_set=one_set, with_groups=with_groups) for seed in range(arguments.runs)
            ]
            accepted, error = np.array([run or (0, 0) for run in runs]).T
            row += [f"{np.mean(error > MAX_ERROR):.0%}", f"{accepted.mean():.1%}"]
        table.append(row)
    print_table(["Rows", "False, through `fit`", "Accepted", "False, through `certify`", "Accepted"], table)


def public(arguments) -> None:
    """Random rows of the public tasks, which hold what copies real data does. The embeddings answer alone."""
    embeddings, table = RememberedEmbeddings(), []
    for name in ("sms", "youtube", "clinc", "dbpedia", "agnews", "trec"):
        task, shares = load_task(arguments.data, name, words=None), np.zeros(30)
        for draw in range(len(shares)):
            rows = task.rows(np.random.default_rng(draw).permutation(len(task.y))[:400])
            with suppress(CertificationError):
                triage = classifier_for(task, FakeModel({}), False, instructions=["?"] * 2, embeddings=embeddings)
                shares[draw] = triage.fit(*rows, max_error=MAX_ERROR).certificate.coverage
        table.append([name, shares.mean()])
    print_table(["Task", "Accepted"], [*table, ["Mean", np.mean([share for _, share in table])]])


def scale(arguments) -> None:
    triage, table = BayesPEClassifier(model=FakeModel({}), labels=LABELS, instructions="Which team?"), []
    for count in (1000, 10_000, 100_000):
        originals = [text for text, _ in tickets(np.random.default_rng(0), count // 2)]
        rows = triage.parse_rows(originals + [f"Re: {text}" for text in originals], None)
        relations, seconds = timed(getattr, rows, "relations")
        table.append([count, len(set(relations.clusters)), seconds])
    print_table(["Rows, half of them near copies", "Independent rows found", "Seconds"], table)


if __name__ == "__main__":
    parts = {"simulated": simulated, "public": public, "scale": scale}
    parser = command_line(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
