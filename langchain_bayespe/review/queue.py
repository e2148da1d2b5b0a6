"""The review queue."""

import json
from collections.abc import Callable, Iterable
from datetime import date, datetime, time
from os import PathLike
from pathlib import Path
from typing import Any

from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.guarantee.trial import MaxError
from langchain_bayespe.guards.rag.guard import RAGGuard
from langchain_bayespe.review import sheets, versions
from langchain_bayespe.review.store import Review, Store, decode, encode
from langchain_bayespe.review.versions import Versioned
from langchain_bayespe.review.watching import Watched
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.stats.arguments import check_whole
from langchain_bayespe.tables.labelled import label_key
from langchain_bayespe.task.inputs import is_blank, to_text, to_texts
from langchain_bayespe.task.labels import Label, parse_label, plain, relabel
from langchain_bayespe.task.task import Task


class ReviewQueue:
    """Keeps abstentions and a random share of all traffic until people label them, and makes new versions from that.

    It is one SQLite file, which many threads and processes can share. The file holds the inputs' text, and only its
    owner can read it.

    Example:
        ```python
        queue = ReviewQueue("reviews.sqlite")
        queue.watch(triage, share=0.05).invoke("I was charged twice")
        for review in queue.pending():
            queue.resolve(review.id, "billing")
        triage = queue.refit(triage, max_error=0.05)
        ```

    Args:
        path: The file, on a local disk. It is made if it is not there.

    Raises:
        LoadError: The file is something else.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._store = Store(self.path)

    def watch(self, classifier: Certifiable[Any, Any], share: float = 0.05) -> Watched:
        """Wrap a classifier so that its abstentions, and a random share of all its inputs, go into the queue.

        Example:
            ```python
            answering = queue.watch(triage, share=0.05)
            ```

        Args:
            classifier: A classifier, or anything else that can be certified.
            share: The chance that an input is drawn for review, whatever its answer.

        Returns:
            A Runnable that answers as the classifier does, with its `route` and `as_edge`.
        """
        watched, is_guard = Watched(self._store, classifier, share), isinstance(classifier, RAGGuard)
        self._offer(
            () if is_guard else (classifier.tags or classifier.task).labels, several=is_guard or bool(classifier.tags)
        )
        return watched

    def add(self, inputs: Iterable[Any], labels: Iterable[Any], *, groups: Iterable[Any] | None = None) -> list[int]:
        """Add rows that are labelled already, such as those of the first fit. They are fitted on, and never certify.

        Example:
            ```python
            queue.add(texts, labels)
            ```

        Args:
            inputs: The rows' inputs.
            labels: Their true answers.
            groups: Each row's thread or customer.

        Returns:
            Their ids.
        """
        inputs, labels = as_list(inputs), as_list(labels)
        named = [None] * len(inputs) if groups is None else as_list(groups)
        if not len(inputs) == len(labels) == len(named):
            raise InputError(f"There are {len(inputs)} inputs, but {len(labels)} labels and {len(named)} groups.")
        to_texts(inputs, None)
        rows = (
            (given, "given", None, None, None if group is None else str(group))
            for given, group in zip(inputs, named, strict=True)
        )
        checked = self._checker()
        return self._store.add(rows, [checked(label, f"Row {row}") for row, label in enumerate(labels)])  # type: ignore[arg-type]

    def pending(self, n: int = 100) -> list[Review]:
        """Hand out rows that wait for a label: half of them random ones, where there are enough, and the oldest first.

        A random row that has been handed out counts as wrong until it is resolved, so that skipping hard rows can't
        flatter a certificate.

        Example:
            ```python
            print([review.input for review in queue.pending(10)])
            ```

        Args:
            n: The most rows to give.

        Returns:
            The rows, each with its `id`, `input` and `suggestion`.
        """
        check_whole("n", n)
        with self._store.transaction() as database:
            drawn, others = (
                self._store.rows("label IS NULL AND (origin = 'random') = ? ORDER BY id LIMIT ?", kind, n)
                for kind in (1, 0)
            )
            drawn = drawn[: max(n - len(others), -(-n // 2))]
            database.executemany("UPDATE rows SET handed_out = 1 WHERE id = ?", [(each.id,) for each in drawn])
        return sorted(drawn + others[: n - len(drawn)], key=lambda each: each.id)

    def resolve(self, id: int, label: Any) -> None:
        """Give a row its true answer, or correct the one that it has.

        Example:
            ```python
            queue.resolve(review.id, "billing")
            ```

        Args:
            id: The row's.
            label: As `fit` takes it: a label, a list of tags, a verdict or spans, or gold answers.

        Raises:
            InputError: There is no such row, or no such label.
        """
        with self._store.transaction() as database:
            stored = encode(self._checker()(label, f"Row {id}"))
            found = database.execute("UPDATE rows SET label = ? WHERE id = ?", (stored, plain(id))).rowcount
        if not found:
            raise InputError(f"The queue has no row {id!r}. It may have been deleted.")

    def write_sheet(self, path: str | PathLike[str], n: int = 100) -> int:
        """Write `pending` rows as a spreadsheet to fill in. Labels in an earlier one of that name are read first.

        Example:
            ```python
            queue.write_sheet("to-label.xlsx", n=100)
            ```

        Args:
            path: An `.xlsx` file, which gets a drop-down, or a `.csv` file.
            n: The most rows to write.

        Returns:
            How many rows it has.
        """
        if Path(path).exists():
            self.read_sheet(path)
        reviews = self.pending(n)
        self._write(Path(path), reviews)
        return len(reviews)

    def read_sheet(self, path: str | PathLike[str]) -> int:
        """Resolve the rows that were filled in. If any cell is wrong, none is.

        Example:
            ```python
            queue.read_sheet("to-label.xlsx")
            ```

        Args:
            path: The spreadsheet, which may have been sorted or saved in another format. Several tags or gold answers
                are parted by `|`, and `(none)` says that there are none.

        Returns:
            How many rows were resolved.

        Raises:
            InputError: A label is unknown, or the sheet is another queue's.
        """
        renamed = {label_key(str(old)): new for old, new in self._store.setting("renamed", [])}
        several = self._store.setting("several", False)
        unsuggested = {
            key for (key,) in self._store.query("SELECT id FROM rows WHERE label IS NULL AND suggestion = 'null'")
        }
        found = sheets.read_sheet(Path(path), self._store.name, self._labels, renamed, unsuggested, several=several)
        with self._store.transaction() as database:
            # A cell that was read before must not undo a later correction.
            statement = "UPDATE rows SET label = :label, in_sheet = :label WHERE id = :id AND in_sheet IS NOT :label"
            return database.executemany(
                statement, [{"id": key, "label": encode(each)} for key, each in found.items()]
            ).rowcount

    def refit(self, classifier: Versioned, *, max_error: MaxError, confidence_level: float = 0.9) -> Versioned:
        """Make a new version, certified on the random rows since the last one and fitted on all other resolved rows.

        Example:
            ```python
            queue.refit(triage, max_error=0.05).save("triage-2.json")
            ```

        Args:
            classifier: Gives the model and the settings. It stays as it is.
            max_error: The error rate to certify.
            confidence_level: The probability that every certificate from this queue is true. Each attempt takes a
                share of the rest, so later ones need more rows.

        Returns:
            The new version, with the queue's changes to the labels.

        Raises:
            CertificationError: There are too few random rows, or no threshold qualifies. They are kept for next time.
        """
        return versions.refit(self._store, classifier, max_error, confidence_level)

    def add_label(self, label: Any, description: str = "") -> None:
        """Offer a new label to reviewers, and to the next version.

        Example:
            ```python
            queue.add_label("legal", "contracts and privacy")
            ```

        Args:
            label: The label.
            description: What it means, for the prompts.
        """
        value = parse_label(label, description).value
        with self._store.transaction():
            self._store.set("renamed", [pair for pair in self._store.setting("renamed", []) if pair[0] != value])
            self._store.set("added", [*self._store.setting("added", []), [value, description]])
            self._labels  # noqa: B018 (if they clash, it raises and nothing is written)

    def rename_label(self, old: Any, new: Any) -> None:
        """Rename a label in all rows and in the next version. If the new name is a label already, the two are merged.

        Example:
            ```python
            queue.rename_label("sales", "accounts")
            ```

        Args:
            old: The label as it is.
            new: As it should be.
        """
        old, new = plain(old), parse_label(new, "").value
        with self._store.transaction() as database:
            if self._labels and old not in [each.value for each in self._labels]:
                raise ConfigurationError(f"{old!r} is not one of the labels: {[each.value for each in self._labels]}.")
            if dict(self._store.setting("renamed", [])).get(new, old) != old:
                raise ConfigurationError(
                    f"{new!r} is another label's former name, which older versions and sheets still use. Choose "
                    f"another."
                )
            renamed = {first: new if last == old else last for first, last in self._store.setting("renamed", [])} | {
                old: new
            }
            self._store.set("renamed", [[first, last] for first, last in renamed.items() if first != last])
            self._store.set(
                "added", [[new if label == old else label, text] for label, text in self._store.setting("added", [])]
            )
            self._labels  # noqa: B018 (as in add_label)
            rename = self._renamer()
            database.create_function("renamed", 1, lambda stored: stored and encode(rename(decode(stored))))
            database.execute(
                "UPDATE rows SET label = renamed(label), suggestion = renamed(suggestion), in_sheet = renamed(in_sheet)"
            )

    def delete(
        self, ids: int | Iterable[int] = (), *, containing: str | None = None, before: date | None = None
    ) -> int:
        """Erase rows, and their text from the file. Deleting random rows for being hard would bias a certificate.

        Example:
            ```python
            queue.delete(containing="ana@example.com")
            ```

        Args:
            ids: Rows to erase.
            containing: Also erase those whose input or group has this text, whatever its case, such as an address.
            before: Also erase those that were recorded earlier than this.

        Returns:
            How many were erased.
        """
        if containing is not None and not containing.strip():
            raise ConfigurationError("containing= is blank, and would erase every row. Pass the text to look for.")
        ids = [plain(key) for key in (ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids])]
        if not all(type(key) is int for key in ids):
            raise ConfigurationError(f"ids are the rows' numbers; got {ids!r:.60}. For a text, pass containing=.")
        wanted = (containing or "").casefold()
        before = before if before is None or isinstance(before, datetime) else datetime.combine(before, time.min)
        with self._store.transaction() as database:
            database.create_function(
                "holds",
                2,
                lambda given, group: wanted in f"{to_text(decode(given))} {json.loads(given)} {group or ''}".casefold(),
            )
            erased = database.executemany("DELETE FROM rows WHERE id = ?", [(key,) for key in ids]).rowcount
            erased += database.execute("DELETE FROM rows WHERE holds(input, grouped_by)").rowcount if wanted else 0
            erased += (
                database.execute("DELETE FROM rows WHERE created < ?", (before.timestamp(),)).rowcount if before else 0
            )
        self._store.query("PRAGMA wal_checkpoint(TRUNCATE)")
        return int(erased)

    def counts(self) -> dict[str, dict[str, int]]:
        """Count the rows.

        Example:
            ```python
            queue.counts()  # {"random": {"pending": 12, "resolved": 40}, ...}
            ```

        Returns:
            For each origin that it has rows of, how many are `"pending"` and how many `"resolved"`.
        """
        found = self._store.query("SELECT origin, count(*), count(label) FROM rows GROUP BY origin")
        return {origin: {"pending": rows - resolved, "resolved": resolved} for origin, rows, resolved in found}

    def _offer(self, labels: Iterable[Label], *, several: bool) -> None:
        with self._store.transaction():
            self._store.set("labels", [each.model_dump() for each in labels])
            self._store.set("several", several)

    @property
    def _labels(self) -> tuple[Label, ...]:
        """Those of the classifier that was last watched, with the queue's changes."""
        own = [Label(**each) for each in self._store.setting("labels", [])]
        return (
            relabel(own, dict(self._store.setting("renamed", [])), dict(self._store.setting("added", [])))[0]
            if own
            else ()
        )

    def _checker(self) -> Callable[[Any, str], Any]:
        """From an answer and its place to the answer as it is stored. A wrong one would block every refit."""
        labels, several, rename = self._labels, self._store.setting("several"), self._renamer()
        task = Task(labels) if labels else None

        def known(label: Any, place: str) -> Any:
            try:
                return task.values[task.index(label, place)] if task else label
            except InputError as error:
                raise InputError(f"{error} For a new label, call add_label first.") from None

        def checked(answer: Any, place: str) -> Any:
            is_list = isinstance(answer := rename(answer), list)
            if not is_list and is_blank(answer) and (task or not several):  # A guard's question may have no answer.
                raise InputError(f"{place} has no label. To skip a row, leave it unresolved.")
            if task and several:
                return [known(each, place) for each in (answer if is_list else [answer])]
            # A claim check takes spans in place of a verdict.
            return answer if is_list and task and task.values == [True, False] else known(answer, place)

        return checked

    def _renamer(self) -> Callable[[Any], Any]:
        renamed = dict(self._store.setting("renamed", []))

        def rename(label: Any) -> Any:
            label = decode(encode(label))
            if isinstance(label, list):
                return [*map(rename, label)]
            return renamed.get(label, label) if isinstance(label, str | int) else label

        return rename

    def _write(self, path: Path, reviews: list[Review]) -> None:
        sheets.write_sheet(path, self._store.name, reviews, self._labels, several=self._store.setting("several", False))
