"""The stand-in's command line: a cheap, deterministic model, with latency and faults on request."""

import argparse
import contextlib
import hashlib
import math
import random
import threading

from tests.servers.models import ScriptedModel

LABELS = (" billing", " technical", " sales")
FAULTS = {"429": 429, "503": 503, "reset": "reset", "stall": "stall"}


def hashed_reply(prompt: str) -> list[tuple[str, float | None]]:
    """Arbitrary probabilities that depend on the prompt alone, so that a lost or swapped reply shows."""
    digest = hashlib.blake2b(prompt.encode(), digest_size=len(LABELS)).digest()
    weights = [math.exp(byte / 64) for byte in digest]
    return [(label, math.log(weight / sum(weights))) for label, weight in zip(LABELS, weights, strict=True)]


def serve(stand_in: type) -> None:
    parser = argparse.ArgumentParser(description="Serve a scripted model like TGI, and print its URL.")
    parser.add_argument("--latency", type=float, default=0.0, help="seconds that each generation takes")
    parser.add_argument("--slots", type=int, default=128, help="requests in flight before 429")
    parser.add_argument("--max-top-n-tokens", type=int, default=5)
    parser.add_argument("--failure-rate", type=float, default=0.0, help="share of generations that fail")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS), help="how they fail")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = random.Random(args.seed)

    server = stand_in(
        ScriptedModel(hashed_reply),
        max_top_n_tokens=args.max_top_n_tokens,
        max_concurrent_requests=args.slots,
        latency=args.latency,
        faults=lambda _: FAULTS[rng.choice(args.faults)] if rng.random() < args.failure_rate else None,
        record=False,
    )
    with server, contextlib.suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        threading.Event().wait()
