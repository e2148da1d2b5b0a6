"""The life cycle of everything that can be certified: fitting, certifying, serving, saving and loading."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from pydantic import ValidationError

from langchain_bayespe.ensemble.members.words import Words
from langchain_bayespe.errors import CertificationError, ConfigurationError, LoadError, argument, renumbering
from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.guarantee.evidence import Evidence
from langchain_bayespe.guarantee.ledger import Ledger, Try
from langchain_bayespe.guarantee.sampling import like_traffic, split_rows
from langchain_bayespe.guarantee.signatures import Signature
from langchain_bayespe.guarantee.trial import MaxError, Target, Trial
from langchain_bayespe.running import loop
from langchain_bayespe.running.recheck import Recheck
from langchain_bayespe.running.steps import StepRunnable, Steps, on_thread
from langchain_bayespe.stats.arrays import Floats, Indices
from langchain_bayespe.stats.features import Vectors
from langchain_bayespe.task.answers import Answers, Gate
from langchain_bayespe.task.inputs import to_text
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import Task
from langchain_bayespe.values import digest, explain

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

Input = TypeVar("Input")
Output = TypeVar("Output")


class Certifiable(StepRunnable[Input, Output]):
    """A Runnable that can promise an error rate. It owns its certificate and its ledger.

    A subclass says how it answers and where its state is kept. Work that may fail is done on a copy, whose state
    is taken over once it has succeeded.
    """

    @property
    @abstractmethod
    def task(self) -> Task:
        """Its labels, and the inputs that it takes."""

    @property
    @abstractmethod
    def ledger(self) -> Ledger:
        """The rows that it has used, and its tries at a certificate."""

    @property
    def tags(self) -> Task | None:
        """Its labels, if an input can have any number of them."""
        return None

    @property
    def label_mix(self) -> Sequence[float] | None:
        """The label mix of real traffic, if it was told."""
        return None

    @abstractmethod
    def answer_rows(self, rows: Rows) -> tuple[Answers, Indices]:
        """Its answers to labelled rows before its certificate's threshold, and the truth. No fallback runs."""

    @abstractmethod
    def fitted_copy(self, rows: Rows) -> Self:
        """A copy that is fitted on these rows."""

    @abstractmethod
    def _respond(self, inputs: list[Input], configs: list[RunnableConfig], gate: Gate) -> Steps[list[Any]]:
        """Serve a batch, with each input's failure in its place."""

    @property
    @abstractmethod
    def _policy(self) -> str:
        """Names the fit and the settings that are served."""

    @property
    @abstractmethod
    def _issued(self) -> Certificate | None:
        """The latest certificate, whether or not it still covers what is served."""

    @property
    def _floor(self) -> float | None:
        """A threshold that was set by hand."""
        return None

    @property
    def _abstain_on(self) -> tuple[int, ...]:
        return ()

    @property
    def _forecast(self) -> tuple[float, ...]:
        """The confidences that its fit expects, which help to plan a try."""
        return ()

    @property
    def _watched(self) -> Mapping[str, Recheck[Signature]]:
        """The user's objects that its answers depend on, by what to call them."""
        return {}

    @abstractmethod
    def _copy(self) -> Self:
        """A copy that shares the live objects, and whose state changes apart."""

    @abstractmethod
    def _pinned_copy(self) -> Self:
        """A copy in which even an unfitted classifier is tied to today's model and prompts."""

    @abstractmethod
    def _adopt(self, copy: Self) -> None:
        """Take over a copy's state."""

    @abstractmethod
    def _issue(self, certificate: Certificate | None) -> None: ...

    @abstractmethod
    def _amend(self, change: Callable[[Ledger], Ledger]) -> None:
        """Change the ledger, wherever it is kept."""

    @abstractmethod
    def _stored(self) -> tuple[str, dict[str, Any]]:
        """Its kind, and what its file holds."""

    # Serving

    @property
    def certificate(self) -> Certificate | None:
        """The certificate, for as long as it covers exactly what is served."""
        return None if self._changes() else self._issued

    @property
    def version(self) -> str:
        """Names the fit, the settings and the threshold. Every result holds it, and it outlasts saving."""
        return f"v{digest(self._policy, self._last_gate.thresholds)[:7]}"

    @property
    def gate(self) -> Gate:
        """What it lets through. It raises if a certificate has been lost, rather than accept everything."""
        if changes := self._changes():
            name = type(self).__name__
            raise ConfigurationError(
                f"This {name} has lost its certificate, since its {' and '.join(changes)} changed, so it has no "
                f"threshold that can be trusted. Certify the {name} again, or call drop_certificate() to let it "
                "answer without one."
            )
        return self._last_gate

    @property
    def passing_gate(self) -> Gate:
        """What it lets through in effect, where having no threshold doesn't mean passing everything."""
        return self.gate

    @property
    def _last_gate(self) -> Gate:
        return self._issued.gate(self.floor) if self._issued else self.floor

    @property
    def floor(self) -> Gate:
        """What it lets through without a certificate."""
        thresholds = (self._floor or 0.0,) * len(self.task.labels)
        return Gate(thresholds, refuses_unfamiliar=self._floor is not None, abstain_on=self._abstain_on)

    @property
    def has_threshold(self) -> bool:
        """Whether it was certified or given a `min_confidence`."""
        return self._issued is not None or self._floor is not None

    def require_threshold(self, user: str) -> None:
        """Raise unless it can abstain. `user` is what acts on its confidence."""
        if not self.has_threshold:
            raise ConfigurationError(
                f"{user} acts on confidence, but its classifier has no threshold and would accept everything. "
                "Call certify(...), or set min_confidence."
            )

    def drop_certificate(self) -> Self:
        """Let it answer without a certificate, and so without any promise.

        Example:
            ```python
            triage.drop_certificate()
            ```

        Returns:
            Itself.
        """
        self._issue(None)
        return self

    def ungated(self) -> Self:
        """A copy that answers even if the certificate has been lost. A valid one still applies."""
        twin = self._copy()
        return twin if twin.certificate else twin.drop_certificate()

    def _changes(self) -> list[str]:
        if (issued := self._issued) is None:
            return []
        if issued.policy != self._policy:
            return ["fit or settings"]
        watched = self._watched if issued.signatures else {}
        return [
            name
            for name, old in issued.signatures.items()
            if name in watched and not old.matches(watched[name].result())
        ]

    def _steps(self, inputs: list[Input], configs: list[RunnableConfig]) -> Steps[list[Output | Exception]]:
        served = self._copy()  # So that another thread can't part the threshold from the fit.
        probes = served._issued and served._issued.signatures
        gate = (yield from on_thread(lambda: served.gate)) if probes else served.gate
        results, version = (yield from served._respond(inputs, configs, gate)), served.version
        for result in results:
            if isinstance(result, dict):
                result["version"] = version
        return results

    def as_tool(
        self,
        args_schema: Any = None,
        *,
        name: str | None = None,
        description: str | None = None,
        arg_types: dict[str, type] | None = None,
    ) -> "BaseTool":
        """Make a tool for an agent, which takes `text` or the named fields that it was fitted on.

        Example:
            ```python
            agent = create_agent(llm, [triage.as_tool(name="triage")])
            ```

        Args:
            args_schema: A pydantic model of the tool's arguments, in place of those.
            name: The tool's name; by default its own.
            description: What the agent is told of the tool.
            arg_types: The names and types of the arguments, in place of a schema.

        Returns:
            A LangChain tool.
        """
        name, description = name or self.get_name(), description or self._tool_description()
        if args_schema or (arg_types := arg_types or self._tool_arguments()):
            return (self | self._for_agent).as_tool(
                args_schema, name=name, description=description, arg_types=arg_types
            )
        from langchain_core.tools import StructuredTool

        # LangChain's own conversion would show the model an argument called "__arg1".
        def answer(text: str) -> Any:
            return self._for_agent(self.invoke(text))  # type: ignore[arg-type]

        async def aanswer(text: str) -> Any:
            return self._for_agent(await self.ainvoke(text))  # type: ignore[arg-type]

        return StructuredTool.from_function(answer, aanswer, name, description)

    def _for_agent(self, result: Any) -> Any:
        return result

    def _tool_arguments(self) -> dict[str, Any]:
        return dict.fromkeys(self.task.fields or self.task.requires, str)

    def _tool_description(self) -> str:
        return f"Gives one of {', '.join(map(str, self.task.values))} and a confidence, or no label if unsure."

    # Fitting and certifying

    def parse_rows(
        self, inputs: Iterable[Any], truths: Any, groups: Iterable[Any] | None = None, *, new_labels: bool = False
    ) -> Rows:
        """Check labelled rows. With `new_labels`, a truth may be none of its labels."""
        return self.ledger.with_origins(self.task.rows(inputs, truths, groups, new_labels=new_labels))

    def describe_rows(self, rows: Rows) -> tuple[Floats | None, Vectors]:
        """Unlabelled rows' probabilities, unless they mean little yet, and points that are close for similar rows."""
        return self.answer_rows(rows)[0].probabilities, loop.run(Words().features(rows.texts))

    @property
    def labelled_ids(self) -> frozenset[str]:
        """The rows whose labels it has been given."""
        return self.ledger.labelled

    def record_selected(self, rows: Rows) -> None:
        """Bar rows from certifying, since they were picked and not drawn at random."""
        self._amend(lambda ledger: ledger.with_selected(rows))

    def resume_tries(self, tries: Sequence[Try]) -> None:
        """Count the tries that an earlier object made at the same certificate."""
        self._record_tries((*self.ledger.tries, *tries), self.task.rows([]))

    def _record_tries(self, tries: tuple[Try, ...], rows: Rows) -> None:
        self._amend(lambda ledger: ledger.with_tries(tries, rows, joint=False))

    def _fit(self, rows: Rows, max_error: MaxError | None, confidence_level: float, seed: int) -> Self:
        if max_error is None:
            self._adopt(self.fitted_copy(rows))
            return self
        target, fitting, held_out = self._split(rows, max_error, confidence_level, seed)
        return self._certify_fit(self.fitted_copy(fitting), target, held_out, len(rows))

    def _split(self, rows: Rows, max_error: MaxError, confidence_level: float, seed: int) -> tuple[Target, Rows, Rows]:
        target, (fitting, held_out) = self._target(max_error, confidence_level), split_rows(rows, seed)
        self._sample(target, held_out, len(rows))
        return target, fitting, held_out

    def _certify_fit(self, candidate: Self, target: Target, held_out: Rows, given: int) -> Self:
        """A fit that earns no certificate is kept, unless that would end one which still holds."""
        try:
            self._try(target, self._sample(target, held_out, given), candidate)
        except CertificationError as error:
            error.fitted = candidate
            if self.certificate:
                error.add_note("It keeps its earlier fit and certificate. The new fit is this error's .fitted.")
            else:
                self._adopt(candidate)
                error.add_note("The fit is kept, without a certificate.")
            raise
        return self

    def _certify(self, rows: Rows, max_error: MaxError, confidence_level: float, **serving: Any) -> Certificate:
        """`serving` are settings that change with the certificate, and not without it."""
        target = self._target(max_error, confidence_level)
        self._refuse_used(rows)
        candidate = self._copy()
        candidate._serve_with(**serving)
        return self._try(target, self._sample(target, rows, len(rows)), candidate._pinned_copy())

    def _serve_with(self, **settings: Any) -> None:
        for name, value in settings.items():
            setattr(self, name, value)

    def relabelled(self, renamed: Mapping[Any, Any], added: Mapping[Any, str]) -> Self:
        """A copy to fit anew, with labels renamed, merged or added. It knows of no earlier try at a certificate."""
        twin = self._with_labels(renamed, added) if renamed or added else self._copy()
        twin._amend(lambda ledger: ledger.model_copy(update={"tries": (), "joint_tries": ()}))
        return twin

    def _with_labels(self, renamed: Mapping[Any, Any], added: Mapping[Any, str]) -> Self:
        raise ConfigurationError(f"A {type(self).__name__} has no labels to add or rename.")

    def answer_of(self, result: Mapping[str, Any]) -> Any:
        """What a result answers, or would have answered, in the form that its true answer is given in."""
        return next(iter(result["probabilities"])) if result["label"] is None else result["label"]

    def as_evaluator(
        self, key: str | None = None, read: Callable[..., Any] | None = None
    ) -> Callable[..., dict[str, Any]]:
        """Make a function that scores an app's outputs, as LangSmith's `evaluate` takes it.

        Example:
            ```python
            evaluator = judge.as_evaluator("correct")
            evaluator({"question": "2 + 2?"}, {"answer": "4"})["score"]
            ```

        Args:
            key: The name of the feedback; by default its own name.
            read: From `inputs`, `outputs` and `reference_outputs` to its input. By default the named fields that it
                takes, from among all their keys, or else `{"request": inputs, "reply": outputs}`; or the outputs
                alone, if it was fitted on single texts.

        Returns:
            A function of those three. Its `score` is the probability of `True`, on a scale the expected value, and
            otherwise the confidence; its `value` is the answer, or `None` when abstaining.
        """

        def evaluator(inputs: Any, outputs: Any, reference_outputs: Any = None) -> dict[str, Any]:
            given = read(inputs, outputs, reference_outputs) if read else _to_evaluate(self.task, inputs, outputs)
            result: Any = self.invoke(given)
            of_true = (share for label, share in result.get("probabilities", {}).items() if label is True)
            abstains = result["abstain_reason"] and not (
                result["abstain_reason"] == "unsupported" and "supported" in result
            )
            return {
                "key": key or self.get_name(),
                "score": result.get("expected", next(of_true, result["confidence"])),
                "value": None if abstains else str(self.answer_of(result)),
                "comment": result["abstain_reason"],
            }

        return evaluator

    def _target(self, max_error: MaxError, confidence_level: float) -> Target:
        return Target.parse(max_error, confidence_level, self.task, self._abstain_on)

    def _refuse_used(self, rows: Rows) -> None:
        if refused := self.ledger.leakage(rows).refused:
            raise CertificationError(
                f"No threshold can be certified: {len(refused)} of these rows (the first are {refused[:5]}), or their "
                "copies or groups, were used for fitting (with or without labels), as examples or to set a threshold, "
                "or were suggested for labelling. Certify on other rows, drawn at random from real traffic, or fit "
                f"with {argument('max_error')}, which splits them."
            )

    def _sample(self, target: Target, rows: Rows, given: int) -> Rows:
        """The rows that stand for traffic, if they are enough."""
        rows = like_traffic(rows, self.task, self.label_mix)
        target.check_enough(rows, given)
        return rows

    def _try(self, target: Target, rows: Rows, candidate: Self, forecast: tuple[float, ...] = ()) -> Certificate:
        signatures = candidate._sign_anew()
        with renumbering(rows.positions):
            answers, y = candidate._answer_to_certify(rows)

        asked = digest(candidate._policy, sorted(rows.ids), target.max_error, target.confidence_level)
        # The same rows in other groups are another test, and so are other objects of the user's.
        varied = [*sorted(zip(rows.ids, rows.groups, strict=True))] * any(rows.groups)
        varied += [(each.settings, each.code) for each in signatures.values()]
        tries, earlier_tries, all_tries = self.ledger.count_try(rows, digest(asked, varied) if varied else asked)
        for each in (self, candidate):  # A try that fails has been spent all the same.
            each._record_tries(tries, rows)

        evidence = Evidence.of(answers, y, rows, candidate.ledger.leakage(rows).related)
        trial = Trial(target, earlier_tries, all_tries, forecast or candidate._forecast)
        found = trial.certificate(evidence, candidate.floor, policy=candidate._policy)
        details = candidate._certificate_details(answers, y, found)
        candidate._issue(certificate := found.model_copy(update={"signatures": signatures, **details}))
        self._adopt(candidate)
        return certificate

    def _sign_anew(self) -> dict[str, Signature]:
        return {name: watched.result(fresh=True) for name, watched in self._watched.items()}

    def _answer_to_certify(self, rows: Rows) -> tuple[Answers, Indices]:
        return self.answer_rows(rows)

    def _certificate_details(self, answers: Answers, y: Indices, certificate: Certificate) -> dict[str, Any]:
        steps = self.task.tolerance
        return {"tolerance": steps, "errors": f"off by more than {steps}"} if steps else {}

    # Saving and loading

    def save(self, path: str | PathLike[str]) -> None:
        """Write the settings, the fit and the certificate to one JSON file, atomically.

        Example:
            ```python
            triage.save("triage.json")
            ```

        Args:
            path: The file. An earlier one is replaced in one step.
        """
        from langchain_bayespe.storage import file

        file.write(Path(path), *self._copy()._stored())

    @classmethod
    def _load(cls, path: str | PathLike[str], kind: str, restore: Callable[[dict[str, Any]], Self]) -> Self:
        from langchain_bayespe.storage import file

        try:
            loaded = restore(file.read(Path(path), kind))
        except ConfigurationError as error:
            raise LoadError(f"Can't load {path}. {error}") from None
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise LoadError(
                f"{path} is damaged or is not a saved {kind} ({cause}). Restore it, or fit again."
            ) from None
        if (issued := loaded._issued) and issued.policy == loaded._policy and (changes := loaded._changes()):
            raise LoadError(
                f"Can't load {path}. Its certificate was earned with another {' and another '.join(changes)}. "
                "Pass the same as before, or build a new one and certify that."
            )
        return loaded


def _to_evaluate(task: Task, inputs: Any, outputs: Any) -> Any:
    if task.fields == ():
        return to_text(outputs)
    named = {name: each for part in (inputs, outputs) if isinstance(part, Mapping) for name, each in part.items()}
    given = {"request": inputs, "reply": outputs}
    return given | named if task.fields else named if task.requires else given
