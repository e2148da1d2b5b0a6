"""Middleware that checks a request before the agent's model runs."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import ModelRequest, hook_config
from langchain_core.messages import AIMessage

from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.guards.agents.replies import Handler, StepMiddleware, handle, judge_all, stamp_of
from langchain_bayespe.running.steps import Steps, adrive, drive
from langchain_bayespe.task.inputs import is_blank


class InputGuardMiddleware(StepMiddleware):
    """Classifies each new message of the user's, and ends the run unless its label is an allowed one.

    An abstention blocks too. A blocked message stays in the thread, but is not shown to the model on later turns.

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
        classifier.require_threshold("InputGuardMiddleware")
        given = allow if isinstance(allow, Iterable) and not isinstance(allow, str) else [allow]
        try:
            self.allow = [classifier.task.values[classifier.task.index(label, "allow")] for label in given]
        except InputError as error:
            raise ConfigurationError(f"{error} Pass allow= as the labels that let a request through.") from None
        self.classifier, self.message = classifier, message

    @property
    def name(self) -> str:
        """Distinct for each named classifier, so that an agent can have several."""
        return "_".join(filter(None, [type(self).__name__, self.classifier.name]))

    def _check(self, state: Any) -> Steps[dict[str, Any] | None]:
        self.classifier.require_threshold("InputGuardMiddleware")
        since_reply = takewhile(lambda each: each.type != "ai", reversed(state["messages"]))
        requests = [each for each in since_reply if each.type == "human"]
        results = yield from judge_all(self.classifier, [each for each in requests if not is_blank(each)])
        for result in results:
            if not result or result["label"] not in self.allow:
                stamp = {"action": "block", "prediction": result, "blocked": [each.id for each in requests]}
                return {"messages": [AIMessage(self.message, response_metadata={"bayespe": stamp})], "jump_to": "end"}
        return None

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return drive(self._check(state))

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await adrive(self._check(state))

    def _steps(self, request: ModelRequest[Any], handler: Handler) -> Steps[Any]:
        blocked = {key for each in request.messages for key in stamp_of(each).get("blocked", ())}
        shown = [each for each in request.messages if each.id not in blocked and "blocked" not in stamp_of(each)]
        return (yield from handle(handler, request.override(messages=shown) if blocked else request))
