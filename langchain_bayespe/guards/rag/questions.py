"""What a guard is asked, and what it passes to the user's retriever and chain."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import RunnableConfig

from langchain_bayespe.claims.passages import Passages
from langchain_bayespe.errors import InputError
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.task.inputs import as_messages, to_text

Question = str | Mapping[str, Any] | BaseMessage | list[Any] | PromptValue

_EARLIER_QUESTIONS = 2
_REWRITE = (
    "{conversation}\n\nRewrite the user's last question so that it can be understood without the conversation. "
    "Reply with the question alone."
)


class Asked(NamedTuple):
    """One input."""

    question: str
    history: list[BaseMessage]

    keys: dict[str, Any]
    """All that a mapping held."""

    @classmethod
    def parse(cls, given: Question) -> Self:
        keys = dict(given) if isinstance(given, Mapping) else {}
        asked = keys.get("question", keys.get("input")) if keys else given
        question = None if as_messages(asked) else asked
        conversations = (as_messages(each) for each in (keys.values() if keys else [given]))
        history = [each for each in next(filter(None, conversations), []) if each.type != "system"]
        if history and history[-1].type == "human" and question in (None, history[-1].text):
            question = to_text(history.pop())
        if not isinstance(question, str) or not question.strip():
            raise InputError(
                'RAGGuard takes a question: as non-empty text, under the key "question" or "input", or as messages '
                "that end with "
                "the user's."
            )
        return cls(question, history, keys)

    @property
    def in_context(self) -> str:
        """The question after the user's last few, by which a follow-up can be understood without a model."""
        earlier = [each.text for each in self.history if each.type == "human"][-_EARLIER_QUESTIONS:]
        return "\n".join([*earlier, self.question])

    @property
    def rewriting_request(self) -> str:
        return _REWRITE.format(conversation=to_text([*self.history, ("user", self.question)]))

    def for_retriever(self, config: RunnableConfig) -> RunnableConfig:
        """With the input's other keys, such as a tenant. The caller's own config wins."""
        others = {name: each for name, each in self.keys.items() if name != "question" and not as_messages(each)}
        return config | {"configurable": others | config.get("configurable", {})} if others else config

    def for_chain(self, passages: list[Document]) -> dict[str, Any]:
        chat = {"history": self.history} if self.history or "question" not in self.keys else {}
        return chat | self.keys | {"question": self.question, "context": Passages(passages).text, "documents": passages}


def as_documents(retrieved: Any) -> list[Document]:
    """What a retriever returned, as the documents that aren't blank."""
    documents = [Document(each) if isinstance(each, str) else each for each in as_list(retrieved or ())]
    if others := [type(each).__name__ for each in documents if not isinstance(each, Document)]:
        raise InputError(f"The retriever must return Documents or strings; it returned a {others[0]}.")
    return [document for document in documents if document.page_content.strip()]


def answer_in(output: Any) -> Any:
    """Of what an answer chain returned, the text or the structured answer to check."""
    if isinstance(output, Mapping):
        output = output.get("answer", output)
    return str(output.text) if isinstance(output, BaseMessage) else output


def with_answer(output: Any, text: str) -> Any:
    """What an answer chain returned, with another text in it."""
    if isinstance(output, Mapping):
        return {**output, "answer": with_answer(output["answer"], text)}
    return output.model_copy(update={"content": text}) if isinstance(output, BaseMessage) else text
