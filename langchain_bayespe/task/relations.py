"""Which rows are independent draws from traffic, and which belong together.

Rows belong together when they are copies or near copies, are in one group, or have one parent.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain, compress, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from langchain_bayespe.stats.arrays import Flags, Indices
from langchain_bayespe.task.inputs import split_at_last_request, text_id, to_text
from langchain_bayespe.task.sketches import SIZE, Sketches, similar_pairs, sketch

_SHORT_CHARS = 80

# What more different texts than this have in common is a template, a footer or a standing question.
_MOST_COPIES = 12
_BOILERPLATE_SHARE = 0.05
_RUN = 4
_FEWEST_OWN_WORDS = 4
# To be a form, a long text must be a larger share of the texts than a short one.
_SHORT_FORM_SHARE, _LONG_FORM_SHARE = 0.02, 0.1

# A frequent message is short, and recurs this many times as often as a typical text.
_FREQUENT_TIMES = 10
_FREQUENT_SHARE = 0.01

_WORD = re.compile(r"\w+")
_NUMBERS = re.compile(r"\b[^\W\d]*+\d\w*+(?:\W++\d\w*+)*")


class Relations(NamedTuple):
    """One entry a row."""

    clusters: Indices
    """Rows with the same number are one draw from traffic. They are numbered in order of appearance."""

    frequent: Flags
    """Whether the row is a message that many people send, such as "Thanks", and so is no copy."""

    parents: NDArray[np.str_]
    """The id of the question behind a check, or of the request behind an agent's step; empty if there is none."""

    runs: Indices
    """Steps of one run of an agent have the same number. Any other row has its own."""

    depths: Indices
    """How far into its run a step is."""

    sketches: Sketches
    """Of the parent where there is one, and otherwise of the row's text."""


def relate(
    inputs: Sequence[Any],
    texts: Sequence[str],
    ids: Sequence[str],
    groups: Sequence[str],
    *,
    groups_are_runs: bool = False,
) -> Relations:
    """Find the relations among rows."""
    parents = [_parent(input_) for input_ in inputs]
    depths = [split_at_last_request(each["request"])[1] if _is_step(each) else None for each in inputs]
    runs = _numbered(groups) if groups_are_runs else _runs(inputs, parents, depths, groups)
    children = Counter(parent for parent, _ in set(zip(parents, ids, strict=True)))
    parents = [parent if children[parent] <= _MOST_COPIES else "" for parent in parents]
    parent_ids = [parent and text_id(parent) for parent in parents]

    subjects = [parent or text for parent, text in zip(parents, texts, strict=True)]
    subject_of = _numbered(parent or own for parent, own in zip(parent_ids, ids, strict=True))
    sketches, families = _families([subjects[row] for row in np.unique(subject_of, return_index=True)[1]])
    families = families[subject_of]

    senders = _numbered(group or run for group, run in zip(groups, runs.tolist(), strict=True))
    short = np.array([len(subject) <= _SHORT_CHARS for subject in subjects], dtype=bool)
    frequent, copies = _set_frequent_apart(families, senders, short, has_groups=any(groups))
    links = [_link_to_first(keys) for keys in (copies, senders, runs)]
    clusters = _components(len(texts), np.concatenate(links, axis=1))
    return Relations(
        clusters,
        frequent,
        np.array(parent_ids, dtype=str),
        runs,
        np.array([depth or 0 for depth in depths], dtype=np.intp),
        sketches[subject_of],
    )


def _is_step(input_: Any) -> bool:
    return isinstance(input_, Mapping) and "request" in input_ and "reply" in input_


def _parent(input_: Any) -> str:
    if isinstance(input_, str):
        return ""
    if _is_step(input_):
        return split_at_last_request(input_["request"])[0]
    question = input_.get("question") if isinstance(input_, Mapping) and len(input_) > 1 else None
    return to_text(question) if isinstance(question, str) and question.strip() else ""


def _runs(
    inputs: Sequence[Any], parents: Sequence[str], depths: Sequence[int | None], groups: Sequence[str]
) -> Indices:
    """A run's steps share a request, and each follows a different number of messages after it."""
    seen: Counter[Hashable] = Counter()

    def run_of(row: int) -> Hashable:
        if not _is_step(inputs[row]):
            return row
        if (depth := depths[row]) is None:
            return groups[row] or row  # Plain text doesn't show its run, so the group must.
        seen[step := (groups[row], parents[row], depth)] += 1
        return groups[row], parents[row], seen[step]

    return _numbered(map(run_of, range(len(inputs))))


def _families(texts: Sequence[str]) -> tuple[Sketches, Indices]:
    """Different texts' sketches, and a number that near copies share."""
    cores = _without_boilerplate([_NUMBERS.sub("0", text) for text in texts])
    sketches = sketch(cores)
    families = _components(len(texts), np.stack(similar_pairs(sketches)))
    # A few texts that differ in a number are one ticket with several stamps. Many are a form, filled in for many.
    alike = np.flatnonzero(np.bincount(families)[families] > 1).tolist()
    numbers = {row: " ".join(_WORD.findall(" ".join(_NUMBERS.findall(texts[row].casefold())))) for row in alike}
    fillings = Counter(family for family, _ in {(int(families[row]), numbers[row]) for row in alike})

    def is_form(row: int) -> bool:
        share = _SHORT_FORM_SHARE if len(cores[row]) <= _SHORT_CHARS else _LONG_FORM_SHARE
        return fillings[int(families[row])] > max(min(_MOST_COPIES, len(texts) / 4), share * len(texts), 1)

    if not (forms := list(filter(is_form, alike))):
        return sketches, families
    salts = b"".join(hashlib.blake2b(numbers[row].encode(), digest_size=SIZE).digest() for row in forms)
    sketches[forms] ^= np.frombuffer(salts, dtype=np.uint8).reshape(-1, SIZE)
    return sketches, _components(len(texts), np.stack(similar_pairs(sketches)))


def _without_boilerplate(texts: Sequence[str]) -> list[str]:
    """Each text's words, less the runs of words that many texts have. A shared footer makes no copy."""
    words = [_WORD.findall(text.casefold()) for text in texts]
    owners = np.repeat(np.arange(len(texts), dtype=np.int64), [len(each) for each in words])
    hashes = np.fromiter(map(hash, chain.from_iterable(words)), dtype=np.int64, count=len(owners))
    starts = np.flatnonzero(owners[_RUN - 1 :] == owners[: 1 - _RUN])
    runs = sum(hashes[starts + offset] * (2 * offset + 1) ** 9 for offset in range(_RUN))
    _, run_of, spread = np.unique(runs, return_inverse=True, return_counts=True)
    shared = np.zeros(len(owners), dtype=bool)
    for offset in range(_RUN):
        shared[starts[spread[run_of] > max(_MOST_COPIES, _BOILERPLATE_SHARE * len(texts))] + offset] = True
    is_own = iter((~shared).tolist())
    cores = []
    for text, whole in zip(texts, words, strict=True):
        own = list(compress(whole, list(islice(is_own, len(whole)))))
        cores.append(" ".join(own if len(own) >= _FEWEST_OWN_WORDS else whole) or text)
    return cores


def _set_frequent_apart(
    families: Indices, senders: Indices, short: Flags, *, has_groups: bool
) -> tuple[Flags, Indices]:
    """Which rows are frequent messages, and the families with those divided into independent draws."""
    if not len(families):
        return short, families
    sent = np.bincount(np.unique(families * len(families) + senders) // len(families))
    # In a file whose every row is there five times, 50 rows of "Thanks" are ten messages.
    typical = 1 if has_groups else int(np.median(sent))
    frequent = short & (sent[families] >= max(_FREQUENT_TIMES * typical, _FREQUENT_SHARE * len(families)))
    rows = np.flatnonzero(frequent)
    copies = families.copy()
    copies[rows[np.argsort(families[rows], kind="stable")]] = len(families) + np.arange(len(rows)) // typical
    return frequent, copies


def _numbered(keys: Iterable[Hashable]) -> Indices:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.intp)


def _link_to_first(keys: Indices) -> Indices:
    _, firsts, key_of = np.unique(keys, return_index=True, return_inverse=True)
    rows = np.flatnonzero(firsts[key_of] != np.arange(len(keys)))
    return np.stack([firsts[key_of[rows]], rows])


def _components(rows: int, links: Indices) -> Indices:
    """A number for each set of linked rows, in order of appearance."""
    if not links.size:  # Most small fits end here, and need not wait for SciPy's import.
        return np.arange(rows)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(links.shape[1]), (links[0], links[1])), shape=(rows, rows))
    return _numbered(connected_components(graph, directed=False)[1].tolist())
