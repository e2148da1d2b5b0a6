"""What a claim check and a tagger share: one model, one pool of members, and where their state is kept."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from langchain_core.embeddings import Embeddings
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from langchain_bayespe.backends.adapters import as_backend
from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.none import NoModel
from langchain_bayespe.ensemble.ensemble import connect
from langchain_bayespe.ensemble.members import members_at_hand
from langchain_bayespe.ensemble.members.base import Member, Resources
from langchain_bayespe.ensemble.prompter import Examples, Prompter
from langchain_bayespe.errors import ConfigurationError, argument, renumbering
from langchain_bayespe.guarantee.certifiable import Certifiable, Input, Output
from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.guarantee.ledger import Ledger
from langchain_bayespe.prompts.variants import Variant
from langchain_bayespe.running import loop
from langchain_bayespe.running.bulk import for_each
from langchain_bayespe.stats.stored import KEEP_ARRAYS, Stored
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.values import Value, digest

Pool = TypeVar("Pool", bound=Stored)


class Binding(Value):
    """The model, the prompts and the embeddings that a pool was made for."""

    model: ModelIdentity
    variants: tuple[Variant, ...]
    signatures: dict[str, tuple[float, ...]]

    fields: tuple[str, ...] | None = None
    """The named fields of the fitting inputs."""


class Learnt(NamedTuple, Generic[Pool]):
    binding: Binding
    pool: Pool

    id: str = ""
    """Names it in certificates."""


class _State(NamedTuple):
    """It is replaced whole, so that no thread sees half of it."""

    learnt: Learnt[Any] | None
    certificate: Certificate | None
    ledger: Ledger

    serving: Mapping[str, Any]
    """The settings that can change without a new fit, though not under a certificate."""


class Learner(Certifiable[Input, Output], Generic[Input, Output, Pool]):
    """A subclass says what its members are, and how its pool is fitted and served."""

    _KIND: ClassVar[str]
    """What its saved file calls it."""

    _POOL: ClassVar[type[Stored]]
    _MEMBERS: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        model: Any,
        embeddings: Embeddings | None,
        members: Iterable[str] | None,
        cache: bool | str | PathLike[str],
        name: str | None,
        **serving: Any,
    ) -> None:
        self.name = name
        self._wanted = (
            None if members is None else tuple(sorted(set([members] if isinstance(members, str) else members)))
        )
        if self._wanted is not None and not (self._wanted and set(self._wanted) <= set(self._MEMBERS)):
            raise ConfigurationError(f"{argument('members')} takes {list(self._MEMBERS)}; got {members!r}.")
        self._backend: Backend = NoModel() if model is None else as_backend(model)
        self._members: dict[str, Member] = members_at_hand(Resources(self._backend, embeddings), None)
        self._cache = cache if isinstance(cache, bool) else Path(cache)
        self._state = _State(None, None, Ledger(), serving)
        self.min_confidence = serving["min_confidence"]

    @property
    def min_confidence(self) -> float | None:
        """A threshold set by hand. Unlike a certificate, it promises nothing."""
        return self._state.serving["min_confidence"]  # type: ignore[no-any-return]

    @min_confidence.setter
    def min_confidence(self, value: float | None) -> None:
        if not (value is None or (isinstance(value, int | float) and 0 <= value <= 1)):
            raise ConfigurationError(f"min_confidence must be from 0 to 1; got {value!r}.")
        self._serve_with(min_confidence=None if value is None else float(value))

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        *,
        model: Any,
        embeddings: Embeddings | None = None,
        cache: bool | str | PathLike[str] = True,
    ) -> Self:
        """Open a file that `save` wrote, given the live objects that it was built with.

        Example:
            ```python
            check = ClaimCheck.load("check.json", model=model)
            ```

        Args:
            path: The file.
            model: The same model as before, or `None` if there was none.
            embeddings: The same embeddings, if there were any.
            cache: Where to keep the model's scores.

        Returns:
            It, with its fit and its certificate.

        Raises:
            LoadError: The file is damaged or too new, or the model or the embeddings are different ones.
        """
        return cls._load(path, cls._KIND, partial(cls.restore, model=model, embeddings=embeddings, cache=cache))

    @classmethod
    def restore(cls, stored: dict[str, Any], *, selector: Any = None, **live: Any) -> Self:
        """From its part of a saved file."""
        restored = cls(**cls._arguments(stored["settings"]), **live)
        learnt, certificate = stored["learnt"], stored["certificate"]
        restored._state = _State(
            learnt
            and Learnt(
                Binding.model_validate(learnt["binding"]), cls._POOL.model_validate(learnt["pool"]), learnt["id"]
            ),
            certificate and Certificate.model_validate(certificate),
            Ledger.model_validate(stored["ledger"]),
            stored["serving"],
        )
        if restored._state.learnt:
            loop.run(restored._prompter(restored._state.learnt.binding))
        return restored

    # What a subclass says

    @property
    def _settings(self) -> dict[str, Any]:
        """The arguments that a fit depends on."""
        return {"members": self._wanted}

    @classmethod
    def _arguments(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return settings

    @abstractmethod
    async def _variants(self, backend: Backend) -> tuple[Variant, ...]: ...

    @abstractmethod
    def _unfitted_pool(self, members: list[str]) -> Pool: ...

    @abstractmethod
    async def _fitted_pool(self, prompter: Prompter, members: list[str], rows: Rows) -> Pool: ...

    # What it builds on

    async def _bind(self) -> tuple[Binding, list[str]]:
        """To today's model, with the members that are wanted and at hand."""
        backend = await self._backend.resolve()
        has_model = not isinstance(backend, NoModel)
        at_hand = {*self._members, *["prompts"] * has_model}
        if "likelihood" in (self._wanted or self._MEMBERS) and await backend.can_echo():
            at_hand.add("likelihood")
        if missing := set(self._wanted or ()) - at_hand:
            raise ConfigurationError(
                f"This model and these embeddings don't offer {sorted(missing)}. Leave that out of "
                f"{argument('members')}."
            )
        members = [name for name in self._wanted or self._MEMBERS if name in at_hand]
        binding = Binding(
            model=await backend.connection.identity(),
            variants=await self._variants(backend) if has_model else (),
            signatures={name: await self._members[name].signature() for name in members if name in self._members},
        )
        return binding, members

    async def _ready(self) -> Learnt[Pool]:
        if self._state.learnt:
            return self._state.learnt
        binding, members = await self._bind()
        return Learnt(binding, self._unfitted_pool(members))

    async def _prompter(self, binding: Binding) -> Prompter:
        backend, scorer = await connect(self._backend, self._cache, binding.model, self._members, binding.signatures)
        return Prompter(scorer, binding.variants, Examples(), backend.capacity, 2, {}, True)

    @staticmethod
    async def _for_each(
        prompter: Prompter, items: Sequence[Any], work: Callable[[Any], Any], configs: Sequence[RunnableConfig] = ()
    ) -> list[Any]:
        """Each item's result. Served items, which have configs, may fail alone; labelled rows may not."""

        async def one(row: int) -> Any:
            if configs:
                var_child_runnable_config.set(configs[row])  # For the limiter, and for a chat model's callbacks.
            return await work(items[row])

        async with prompter.scorer:
            return await for_each(len(items), one, window=prompter.window(4) // 4, stop_on_error=not configs)

    def _serve_with(self, **settings: Any) -> None:
        self._state = self._state._replace(serving={**self._state.serving, **settings})

    def _with(self, binding: Binding, pool: Pool) -> Self:
        named = binding.model_dump_json(exclude={"model": {"probes"}, "signatures": True})
        twin = self._copy()
        twin._state = self._state._replace(learnt=Learnt(binding, pool, digest(named, pool.model_dump_json())))
        return twin

    def fitted_copy(self, rows: Rows) -> Self:
        async def fit() -> tuple[Binding, Pool]:
            binding, members = await self._bind()
            if not rows:
                return binding, self._unfitted_pool(members)
            binding = binding.model_copy(update={"fields": rows.fields})
            return binding, await self._fitted_pool(await self._prompter(binding), members, rows)

        with renumbering(rows.positions):
            twin = self._with(*loop.run(fit()))
        twin._amend(lambda ledger: ledger.with_fitted(rows))
        return twin

    @property
    def ledger(self) -> Ledger:
        return self._state.ledger

    @property
    def _policy(self) -> str:
        learnt = self._state.learnt
        return digest(
            learnt.id if learnt else (self._settings, repr(self._backend)), sorted(self._state.serving.items())
        )

    @property
    def _issued(self) -> Certificate | None:
        return self._state.certificate

    @property
    def _floor(self) -> float | None:
        return self.min_confidence

    async def _capacity(self) -> int:
        return (await self._prompter((await self._ready()).binding)).capacity or 0

    def _copy(self) -> Self:
        return copy.copy(self)

    def _pinned_copy(self) -> Self:
        return self._copy() if self._state.learnt else self._with(*loop.run(self._ready())[:2])

    def _adopt(self, copy: Self) -> None:
        self._state = copy._state

    def _issue(self, certificate: Certificate | None) -> None:
        self._state = self._state._replace(certificate=certificate)

    def _amend(self, change: Callable[[Ledger], Ledger]) -> None:
        self._state = self._state._replace(ledger=change(self.ledger))

    def _stored(self) -> tuple[str, dict[str, Any]]:
        learnt, certificate, ledger, serving = self._state
        return self._KIND, {
            "settings": self._settings | {"name": self.name},
            "serving": serving,
            "learnt": learnt
            and {
                "binding": learnt.binding.model_dump(),
                "pool": learnt.pool.model_dump(context=KEEP_ARRAYS),
                "id": learnt.id,
            },
            "certificate": certificate and certificate.model_dump(),
            "ledger": ledger.model_dump(),
        }
