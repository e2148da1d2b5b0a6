"""What stands in for the model of a classifier that has no prompts."""

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.errors import ConfigurationError, argument
from langchain_bayespe.prompts.prompt import Prompt


class NoModel(Backend):
    def __repr__(self) -> str:
        return "None"

    async def identify(self) -> ModelIdentity:
        return ModelIdentity(name="no model")

    async def score(self, prompt: Prompt, labels: tuple[str, ...], identity: ModelIdentity) -> Reading:
        raise ConfigurationError(f"This takes a language model. Name one, and keep 'prompts' in {argument('members')}.")
