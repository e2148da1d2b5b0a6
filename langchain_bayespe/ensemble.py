"""A classifier's settings at one moment, put to work: fitting, and answering round by round."""

import asyncio
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache
from langchain_core.embeddings import Embeddings
from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from langchain_bayespe import runtime
from langchain_bayespe.asking import Asker, Examples
from langchain_bayespe.backends.base import Backend
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.prediction import Outcome
from langchain_bayespe.prompts.demonstrations import select
from langchain_bayespe.prompts.labels import spelling_key
from langchain_bayespe.prompts.variants import Variant, build_variants
from langchain_bayespe.scoring import vectors
from langchain_bayespe.scoring.bulk import for_each
from langchain_bayespe.scoring.scorer import Scorer, needs_codes
from langchain_bayespe.state import Fit, Serving, Setup
from langchain_bayespe.stats import Combiner, Policy, fit_combiner
from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.stats.bias import bias_against_prior, cautious_bias, content_free_bias
from langchain_bayespe.values import digest

_KEPT_FITS = 64


@dataclass
class Ensemble:
    """Its coroutines run on the library's loop."""

    backend: Backend
    cache: bool | Path
    embeddings: Embeddings | None
    selector: BaseExampleSelector | None
    setup: Setup
    serving: Serving

    fit: Fit | None
    """`None` until a fit is given, or one on no rows is made on first use."""

    _fitted_itself: bool = field(default=False, init=False)

    @cached_property
    def fields(self) -> tuple[str, ...] | None:
        """The named fields that inputs must have."""
        sources = (self.fit, self.setup.demonstrations)
        return next((source.fields for source in sources if source and source.fields is not None), None)

    @cached_property
    def examples(self) -> Examples:
        if self.selector is None:
            return Examples(self.setup.demonstrations)
        return Examples(
            self.setup.demonstrations, partial(select, self.selector, labels=self.setup.labels, fields=self.fields)
        )

    def policy(self, combiner: Combiner) -> Policy:
        """How these settings serve a combiner."""
        serving = self.serving
        return combiner.policy(
            max_prompts=serving.max_prompts, class_prior=serving.class_prior, early_stop=serving.early_stop
        )

    @cached_property
    def _served(self) -> Policy:
        assert self.fit
        return self.policy(self.fit.combiner)

    async def variants(self) -> tuple[Variant, ...]:
        """The prompts: those of the fit, or else today's for this model."""
        if self.fit:
            return self.fit.variants
        setup = self.setup
        use_codes = await needs_codes(self.backend, tuple(label.words for label in setup.labels))
        return build_variants(setup.instructions, setup.labels, input_first=setup.input_first, use_codes=use_codes)

    async def asker(self) -> Asker:
        """Reach the model, and check that it and the embeddings are those of the fit."""
        scorer = await Scorer.connect(self.backend, self.cache)
        if self._fitted_itself and self.fit and self.fit.model.differences(scorer.identity):
            self.fit = None
            vars(self).pop("_served", None)
        if self.fit:
            await self._check(self.fit, scorer)
        return Asker(scorer, await self.variants(), self.examples)

    async def _check(self, fit: Fit, scorer: Scorer) -> None:
        if differences := fit.model.differences(scorer.identity):
            raise ConfigurationError(
                f"This is not the model that the classifier was fitted with: its {'; its '.join(differences)}. "
                "Use the same model and settings, or fit again."
            )
        if fit.embeddings and not vectors.same_model(fit.embeddings, await self._signature()):
            raise ConfigurationError(
                "The classifier was fitted with embeddings, and these are missing or from another model. "
                "Pass the same embeddings=, or fit again."
            )

    async def _signature(self) -> tuple[float, ...]:
        if self.embeddings is None:
            return ()
        known: dict[int, tuple[float, ...]] = runtime.local(self.backend, dict)
        key = id(self.embeddings)  # Most embeddings can't be hashed.
        if key not in known:
            known[key] = await vectors.signature(self.embeddings)
            weakref.finalize(self.embeddings, known.pop, key, None)
        return known[key]

    async def fitted(self) -> tuple[Asker, Fit]:
        """The asker and the fit. One on no rows is made once, for all callers and copies with this model and setup."""
        asker = await self.asker()
        if self.fit is None:
            key = self.setup, asker.scorer.identity
            made: LRUCache[object, Fit] = runtime.local(self.backend, LRUCache, _KEPT_FITS)
            learn = partial(replace(self, fit=None).learn, [], [], None)
            made[key] = made.get(key) or await runtime.local(self.backend, runtime.SharedWork).join(key, learn)
            self.fit, self._fitted_itself = made[key], True
        return asker, self.fit

    async def learn(self, texts: Sequence[str], y: Sequence[int] | None, fields: tuple[str, ...] | None) -> Fit:
        """Fit on labelled rows, on none, or (when `y` is `None`) on unlabelled ones against the class prior."""
        asker = await self.asker()
        scores = await asker.readable_scores(texts)
        bias = None
        if y is None:
            y, combiner = [], fit_combiner(scores[:0], [], self.setup.method)
            predict = self.policy(combiner).replay
            bias = bias_against_prior(lambda each: predict(each)[0], scores, np.array(self.serving.class_prior))
        else:
            if estimate_bias := self._contextual_calibration(labelled=bool(y)):
                bias = estimate_bias(await asker.content_free_scores())
            members = await self.embed_rows(texts) if y else {}
            corrected = scores if bias is None else scores - bias
            combiner = await asyncio.to_thread(fit_combiner, corrected, y, self.setup.method, **members)
        fit = Fit(
            id="",
            setup=self.setup,
            model=asker.scorer.identity,
            variants=tuple(asker.variants),
            bias=None if bias is None else bias.tolist(),
            combiner=combiner,
            embeddings=(await self._signature() or None) if y else None,
            fields=fields,
            label_counts=np.bincount(np.array(y, dtype=int), minlength=len(self.setup.labels)).tolist(),
        )
        return fit.model_copy(update={"id": digest(fit.model_dump_json())})

    def _contextual_calibration(self, *, labelled: bool) -> Callable[[Floats], Floats] | None:
        setup = self.setup
        if labelled and setup.method == "calibrated":  # It learns a better bias from the rows.
            return None
        if setup.contextual_calibration is not None:
            return content_free_bias if setup.contextual_calibration else None
        # To a yes-or-no question about nothing, "no" is the right answer and not a bias.
        yes_or_no = {spelling_key(label.words) for label in setup.labels} in ({"yes", "no"}, {"true", "false"})
        return cautious_bias if setup.method == "calibrated" and not yes_or_no else None

    async def embed_rows(self, texts: Sequence[str]) -> dict[str, Any]:
        """The arguments that make the embeddings a member in `fit_combiner`."""
        if self.embeddings is None:
            return {}
        names = [": ".join(filter(None, (label.words, label.description))) for label in self.setup.labels]
        return {
            "embeddings": await vectors.embed(self.embeddings, texts),
            "label_embeddings": await vectors.embed(self.embeddings, names),
        }

    async def outcomes(
        self, texts: Sequence[str], configs: Sequence[RunnableConfig] = (), *, labelled: bool = False
    ) -> list[Outcome | Exception]:
        """What the ensemble makes of each input, or why it couldn't.

        `labelled` rows are being judged: none is shown its own answer, and one failure ends the run.
        """
        if configs:
            var_child_runnable_config.set(configs[0])
        try:
            asker, fit = await self.fitted()
        except Exception as error:
            return [error] * len(texts)
        policy = self._served
        feed = vectors.VectorFeed(self.embeddings, texts) if fit.embeddings and self.embeddings else None
        bias = np.zeros((len(fit.variants), len(fit.setup.labels))) if fit.bias is None else np.array(fit.bias)
        no_evidence = np.full(len(fit.setup.labels), 1 / len(fit.setup.labels))

        async def answer(row: int) -> Outcome:
            if configs:
                var_child_runnable_config.set(configs[row])  # For the gate, and for a chat model's callbacks.
            vector = await feed.take(row) if feed else None
            scores = np.full((1, *bias.shape), np.nan)
            masses: list[float] = []
            calls = 0
            for number, prompts in enumerate(policy.rounds):
                readings = await asker.ask(texts[row], prompts, hide_self=labelled)
                for prompt, reading in zip(prompts, readings, strict=True):
                    scores[0, prompt] = reading.scores - bias[prompt]
                    masses.append(reading.mass)
                    calls += reading.calls
                decision = policy.decide(number, scores, vector)
                if decision.settled[0]:
                    break
            outcome = Outcome(decision.probabilities[0], float(decision.disagreement[0]), masses, calls)
            return outcome if outcome.readable else outcome._replace(probabilities=no_evidence)

        return await for_each(len(texts), answer, window=asker.window(len(policy.rounds[0])), stop_on_error=labelled)
