"""Time and peak memory of `bayespe predict` as its input grows, against the TGI stand-in on loopback.

    python -m benchmarks.predict_scale --sizes 10000 100000

Each size runs in a process of its own. The time includes start-up. Needs Linux or macOS.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BAYESPE = [sys.executable, "-m", "langchain_bayespe.cli"]
TEAMS = ("billing", "technical", "sales")
RSS_UNITS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


def write_tickets(path: Path, count: int) -> Path:
    """Rows that all differ, so that no cache could help."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "label"])
        writer.writerows(
            [row, f"Ticket {row}: my order went wrong, and I'd like it put right.", TEAMS[row % 3]]
            for row in range(count)
        )
    return path


def measure(command: list[str]) -> tuple[float, float]:
    """The command's seconds, and its peak memory in MB."""
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / RSS_UNITS_PER_MB


def compare(folder: Path, url: str, sizes: list[int]) -> None:
    model, saved = ["--model", f"tgi:{url}"], str(folder / "triage.json")
    data = write_tickets(folder / "fit.csv", 50)
    fit = ["fit", str(data), "--instruction", "Which team?", "--method", "best", "--max-prompts", "1", "--out", saved]
    subprocess.run([*BAYESPE, *fit, *model], check=True, stdout=subprocess.DEVNULL)
    results = []
    for size in sizes:
        data, out = write_tickets(folder / "in.csv", size), folder / f"out-{len(results)}.csv"
        results.append(measure([*BAYESPE, "predict", saved, str(data), "--out", str(out), *model]))
    print("| Rows | Seconds | Rows a second | Peak MB | Time against the first | Memory against the first |")
    print("|---|---|---|---|---|---|")
    for size, (seconds, memory) in zip(sizes, results, strict=True):
        ratios = f"{seconds / results[0][0]:.2f}x | {memory / results[0][1]:.2f}x"
        print(f"| {size:,} | {seconds:.1f} | {size / seconds:.0f} | {memory:.0f} | {ratios} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000], help="rows; one request each")
    parser.add_argument("--latency", default="0", help="seconds that the server takes for a request")
    args = parser.parse_args()
    serve = [sys.executable, "-m", "tests.servers.tgi", "--latency", args.latency]
    with (
        subprocess.Popen(serve, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        try:
            assert server.stdout
            compare(Path(folder), server.stdout.readline().strip(), args.sizes)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
