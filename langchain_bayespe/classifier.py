"""The Runnable that joins the parts."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from langchain_core.embeddings import Embeddings
from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.language_models import LanguageModelLike
from langchain_core.runnables import Runnable, RunnableConfig
from numpy.typing import NDArray

from langchain_bayespe import runtime, saving, selection, training
from langchain_bayespe.certification import Certificate
from langchain_bayespe.errors import ConfigurationError, InputError, LoadError
from langchain_bayespe.prediction import Prediction, to_prediction
from langchain_bayespe.prompts import paraphrases
from langchain_bayespe.prompts.demonstrations import Demonstrations, NearestExamples, restore_selector
from langchain_bayespe.prompts.inputs import ClassifierInput, as_list, fingerprint, to_text, to_texts
from langchain_bayespe.prompts.labels import as_given
from langchain_bayespe.prompts.rows import Rows
from langchain_bayespe.routing.router import Router, conditional_edge
from langchain_bayespe.settings import ClassifierSettings
from langchain_bayespe.state import State
from langchain_bayespe.stats.arguments import check_whole
from langchain_bayespe.steps import StepRunnable, Steps, all_or_raise, on_loop
from langchain_bayespe.training import MaxError

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

Inputs = Iterable[ClassifierInput]


class BayesPEClassifier(StepRunnable[ClassifierInput, Prediction], ClassifierSettings):
    """Asks a model one question under several prompts, and returns a calibrated `Prediction`.

    Example:
        ```python
        triage = BayesPEClassifier(
            model=TGI("http://localhost:8080"),
            labels=["billing", "technical", "sales"],
            instructions="Which team should handle this ticket?",
        )
        triage.fit(texts, labels)
        triage.certify(other_texts, other_labels, max_error=0.05)
        triage.invoke("I was charged twice")["label"]  # "billing", or None when it abstains
        ```

    A failing model raises `ModelError`, and an empty or overlong input `InputError`. Neither ever
    becomes a guess.
    """

    def _steps(
        self, inputs: list[ClassifierInput], configs: list[RunnableConfig]
    ) -> Steps[list[Prediction | Exception]]:
        snapshot = self.snapshot()
        ensemble, certificate, thresholds = snapshot.ensemble, snapshot.certificate, snapshot.thresholds
        results: dict[int, Prediction | Exception] = {}
        texts: dict[int, str] = {}
        for row, input_ in enumerate(inputs):
            try:
                texts[row] = to_text(input_, ensemble.fields)
            except InputError as error:
                results[row] = error
        if texts:
            outcomes = yield from on_loop(ensemble.outcomes([*texts.values()], [configs[row] for row in texts]))
            labels = snapshot.label_values
            cutoff = certificate.candidate_cutoff if certificate else None
            calibrated = bool(ensemble.fit and any(ensemble.fit.label_counts))
            for row, outcome in zip(texts, outcomes, strict=True):
                if isinstance(outcome, Exception):
                    results[row] = outcome
                else:
                    results[row] = to_prediction(outcome, labels, thresholds, cutoff, calibrated=calibrated)
        return [results[row] for row in range(len(inputs))]

    def predict_proba(self, inputs: Inputs) -> NDArray[np.float64]:
        """The probabilities that `batch` gives, as an array [inputs, labels] in the labels' order."""
        ensemble = self.snapshot().ensemble
        outcomes = all_or_raise(runtime.run(ensemble.outcomes(to_texts(as_list(inputs), ensemble.fields))))
        return np.array([outcome.probabilities for outcome in outcomes]).reshape(-1, len(ensemble.setup.labels))

    def label_scores(self, inputs: Inputs) -> NDArray[np.float64]:
        """Every prompt's log-probabilities [inputs, prompts, labels], as `stats.fit_combiner` takes them."""
        ensemble = self.snapshot().ensemble
        texts = to_texts(as_list(inputs), ensemble.fields)
        return runtime.run(runtime.run(ensemble.asker()).scores(texts))

    def render(self, input: ClassifierInput) -> list[str]:
        """Each prompt for this input, as text, before the model's chat template is applied."""
        ensemble = self.snapshot().ensemble
        text, variants = to_text(input, ensemble.fields), runtime.run(ensemble.variants())
        shown = ensemble.examples.for_input(text, range(len(variants)), hide_self=False)
        return [variant.render(text, examples).text for variant, examples in zip(variants, shown, strict=True)]

    def fit(
        self,
        inputs: Inputs,
        labels: Iterable[Any] | None = None,
        *,
        max_error: MaxError | None = None,
        confidence_level: float = 0.9,
        seed: int = 0,
    ) -> Self:
        """Learn how to combine the prompts, in place, dropping any certificate. About 50 rows are enough.

        Args:
            inputs: The rows' inputs.
            labels: Their labels. Without them, the prompts are only corrected so that the inputs get the
                label mix `class_prior`, which must be set.
            max_error: Also certify: a random quarter of the rows is fitted on, and the rest held out.
            confidence_level: As in `certify`.
            seed: Decides that split.

        If anything fails, the classifier answers as it did before.
        """
        snapshot = self._unchecked()
        if labels is None:
            if max_error is not None:
                raise ConfigurationError("max_error needs labelled rows. Pass labels too.")
            self.state = training.fit_unlabelled(snapshot, as_list(inputs))
            return self
        setup = snapshot.ensemble.setup
        rows = Rows.parse(inputs, labels, setup.labels, setup.demonstrations.fields if setup.demonstrations else None)
        if max_error is None:
            self.state = training.fit(snapshot, rows)
        else:
            self.state = training.fit_and_certify(snapshot, rows, max_error, confidence_level, seed, self._note)
        return self

    def certify(
        self, inputs: Inputs, labels: Iterable[Any], *, max_error: MaxError, confidence_level: float = 0.9
    ) -> Certificate:
        """Set the threshold so that at most `max_error` of the accepted answers are wrong.

        Args:
            inputs: Rows drawn at random from real traffic, and not used for fitting.
            labels: Their true labels.
            max_error: One target, or `{label: target}` for every label (`None`: never accept it).
            confidence_level: The probability, over the draw of the rows, that the promise holds.

        Raises:
            CertificationError: The rows were used before, or no threshold qualifies. The message says
                how many more rows, or which target, would do.
        """
        snapshot = self.snapshot()
        rows = Rows.parse(inputs, labels, snapshot.ensemble.setup.labels, snapshot.ensemble.fields)
        self.state = state = training.certify(snapshot, rows, max_error, confidence_level, self._note)
        assert state.certificate
        return state.certificate

    def _note(self, **entries: Any) -> None:
        self.state = self.state.noting(**entries)

    def route(self, branches: Mapping[Any, Any], *, on_abstain: Any = None) -> Runnable[Any, Any]:
        """A chain that hands each input, unchanged, to its label's runnable, or to `on_abstain`."""
        return Router(self, branches, on_abstain)

    def as_edge(
        self,
        nodes: Mapping[Any, str] | None = None,
        *,
        on_abstain: str | None = None,
        read: Callable[[Any], ClassifierInput] | None = None,
    ) -> Runnable[Any, str]:
        """A LangGraph conditional edge, which names the next node.

        Args:
            nodes: Each label's node; by default the node with the label's name.
            on_abstain: The node for abstentions.
            read: Takes the input from the graph's state; by default its messages, or else all of it.
        """
        return conditional_edge(self, nodes, on_abstain, read)

    def with_paraphrases(self, llm: LanguageModelLike, n: int = 5, *, seed: int = 0) -> Self:
        """An unfitted copy with `n` more instructions, reworded by any LangChain model."""
        check_whole("seed", seed, 0)
        written = paraphrases.paraphrase(llm, self.instructions, self._unchecked().ensemble.setup.labels, n, seed)
        return self._unfitted(instructions=[*self.instructions, *written])

    def with_proposed_instructions(
        self,
        llm: LanguageModelLike,
        inputs: Inputs,
        labels: Iterable[Any],
        *,
        n: int = 20,
        keep: int = 5,
        seed: int = 0,
    ) -> Self:
        """An unfitted copy with the `keep` likeliest of its instructions and of `n` inferred from the rows."""
        ensemble = self._unfitted().snapshot().ensemble
        rows = Rows.parse(inputs, labels, ensemble.setup.labels, ensemble.fields)
        check_whole("keep", keep)
        check_whole("seed", seed, 0)
        if not rows.texts:
            raise ConfigurationError("Proposing instructions needs labelled rows; got none.")
        proposed = paraphrases.propose(llm, self.instructions, ensemble.setup.labels, rows, n, seed)
        ranked = runtime.run(selection.rank_instructions(ensemble, [*self.instructions, *proposed], rows))
        return self._unfitted(taught=rows.fingerprints, instructions=ranked[:keep])

    def with_demonstrations(
        self,
        inputs: Inputs = (),
        labels: Iterable[Any] = (),
        k: int = 4,
        strategy: selection.Strategy = "random",
        *,
        candidates: int = 16,
        embeddings: Embeddings | None = None,
        selector: BaseExampleSelector | None = None,
        seed: int = 0,
    ) -> Self:
        """An unfitted copy whose prompts each show up to `k` solved examples.

        Args:
            inputs: The rows to choose from.
            labels: Their labels.
            k: Examples in a prompt.
            strategy: `"random"`, `"t-fair"`, `"g-fair"`, `"diverse"` or `"similar"`.
            candidates: How many random rows each prompt considers, for the fair and diverse strategies.
            embeddings: For `"diverse"` and `"similar"`; by default the classifier's.
            selector: A LangChain example selector to use instead of rows and a strategy.
            seed: Decides every random choice.
        """
        ensemble = self._unfitted(demonstrations=None, example_selector=None).snapshot().ensemble
        rows = Rows.parse(inputs, labels, ensemble.setup.labels)
        embeddings = embeddings or self.embeddings
        if selector is None:
            chosen = runtime.run(selection.choose(ensemble, rows, strategy, k, candidates, embeddings, seed))
            if strategy == "similar" and embeddings:
                selector = NearestExamples(chosen, ensemble.setup.labels, embeddings)
        elif rows.texts or strategy != "random":
            raise ConfigurationError("A selector brings its own examples. Pass it without rows or a strategy.")
        else:
            check_whole("k", k)
            chosen = Demonstrations(strategy="selector", k=k)
        if selector is not None:
            chosen = chosen.signed(selector, ensemble.setup.labels)
        taught = [fingerprint(example.text) for example in chosen.pool]
        return self._unfitted(taught=taught, demonstrations=chosen, example_selector=selector)

    def _unfitted(self, taught: Iterable[str] = (), **changes: Any) -> Self:
        ledger = self.state.ledger.teach(taught).model_copy(update={"fitted": frozenset()})
        return type(self)(**{**dict(self), **changes, "state": State(ledger=ledger)})

    def save(self, path: str | PathLike[str]) -> None:
        """Write the settings, the fit and the certificate to one JSON file, atomically."""
        snapshot = self.snapshot()
        state = snapshot.state.model_copy(update={"certificate": snapshot.certificate})
        setup, serving = snapshot.ensemble.setup, snapshot.ensemble.serving
        only_pick = isinstance(self.example_selector, NearestExamples) and self.embeddings is None
        saved = saving.Saved(name=self.name, setup=setup, serving=serving, state=state, embeddings_only_pick=only_pick)
        saving.write(Path(path), saved)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        *,
        model: Any,
        embeddings: Embeddings | None = None,
        selector: BaseExampleSelector | None = None,
        cache: bool | str | PathLike[str] = True,
    ) -> Self:
        """Open a saved classifier, given the live objects that it was built with.

        Raises:
            LoadError: The file is damaged or too new, or the model or the embeddings are different ones.
        """
        saved = saving.read(Path(path))
        setup, fit = saved.setup, saved.state.fit
        try:
            selector = restore_selector(setup.demonstrations, setup.labels, embeddings, selector)
            is_member = fit.embeddings if fit and any(fit.label_counts) else setup.method == "calibrated"
            classifier = cls(
                **(dict(setup) | dict(saved.serving) | as_given(setup.labels, saved.serving.class_prior)),
                name=saved.name,
                state=saved.state,
                model=model,
                embeddings=embeddings if is_member and not saved.embeddings_only_pick else None,
                example_selector=selector,
                cache=cache,
            )
            if fit:
                runtime.run(classifier.snapshot().ensemble.asker())
        except ConfigurationError as error:
            raise LoadError(f"Can't load {path}. {error}") from None
        return classifier

    def as_tool(
        self,
        args_schema: Any = None,
        *,
        name: str | None = None,
        description: str | None = None,
        arg_types: dict[str, type] | None = None,
    ) -> "BaseTool":
        """A tool that takes `text`, or the named fields that the classifier was fitted on."""
        snapshot = self.snapshot()
        choices = ", ".join(map(str, snapshot.label_values))
        gives = f"Gives one of {choices} and a confidence, or no label if unsure."
        name, description = name or self.get_name(), description or f"{self.instructions[0]} {gives}"
        if args_schema or (arg_types := arg_types or dict.fromkeys(snapshot.ensemble.fields or (), str)):
            return super().as_tool(args_schema, name=name, description=description, arg_types=arg_types)
        from langchain_core.tools import StructuredTool

        # LangChain's own conversion would show the model an argument called "__arg1".
        def classify(text: str) -> Prediction:
            return self.invoke(text)

        async def aclassify(text: str) -> Prediction:
            return await self.ainvoke(text)

        return StructuredTool.from_function(classify, aclassify, name, description)
