"""A model for tests."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from langchain_bayespe.backends.exact import ExactBackend
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Reading, Usage
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.task.inputs import CONTENT_FREE
from langchain_bayespe.task.labels import spelling_key, words_for

_FLOOR = 1e-9


class FakeModel(ExactBackend):
    """A model whose answers you write, with no server, download or torch.

    An answer is a label, which gets 99%; `{label: probability}`, where `{}` is an unreadable reply;
    an exception to raise; or `None` for no preference. It has none for the content-free inputs by which
    a classifier measures bias.

    Example:
        ```python
        model = FakeModel({"charged": "billing", "upgrade": {"sales": 0.6, "billing": 0.4}})
        ```

    Args:
        answers: `{text: answer}`, where the first text found in the input decides, whatever its case.
            Or a function from the input's text to an answer.
        name: The model's name, which saving records and loading checks.
    """

    def __init__(self, answers: Mapping[str, Any] | Callable[[str], Any], *, name: str = "fake") -> None:
        self.answers = answers
        self.name = name
        self.prompts: list[str] = []
        """Every prompt that it was asked."""

    def __repr__(self) -> str:
        return f"FakeModel(name={self.name!r})"

    async def identify(self) -> ModelIdentity:
        return ModelIdentity(name=self.name)

    async def read(self, prompt: Prompt, labels: tuple[str, ...]) -> Reading:
        self.prompts.append(prompt.text)
        answer = None if prompt.input in CONTENT_FREE else self._answer(prompt.input)
        if isinstance(answer, Exception) or (isinstance(answer, type) and issubclass(answer, Exception)):
            raise answer
        if answer is None:
            answer = dict.fromkeys(labels, 1 / len(labels))
        elif not isinstance(answer, Mapping):
            answer = dict.fromkeys(labels, 0.01 / (len(labels) - 1)) | {answer: 0.99}
        given = {spelling_key(words_for(label)): float(probability) for label, probability in answer.items()}
        probabilities = [given.pop(spelling_key(label), 0.0) for label in labels]
        if given:
            raise ConfigurationError(f"FakeModel answered {list(given)}, but the labels are {list(labels)}.")
        if min(probabilities) < 0 or sum(probabilities) > 1.001:
            raise ConfigurationError(f"FakeModel's probabilities must add up to 1 at most; got {probabilities}.")
        scores = tuple(math.log(max(probability, _FLOOR)) for probability in probabilities)
        return Reading(scores, mass=sum(probabilities), said="(a fake reply)", usage=Usage(len(prompt.text.split()), 1))

    def _answer(self, text: str) -> Any:
        if callable(self.answers):
            return self.answers(text)
        return next((answer for cue, answer in self.answers.items() if cue.casefold() in text.casefold()), None)
