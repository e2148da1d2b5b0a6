"""Middleware that checks a request before the agent's model runs."""

from collections.abc import Iterable
from itertools import dropwhile, takewhile
from typing import Any

from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain_core.messages import AIMessage, BaseMessage

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.guards.agents.replies import judge_all, stamp_of
from langchain_bayespe.guards.cascade import Cascade
from langchain_bayespe.running.steps import Steps, adrive, drive
from langchain_bayespe.task.inputs import is_blank
from langchain_bayespe.values import digest


class InputGuardMiddleware(AgentMiddleware[Any, Any]):
    """Classifies each new message of the user's, and ends the run unless its label is an allowed one.

    An abstention blocks too. In the thread, a blocked message becomes "[blocked]", with its text in its metadata.

    Example:
        ```python
        guard = InputGuardMiddleware(triage, allow=["billing", "technical"], message="I can't help with that.")
        agent = create_agent(llm, tools, middleware=[guard])
        ```

    Args:
        classifier: Gets the message. It needs a certificate or a `min_confidence`.
        allow: The label, or the labels, that let a request through.
        message: What the agent says to any other.
    """

    def __init__(
        self, classifier: Certifiable[Any, Any], *, allow: Any = True, message: str = "I can't help with that."
    ) -> None:
        super().__init__()
        if not isinstance(classifier, BayesPEClassifier | Cascade):
            raise ConfigurationError(f"Pass a classifier or a cascade; got a {type(classifier).__name__}.")
        classifier.require_threshold("InputGuardMiddleware")
        given = allow if isinstance(allow, Iterable) and not isinstance(allow, str) else [allow]
        try:
            self.allow = [classifier.task.values[classifier.task.index(label, "allow")] for label in given]
        except InputError as error:
            raise ConfigurationError(f"{error} Pass allow= as the labels that let a request through.") from None
        self.classifier, self.message = classifier, message

    @property
    def name(self) -> str:
        """Distinct for each classifier's name and allowed labels, so that an agent can have several."""
        return "_".join(filter(None, [type(self).__name__, self.classifier.name, digest(self.allow)[:6]]))

    def _check(self, state: Any) -> Steps[dict[str, Any] | None]:
        """Earlier requests are judged too, from the score cache, since the history may come from the client."""
        self.classifier.require_threshold("InputGuardMiddleware")
        requests = [each for each in state["messages"] if _is_request(each)]
        results = yield from judge_all(self.classifier, requests)
        refused = {
            each.id: result
            for each, result in zip(requests, results, strict=True)
            if not result or result["label"] not in self.allow
        }
        hidden = [_hidden(each) for each in requests if each.id in refused]
        before_reply = dropwhile(lambda each: each.type != "human", reversed(state["messages"]))
        for each in takewhile(lambda each: each.type != "ai", before_reply):
            if each.id in refused:
                stamp = {"action": "block", "prediction": refused[each.id]}
                reply = AIMessage(self.message, response_metadata={"bayespe": stamp})
                stale = {"structured_response": None} if "structured_response" in state else {}
                return {"messages": [*hidden, reply], "jump_to": "end", **stale}
        return {"messages": hidden} if hidden else None

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return drive(self._check(state))

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await adrive(self._check(state))


def _is_request(message: BaseMessage) -> bool:
    """LangChain's summaries are human messages too."""
    is_own = "blocked" in stamp_of(message) or message.additional_kwargs.get("lc_source") == "summarization"
    return message.type == "human" and not is_own and not is_blank(message)


def _hidden(message: BaseMessage) -> BaseMessage:
    """Changed in the state itself, so that no other middleware reads it, whatever their order."""
    return message.model_copy(
        update={"content": "[blocked]", "response_metadata": {"bayespe": {"blocked": message.content}}}
    )
