"""Format 1, which holds one classifier: its migration to format 2."""

from typing import Any

from langchain_bayespe.stats.migrations import with_named_members

_UNTOLD: dict[str, Any] = {
    "weights": None,
    "endpoint": None,
    "probes": [],
    "options": "",
    "masks": False,
    "exact": False,
    "template": [],
}


def migrate(saved: dict[str, Any]) -> dict[str, Any]:
    """The same classifier in format 2. The earliest files lack a few keys."""
    state, ledger = saved["state"], saved["state"]["ledger"]
    return {
        "name": saved["name"],
        "setup": saved["setup"] | {"members": None, "ordered": False},
        "serving": saved["serving"] | {"abstain_on": [], "requires": [], "tolerance": 0},
        "fit": state["fit"] and _fit(state["fit"]),
        "certificate": state["certificate"]
        and state["certificate"] | {"signatures": {}, "abstention_cutoff": None, "tolerance": 0, "errors": "wrong"},
        "ledger": {
            "selected": ledger["taught"],
            "fitted": ledger["fitted"],
            "unlabelled": [],
            "tries": ledger["tries"],
            "joint_tries": ledger.get("joint_tries", []),
            "joint_certificates": [],
            "traces": {},
        },
        "embeddings_only_pick": saved.get("embeddings_only_pick", False),
        "selector_signature": (saved["setup"]["demonstrations"] or {}).get("signature", ""),
    }


def _fit(fit: dict[str, Any]) -> dict[str, Any]:
    return {key: fit[key] for key in ("id", "variants", "bias", "fields", "label_counts")} | {
        "model": _UNTOLD | fit["model"] | {"reader": 1},
        "censoring": None,
        "combiner": fit["combiner"] | {"pool": _pool(fit["combiner"]["pool"])},
        "members": {"embeddings": fit["embeddings"]} if fit["embeddings"] else {},
    }


def _pool(pool: dict[str, Any]) -> dict[str, Any]:
    if pool["kind"] != "calibrated":
        return pool
    pool = dict(with_named_members(pool))
    blends = [blend | {"for_unseen": None} for blend in pool["blends"]]
    return pool | {"blends": blends, "prompted": [], "unseen": [], "familiarity": [], "students": None, "forecast": []}
