"""The Runnable that joins the parts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
from langchain_core.embeddings import Embeddings
from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.language_models import LanguageModelLike
from langchain_core.runnables import Runnable, RunnableConfig

from langchain_bayespe.ensemble import fitting, selection, teaching
from langchain_bayespe.ensemble.ensemble import Ensemble
from langchain_bayespe.ensemble.explaining import Explanation, explain
from langchain_bayespe.ensemble.serving import LABELLED, predict, serve
from langchain_bayespe.ensemble.state import Fit, Serving, Setup
from langchain_bayespe.errors import ConfigurationError, InputError, argument
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.guarantee.ledger import Ledger
from langchain_bayespe.guarantee.signatures import Signature
from langchain_bayespe.guarantee.spending import fit_for
from langchain_bayespe.guarantee.trial import MaxError
from langchain_bayespe.prompts import paraphrases
from langchain_bayespe.prompts.demonstrations import Demonstrations, NearestExamples, restore_selector
from langchain_bayespe.router import Router, conditional_edge
from langchain_bayespe.running import loop
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.running.recheck import Recheck
from langchain_bayespe.running.steps import Steps, map_rows, on_loop
from langchain_bayespe.settings import ClassifierSettings, State
from langchain_bayespe.stats.arguments import check_whole
from langchain_bayespe.stats.arrays import Floats, Indices
from langchain_bayespe.stats.conformal import abstention_cutoff, conformal_cutoff
from langchain_bayespe.stats.features import Vectors
from langchain_bayespe.stats.stored import KEEP_ARRAYS
from langchain_bayespe.task.answers import Answers, Gate
from langchain_bayespe.task.inputs import MAX_CHARS, ClassifierInput, is_blank, text_id, to_texts
from langchain_bayespe.task.labels import as_given, relabel
from langchain_bayespe.task.prediction import Prediction
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import NO_LABEL, Task

Inputs = Iterable[ClassifierInput]


class BayesPEClassifier(Certifiable[ClassifierInput, Prediction], ClassifierSettings):
    """Asks a model one question under several prompts, and returns a calibrated `Prediction`.

    A failing model raises `ModelError`, and an empty or overlong input `InputError`. Neither ever
    becomes a guess.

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

    Args:
        model: `TGI`, `OpenAICompatible`, `Transformers`, a langchain-huggingface object or a LangChain chat model.
            `None` for a classifier of words and embeddings alone.
        labels: The possible answers: strings, integers, booleans, an enum, or `{label: description}`.
        instructions: Several give one prompt each. One gives five, through built-in wordings and label orders.
        embeddings: Fitted as one more member of the ensemble.
        members: What a fit learns from, of `"prompts"`, `"hidden_states"`, `"top_tokens"`, `"words"` and
            `"embeddings"`. By default all that are at hand.
        abstain_on: Labels that are never accepted, such as `["other"]`.
        ordered: Whether the labels are the steps of a scale, in their order.
        tolerance: On a scale, how many steps an answer may be off and still count as right.
        requires: Named fields that every input must have. One that lacks any, or leaves it blank, raises `InputError`.
        method: How the prompts are combined. `"paper"` is equations 4 and 5 of Tonolini et al. (2024).
        max_prompts: The most prompts to ask about one input.
        min_confidence: Abstain below this confidence. Unlike a certificate, it promises nothing.
        class_prior: The label mix of real traffic, as `{label: share}` or in the labels' order.
        early_stop: Skip useless prompts, and stop asking once the answer is clear. For a fitted `"calibrated"` only.
        input_first: Put the input before the question, so that all prompts share the cost of a long one.
        contextual_calibration: Divide out what each prompt answers to content-free inputs. `None` does so cautiously,
            until it is fitted.
        cache: Keep scores in memory (`True`), in an SQLite file at this path, or not at all.
        name: What traces and cascades call it.
    """

    def predict_proba(self, inputs: Inputs) -> Floats:
        """Give the probabilities that `batch` would, before any threshold.

        Example:
            ```python
            triage.predict_proba(["I was charged twice"])[0]
            ```

        Args:
            inputs: The inputs to classify.

        Returns:
            An array [inputs, labels], in the labels' order.
        """
        served, _ = loop.run(serve(self.ensemble, self._texts(inputs), stop_on_error=True))
        return served.answers.probabilities

    def label_scores(self, inputs: Inputs) -> Floats:
        """Ask every prompt about every input.

        Example:
            ```python
            scores = triage.label_scores(texts)
            ```

        Args:
            inputs: The inputs to classify.

        Returns:
            Log-probabilities [inputs, prompts, labels], as `stats.fit_combiner` takes them.
        """
        texts = self._texts(inputs)
        return loop.run(loop.run(self.ensemble.prompter()).record(texts, readable=False)).scores

    def _texts(self, inputs: Inputs) -> list[str]:
        return to_texts(as_list(inputs), self.task.fields, self.requires)

    def render(self, input: ClassifierInput) -> list[str]:
        """Show the prompts for one input, before the model's chat template is applied.

        Example:
            ```python
            print(triage.render("I was charged twice")[0])
            ```

        Args:
            input: One input.

        Returns:
            Each prompt as text.
        """
        ensemble = self.ensemble
        text, variants = ensemble.task.text(input), loop.run(ensemble.variants())
        shown = ensemble.examples.for_input(text, range(len(variants)), hide_self=False)
        return [variant.render(text, examples).text for variant, examples in zip(variants, shown, strict=True)]

    def explain(self, input: ClassifierInput) -> Explanation:
        """Answer one input, and say what each prompt and member added to the likeliest label's lead.

        Example:
            ```python
            print(triage.explain("I was charged twice"))
            ```

        Args:
            input: One input.

        Returns:
            The prediction and its parts, which print as a table.
        """
        served = self._copy()
        gate = served.floor if served._changes() else served.gate
        return loop.run(explain(served.ensemble, served.task.text(input), gate))

    def fit(
        self,
        inputs: Inputs,
        labels: Iterable[Any] | None = None,
        *,
        unlabelled: Inputs | None = None,
        max_error: MaxError | None = None,
        confidence_level: float = 0.9,
        seed: int = 0,
        groups: Iterable[Any] | None = None,
    ) -> Self:
        """Learn how to combine the prompts and the other members, in place. About 50 rows are enough.

        A classifier that was certified then refuses to answer, until it is certified again. If the model fails, the
        classifier answers as it did before.

        Example:
            ```python
            triage.fit(texts, labels)
            ```

        Args:
            inputs: The rows' inputs.
            labels: Their labels. Without them, the prompts are only corrected so that the inputs get the
                label mix `class_prior`, which must be set.
            unlabelled: More inputs, a few hundred or more. The ensemble answers them and teaches its words and
                embeddings, which then settle many inputs with no model call.
            max_error: Also certify. A random 25% to 55% of the rows are fitted on, and the rest held out.
            confidence_level: As in `certify`.
            seed: Decides which rows are fitted on and which are held out.
            groups: Each row's thread or customer. A group is never split between fitting and certifying.

        Returns:
            The classifier itself.

        Raises:
            CertificationError: `max_error` can't be certified. The fit is kept without a certificate, unless the
                classifier had one, which then stays. Either way the error's `fitted` is a copy with the new fit.
        """
        if labels is None and not (max_error is None and unlabelled is None):
            raise ConfigurationError("max_error and unlabelled need labelled rows. Pass labels too.")
        rows = self.ledger.with_origins(self._derived.ensemble.with_fit(None).task.rows(inputs, labels, groups))
        ensemble, more = self._derived.ensemble, _unlabelled_rows(self._derived.ensemble, rows, unlabelled)
        if labels is None:
            self._adopt(self._with_fit(loop.run(fitting.fit_unlabelled(ensemble, rows)), rows))
        elif max_error is None:
            self._adopt(self.fitted_copy(rows)._taught(rows, more))
        else:
            target, first, _ = self._split(rows, max_error, confidence_level, seed)
            fit, fitted, held_out = loop.run(fit_for(ensemble, target, rows, first, seed, self.label_mix))
            if more:  # Being taught on a row to certify on would flatter it.
                more = more.take(np.flatnonzero(~Ledger().with_fitted(held_out).leakage(more).related))
            self._certify_fit(self._with_fit(fit, fitted)._taught(fitted, more), target, held_out, len(rows))
        return self

    def _taught(self, labelled: Rows, unlabelled: Rows) -> Self:
        if unlabelled:
            fit = loop.run(teaching.teach(self.ensemble, labelled, unlabelled))
            self._update(fit=fit, ledger=self.ledger.with_unlabelled(unlabelled))
        return self

    def certify(
        self,
        inputs: Inputs,
        labels: Iterable[Any],
        *,
        max_error: MaxError,
        confidence_level: float = 0.9,
        groups: Iterable[Any] | None = None,
        tolerance: int | None = None,
    ) -> Certificate:
        """Set the threshold so that at most `max_error` of the accepted answers are wrong.

        Example:
            ```python
            print(triage.certify(other_texts, other_labels, max_error=0.05))
            ```

        Args:
            inputs: Rows drawn at random from real traffic, and not used for fitting.
            labels: Their true labels.
            max_error: One target, or `{label: target}` for every label (`None`: never accept it).
            confidence_level: The probability, over the draw of the rows, that the promise holds.
            groups: Each row's thread or customer. The rows of a group count as one draw from traffic.
            tolerance: On a scale, how many steps an answer may be off without being an error. It becomes the
                classifier's setting.

        Returns:
            The certificate, which is also kept as `.certificate`.

        Raises:
            CertificationError: The rows were used before, or no threshold qualifies. The message says
                how many more rows, or which target, would do.
        """
        serving = {} if tolerance is None else {"tolerance": tolerance}
        return self._certify(self.parse_rows(inputs, as_list(labels), groups), max_error, confidence_level, **serving)

    def route(self, branches: Mapping[Any, Any], *, on_abstain: Any = None) -> Runnable[Any, Any]:
        """Make a chain that hands each input, unchanged, to its label's branch.

        Example:
            ```python
            chain = triage.route({"billing": billing, "technical": support, "sales": sales}, on_abstain=ask_a_human)
            ```

        Args:
            branches: A Runnable or a function for each label.
            on_abstain: The same for abstentions. It is needed once there is a threshold.

        Returns:
            A Runnable that gives the branch's output, and streams it.
        """
        return Router(self, branches, on_abstain)

    def as_edge(
        self,
        nodes: Mapping[Any, str] | None = None,
        *,
        on_abstain: str | None = None,
        read: Callable[[Any], ClassifierInput] | None = None,
    ) -> Runnable[Any, str]:
        """Make a conditional edge for LangGraph.

        Example:
            ```python
            graph.add_conditional_edges(START, triage.as_edge(on_abstain="human"))
            ```

        Args:
            nodes: Each label's node; by default the node with the label's name.
            on_abstain: The node for abstentions.
            read: Takes the input from the graph's state; by default its messages, or else all of it.

        Returns:
            A Runnable from the graph's state to the next node's name.
        """
        return conditional_edge(self, nodes, on_abstain, read)

    def with_paraphrases(self, llm: LanguageModelLike, n: int = 5, *, seed: int = 0) -> Self:
        """Have a model reword the instruction, for more varied prompts.

        Example:
            ```python
            reworded = triage.with_paraphrases(llm, n=5).fit(texts, labels)
            ```

        Args:
            llm: Any LangChain model, which writes them.
            n: How many to add.
            seed: Passed to models that take one.

        Returns:
            An unfitted copy with the further instructions.
        """
        check_whole("seed", seed, 0)
        written = paraphrases.paraphrase(llm, self.instructions, self.task.labels, n, seed)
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
        """Have a model infer instructions from labelled rows, and keep those under which the labels are likeliest.

        Example:
            ```python
            proposed = triage.with_proposed_instructions(llm, texts, labels).fit(texts, labels)
            ```

        Args:
            llm: Any LangChain model, which writes them.
            inputs: The rows' inputs, which then can't certify.
            labels: Their labels.
            n: How many instructions to have written.
            keep: How many to keep, of those and its own.
            seed: Decides which rows the model is shown.

        Returns:
            An unfitted copy with the instructions that were kept.
        """
        ensemble = self._unfitted().ensemble
        rows = ensemble.task.rows(inputs, as_list(labels))
        check_whole("keep", keep)
        check_whole("seed", seed, 0)
        if not rows.texts:
            raise ConfigurationError("Proposing instructions needs labelled rows; got none.")
        proposed = paraphrases.propose(llm, self.instructions, ensemble.setup.labels, rows, n, seed)
        ranked = loop.run(selection.rank_instructions(ensemble, [*self.instructions, *proposed], rows))
        return self._unfitted(rows, instructions=ranked[:keep])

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
        """Show solved examples in each prompt.

        Example:
            ```python
            few_shot = triage.with_demonstrations(texts, labels, k=4).fit(texts, labels)
            ```

        Args:
            inputs: The rows to choose from.
            labels: Their labels.
            k: Examples in a prompt.
            strategy: `"random"`, `"t-fair"`, `"g-fair"`, `"diverse"` or `"similar"`.
            candidates: How many random rows each prompt considers, for the fair and diverse strategies.
            embeddings: For `"diverse"` and `"similar"`; by default the classifier's.
            selector: A LangChain example selector to use instead of rows and a strategy.
            seed: Decides every random choice.

        Returns:
            An unfitted copy with the examples.
        """
        ensemble = self._unfitted(demonstrations=None, example_selector=None).ensemble
        rows = ensemble.task.rows(inputs, as_list(labels))
        embeddings = embeddings or self.embeddings
        if selector is None:
            chosen = loop.run(selection.choose(ensemble, rows, strategy, k, candidates, embeddings, seed))
            if strategy == "similar" and embeddings:
                selector = NearestExamples(chosen, ensemble.task, embeddings)
        elif rows.texts or strategy != "random":
            raise ConfigurationError("A selector brings its own examples. Pass it without rows or a strategy.")
        else:
            check_whole("k", k)
            chosen = Demonstrations(strategy="selector", k=k)
        if selector is not None:
            chosen = chosen.signed(selector, ensemble.task)
        considered = {example.text for example in chosen.pool}
        pool = [row for row, text in enumerate(rows.texts) if text in considered]
        # On their own, since finding the relations among all the rows takes far longer than choosing a few.
        selected = ensemble.task.rows([rows.inputs[row] for row in pool])
        return self._unfitted(selected, demonstrations=chosen, example_selector=selector)

    def _unfitted(self, selected: Rows | None = None, **changes: Any) -> Self:
        """It keeps any certificate, which it has then lost, so that it can't answer everything unnoticed."""
        no_rows = self.task.rows([])
        ledger = self.ledger.with_selected(selected or no_rows).with_fitted(no_rows)
        return type(self)(**{**dict(self), **changes, "state": State(ledger=ledger, certificate=self._issued)})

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

        Example:
            ```python
            triage = BayesPEClassifier.load("triage.json", model=model)
            ```

        Args:
            path: What `save` wrote.
            model: The same model as before, or `None` if there was none.
            embeddings: The same embeddings, if there were any.
            selector: The same example selector, if there was one.
            cache: Where to keep the model's scores.

        Returns:
            The classifier, with its fit and its certificate.

        Raises:
            LoadError: The file is damaged or too new, or the model or the embeddings are different ones.
        """
        return cls._load(
            path, "classifier", partial(cls.restore, model=model, embeddings=embeddings, selector=selector, cache=cache)
        )

    @classmethod
    def restore(
        cls,
        stored: dict[str, Any],
        *,
        model: Any,
        embeddings: Embeddings | None,
        selector: BaseExampleSelector | None,
        cache: bool | str | PathLike[str],
    ) -> Self:
        """From its part of a saved file."""
        setup, serving = Setup.model_validate(stored["setup"]), Serving.model_validate(stored["serving"])
        fit = stored["fit"] and stored["fit"] | {"setup": setup}
        state = State(fit=fit, certificate=stored["certificate"], ledger=stored["ledger"])
        fit, task = state.fit, Task(setup.labels)
        is_member = "embeddings" in fit.members if fit and fit.is_labelled else setup.method == "calibrated"
        classifier = cls(
            **(
                dict(setup)
                | dict(serving)
                | as_given(setup.labels, serving.class_prior)
                | {"abstain_on": [task.values[index] for index in serving.abstain_on]}
            ),
            name=stored["name"],
            state=state,
            model=model,
            embeddings=embeddings if is_member and not stored["embeddings_only_pick"] else None,
            example_selector=restore_selector(
                setup.demonstrations, stored["selector_signature"], task, embeddings, selector
            ),
            cache=cache,
        )
        if fit:
            loop.run(classifier.ensemble.prompter())
        return classifier

    def _stored(self) -> tuple[str, dict[str, Any]]:
        ensemble, selector = self.ensemble, self.example_selector
        shown, fit = ensemble.setup.demonstrations, ensemble.fit
        return "classifier", {
            "name": self.name,
            "setup": ensemble.setup.model_dump(),
            "serving": ensemble.serving.model_dump(),
            "fit": fit and fit.model_dump(exclude={"setup"}, context=KEEP_ARRAYS),
            **self.state.model_dump(exclude={"fit"}),
            "embeddings_only_pick": isinstance(selector, NearestExamples) and self.embeddings is None,
            "selector_signature": shown.signed(selector, ensemble.task).signature if shown and selector else "",
        }

    # What `Certifiable` builds on

    @property
    def task(self) -> Task:
        return self._derived.ensemble.task

    @property
    def ledger(self) -> Ledger:
        return self.state.ledger

    @property
    def label_mix(self) -> Sequence[float] | None:
        return self._derived.ensemble.serving.class_prior

    @property
    def _policy(self) -> str:
        return self._derived.policy

    @property
    def _issued(self) -> Certificate | None:
        return self.state.certificate

    @property
    def _floor(self) -> float | None:
        return self.min_confidence

    @property
    def _abstain_on(self) -> tuple[int, ...]:
        return self._derived.ensemble.serving.abstain_on

    @property
    def _forecast(self) -> tuple[float, ...]:
        return self.state.fit.combiner.forecast if self.state.fit else ()

    @property
    def _watched(self) -> Mapping[str, Recheck[Signature]]:
        return self._derived.watched

    def _respond(
        self, inputs: list[ClassifierInput], configs: list[RunnableConfig], gate: Gate
    ) -> Steps[list[Prediction | Exception]]:
        ensemble = self.ensemble
        results: dict[int, Prediction | Exception] = {}
        texts = map_rows(ensemble.task.text, dict(enumerate(inputs)), results)
        if texts:
            predictions = yield from on_loop(
                predict(ensemble, [*texts.values()], [configs[row] for row in texts], gate)
            )
            results.update(zip(texts, predictions, strict=True))
        return [results[row] for row in range(len(inputs))]

    def answer_rows(self, rows: Rows) -> tuple[Answers, Indices]:
        served, _ = loop.run(serve(self.ensemble, rows.texts, [LABELLED] * len(rows), stop_on_error=True))
        return served.answers, rows.y

    def describe_rows(self, rows: Rows) -> tuple[Floats | None, Vectors]:
        ensemble = self.ensemble
        probabilities = self.answer_rows(rows)[0].probabilities if ensemble.fit and ensemble.fit.is_labelled else None
        return probabilities, loop.run(ensemble.locate(rows.texts))

    @property
    def labelled_ids(self) -> frozenset[str]:
        shown = self.demonstrations.pool if self.demonstrations else ()
        return super().labelled_ids.union(text_id(example.text) for example in shown)

    def fitted_copy(self, rows: Rows) -> Self:
        return self._with_fit(loop.run(fitting.fit_labelled(self._derived.ensemble, rows)), rows)

    def _with_fit(self, fit: Fit, rows: Rows) -> Self:
        twin = self._copy()
        twin._update(fit=fit, ledger=self.ledger.with_fitted(rows))
        return twin

    def _with_labels(self, renamed: Mapping[Any, Any], added: Mapping[Any, str]) -> Self:
        labels, places = relabel(self.task.labels, renamed, added)
        if self.ordered and len(labels) > max(places) + 1:
            raise ConfigurationError("A new step has no place on the scale. Pass a classifier that has all its labels.")
        mix, shown = self.label_mix, self.demonstrations
        pool = shown and tuple(each.model_copy(update={"label": places[each.label]}) for each in shown.pool)
        return self._unfitted(
            labels=labels,
            class_prior=np.bincount(places, mix).tolist() if mix and len(labels) == max(places) + 1 else None,
            abstain_on=[labels[places[index]].value for index in self._abstain_on],
            demonstrations=shown and shown.model_copy(update={"pool": pool}),
        )

    async def _capacity(self) -> int:
        return (await self.ensemble.prompter()).capacity or 0

    def _copy(self) -> Self:
        self._derived  # noqa: B018 (derived once here, and not by every copy)
        return self.model_copy()

    def _pinned_copy(self) -> Self:
        twin = self._copy()
        twin._update(fit=loop.run(fitting.ready(self.ensemble)).fit)
        return twin

    def _adopt(self, copy: Self) -> None:
        self.__dict__.update(state=copy.state, tolerance=copy.tolerance)

    def _issue(self, certificate: Certificate | None) -> None:
        self._update(certificate=certificate)

    def _amend(self, change: Callable[[Ledger], Ledger]) -> None:
        self._update(ledger=change(self.ledger))

    def _update(self, **changes: Any) -> None:
        self.state = self.state.model_copy(update=changes)

    def _certificate_details(self, answers: Answers, y: Indices, certificate: Certificate) -> dict[str, Any]:
        accepted = certificate.gate(self.floor).accepts(answers.only_familiar().choice, answers.confidence)
        coverage = 1 - certificate.max_error
        known = answers.with_known_truth(y)
        return super()._certificate_details(answers, y, certificate) | {
            "candidate_cutoff": conformal_cutoff(*known, coverage),
            "abstention_cutoff": abstention_cutoff(*known, accepted[y != NO_LABEL], coverage),
        }

    def _tool_description(self) -> str:
        return " ".join([*self.instructions[:1], super()._tool_description()])


def _unlabelled_rows(ensemble: Ensemble, labelled: Rows, inputs: Inputs | None) -> Rows:
    """Raw traffic has blank rows, huge ones and repeats, which teach nothing."""
    task = Task(ensemble.setup.labels, labelled.fields)
    if inputs is None:
        return task.rows([])
    teaching.check_teachable(ensemble, len(labelled))
    try:
        rows = task.rows([each for each in as_list(inputs) if not is_blank(each) and len(str(each)) <= MAX_CHARS])
    except InputError as error:
        error.place = f"A row of {argument('unlabelled')}"
        raise
    known = set(labelled.ids)
    return rows.take(row for row in rows.first_of_each_text() if rows.ids[row] not in known)
