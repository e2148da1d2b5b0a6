"""Ranking and filtering retrieved passages."""

from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnableParallel, RunnablePassthrough

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.guards.passages import best_verdicts, require_yes_or_no
from langchain_bayespe.guards.rag.questions import as_documents
from langchain_bayespe.running.steps import Steps, adrive, all_or_raise, drive
from langchain_bayespe.stats.arguments import check_whole


class RelevanceFilter(BaseDocumentCompressor):
    """Keeps the documents that a check finds relevant to the query, the likeliest first.

    Each copy that it returns has the probability in `metadata["relevance_score"]`.

    Example:
        ```python
        relevant = RelevanceFilter(answerable_check(model), top_n=3)
        relevant.after(retriever).invoke("How long do refunds take?")
        ```

    Args:
        check: A classifier with the labels `True` and `False` that takes `{"context", "question"}`, such as
            `answerable_check(model)`. A document is kept if it answers `True`, and so not if it abstains.
        top_n: The most documents to keep.
    """

    check: BayesPEClassifier
    top_n: int | None = None

    def __init__(self, check: BayesPEClassifier, top_n: int | None = None) -> None:
        if not isinstance(check, BayesPEClassifier):
            raise ConfigurationError(
                f"Pass a classifier such as answerable_check(model); got a {type(check).__name__}."
            )
        require_yes_or_no(check, "RelevanceFilter")
        if top_n is not None:
            check_whole("top_n", top_n)
        super().__init__(check=check, top_n=top_n)

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks = None
    ) -> list[Document]:
        """Rank and filter the documents, which are checked as one batch.

        Example:
            ```python
            relevant.compress_documents(documents, "How long do refunds take?")
            ```

        Args:
            documents: What a retriever found.
            query: What it was asked.
            callbacks: LangChain's, for tracing.

        Returns:
            Copies of the relevant ones, the likeliest first.
        """
        return drive(self._steps(documents, query, {"callbacks": callbacks}))

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks = None
    ) -> list[Document]:
        """Rank and filter the documents without blocking the caller's loop.

        Example:
            ```python
            await relevant.acompress_documents(documents, "How long do refunds take?")
            ```

        Args:
            documents: What a retriever found.
            query: What it was asked.
            callbacks: LangChain's, for tracing.

        Returns:
            Copies of the relevant ones, the likeliest first.
        """
        return await adrive(self._steps(documents, query, {"callbacks": callbacks}))

    def after(self, retriever: Any) -> Runnable[str, list[Document]]:
        """Put the filter after a retriever.

        Example:
            ```python
            better_retriever = relevant.after(retriever)
            ```

        Args:
            retriever: Any Runnable or function from a query to documents.

        Returns:
            A Runnable from a query to the relevant documents.
        """

        keep = RunnableLambda(self._keep, self._akeep, "RelevanceFilter")
        return RunnableParallel(documents=retriever, query=RunnablePassthrough()) | keep

    def _keep(self, found: dict[str, Any], config: RunnableConfig) -> list[Document]:
        return drive(self._steps(found["documents"], found["query"], config))

    async def _akeep(self, found: dict[str, Any], config: RunnableConfig) -> list[Document]:
        return await adrive(self._steps(found["documents"], found["query"], config))

    def _steps(self, retrieved: Any, query: str, config: RunnableConfig) -> Steps[list[Document]]:
        documents, failures = as_documents(retrieved), dict[int, Any]()
        jobs = {row: ([document], {"question": query}) for row, document in enumerate(documents)}
        verdicts = yield from best_verdicts(self.check, jobs, [config] * len(jobs), failures)
        all_or_raise([*failures.values()])
        ranked = sorted((-verdict.probability, row) for row, verdict in verdicts.items() if verdict.passed)
        return [
            documents[row].model_copy(update={"metadata": documents[row].metadata | {"relevance_score": -negated}})
            for negated, row in ranked[: self.top_n]
        ]
