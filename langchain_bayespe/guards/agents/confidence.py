"""Middleware that checks an agent's replies before its tools run."""

import logging
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from langchain.agents.middleware import ModelRequest, ModelResponse, hook_config
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from typing_extensions import TypedDict

from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.guards.agents.holding import hold
from langchain_bayespe.guards.agents.replies import (
    Handler,
    StepMiddleware,
    escalate,
    handle,
    judge_all,
    last_reply,
    last_request,
    stamp_of,
)
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.running.steps import Steps, call
from langchain_bayespe.running.streams import ambient, off_stream
from langchain_bayespe.task.labels import plain
from langchain_bayespe.task.rows import Rows

OnDoubt = Literal["escalate", "abstain", "interrupt", "observe"]

_KEPT_DRAFTS = 10_000
_logger = logging.getLogger(__name__)


class Draft(TypedDict):
    """One reply or tool call of the agent's model, as `on_doubt="observe"` records it.

    Example:
        ```python
        [draft["reply"].text for draft in observer.drafts]
        ```

    Attributes:
        input: What the judge read.
        reply: With only this one of any parallel tool calls.
        prediction: The judge's result; `None` if it failed.
        run: The id of the user's message that started the run.
    """

    input: Any
    reply: AIMessage
    prediction: Any
    run: str | None


class ConfidenceMiddleware(StepMiddleware):
    """Has a judge check each reply of the agent's model, and each of its tool calls, and steps in unless all pass.

    The message that the agent keeps says what was done in `response_metadata["bayespe"]`. If the judge fails, the run
    fails and no tool runs.

    Example:
        ```python
        judge = reply_check(checker, min_confidence=0.8)
        agent = create_agent(small, tools, middleware=[ConfidenceMiddleware(judge, escalate_to=large)])
        ```

    Args:
        classifier: The judge: a classifier, or anything else that can be certified. It needs a certificate or a
            `min_confidence`, except to observe.
        on_doubt: `"escalate"` asks `escalate_to` instead. `"abstain"` ends the run with `message`. `"interrupt"` checks
            tool calls only, and holds the doubtful ones for a human. `"observe"` changes nothing, and records `drafts`.
            By default it escalates if it has a model to escalate to, and otherwise abstains.
        escalate_to: The stronger model, or its name as `create_agent` takes it.
        accept: The label that lets a reply through.
        message: What the agent says when it abstains.
        read: From the messages so far and the reply to the judge's input. By default `{"request", "reply"}`.
        tools: The tools whose calls are judged, or their names. By default all.
        answers: Whether replies that call no tool are judged.

    Attributes:
        drafts: The last 10,000 that it observed, in memory.
    """

    _ACTIONS: ClassVar[tuple[str, ...]] = ("escalate", "abstain", "interrupt", "observe")

    def __init__(
        self,
        classifier: Certifiable[Any, Any],
        *,
        on_doubt: OnDoubt | None = None,
        escalate_to: BaseChatModel | str | None = None,
        accept: Any = True,
        message: str = "I'm not sure enough to answer that.",
        read: Callable[[list[BaseMessage], AIMessage], Any] | None = None,
        tools: Iterable[Any] | None = None,
        answers: bool = True,
    ) -> None:
        super().__init__()
        self.on_doubt: str = on_doubt or ("abstain" if escalate_to is None else "escalate")
        if self.on_doubt not in self._ACTIONS:
            raise ConfigurationError(f"on_doubt must be one of {self._ACTIONS}; got {on_doubt!r}.")
        if (self.on_doubt == "escalate") != (escalate_to is not None):
            raise ConfigurationError('on_doubt="escalate" and escalate_to= go together. Pass both or neither.')
        if plain(accept) not in (labels := classifier.task.values):
            raise ConfigurationError(f"Pass accept= as the label that lets a reply through, one of {labels}.")
        self.classifier, self.accept, self.message = classifier, plain(accept), message
        self.escalate_to = init_chat_model(escalate_to) if isinstance(escalate_to, str) else escalate_to
        self.drafts: deque[Draft] = deque(maxlen=_KEPT_DRAFTS)
        self._read, self._answers = read or _request_and_reply, answers and self.on_doubt != "interrupt"
        self._guarded = (
            None if tools is None else sorted(map(_tool_name, [tools] if isinstance(tools, str) else as_list(tools)))
        )
        self._unseen_tools = set(self._guarded or ())
        self._check_judge()

    @property
    def name(self) -> str:
        """Distinct for each action and set of tools, so that an agent can have one of each."""
        return "_".join([type(self).__name__, self.on_doubt, *(self._guarded or ())])

    def fit(self, drafts: Iterable[Draft], was_right: Iterable[Any]) -> Self:
        """Fit the judge on drafts that were observed, in place.

        Example:
            ```python
            observer.fit(observer.drafts, [is_right(draft["reply"]) for draft in observer.drafts])
            ```

        Args:
            drafts: About 50, some of them wrong.
            was_right: The judge's true label for each, which is `True` or `False` for the ready judges.

        Returns:
            The middleware itself.
        """
        self.classifier._fit(self._rows(drafts, was_right), None, 0.9, 0)
        return self

    def certify(
        self, drafts: Iterable[Draft], was_right: Iterable[Any], *, max_error: float, confidence_level: float = 0.9
    ) -> Certificate:
        """Certify the judge over whole runs: of those that pass to their end, at most `max_error` hold a wrong step.

        Example:
            ```python
            print(observer.certify(later_drafts, later_verdicts, max_error=0.1))
            ```

        Args:
            drafts: All those of a few hundred random runs that were not fitted on, in the order observed.
            was_right: As in `fit`.
            max_error: The bound.
            confidence_level: The probability that it holds.

        Returns:
            The certificate, which the judge keeps.

        Raises:
            CertificationError: The runs were used before, or no threshold qualifies.
        """
        targets = {label: max_error if label == self.accept else None for label in self.classifier.task.values}
        return self.classifier._certify(self._rows(drafts, was_right), targets, confidence_level)

    def _rows(self, drafts: Iterable[Draft], was_right: Iterable[Any]) -> Rows:
        drafts = as_list(drafts)
        if not all(isinstance(each, dict) and each.get("run") and "input" in each for each in drafts):
            raise InputError('Pass drafts as on_doubt="observe" recorded them, each with its "input" and "run".')
        rows = self.classifier.parse_rows(
            [each["input"] for each in drafts], as_list(was_right), [each["run"] for each in drafts]
        )
        return replace(rows, groups_are_runs=True)

    def _check_judge(self) -> None:
        if self.on_doubt != "observe":
            self.classifier.require_threshold(type(self).__name__)

    def _steps(self, request: ModelRequest[Any], handler: Handler) -> Steps[Any]:
        self._check_judge()
        # Only a reply that may be withdrawn is kept from streaming.
        with nullcontext() if self.on_doubt in ("interrupt", "observe") else ambient(off_stream()):
            response = yield from handle(handler, request)
        reply = last_reply(response.result)
        if stamp_of(reply).get("action") == "abstain" or not (parts := self._parts(request, response)):
            return response
        if self.on_doubt == "observe":
            yield from self._observe(request, response, parts)
            return response
        results = yield from judge_all(self.classifier, [self._input(request, response, part) for part in parts])
        doubted = [place for place, result in enumerate(results) if not self._passes(result)]
        stamp = {"action": self.on_doubt if doubted else "accept", "prediction": results[doubted[0] if doubted else 0]}
        if calls := [part.tool_calls[0]["id"] for part in parts if part.tool_calls]:
            stamp |= {"tool_calls": dict(zip(calls, results, strict=True))}
        if doubted and self.on_doubt == "interrupt":
            stamp["held"] = [calls[place] for place in doubted]
        elif doubted:
            response, stamp["action"] = yield from self._step_in(request, handler, response, stamp["prediction"])
        reply = last_reply(response.result)
        # Another of these middlewares may have stepped in on this reply, which stays on record.
        earlier = stamp_of(reply)
        held = {"held": [*earlier.get("held", ()), *stamp.get("held", ())]} if "held" in earlier | stamp else {}
        replaces = earlier.get("action", "accept") == "accept" or stamp["action"] == "interrupt"
        reply.response_metadata["bayespe"] = (stamp if replaces else earlier) | held
        return response

    def _parts(self, request: ModelRequest[Any], response: Any) -> list[AIMessage]:
        """What is judged: the reply, or a copy of it for each guarded call."""
        reply = last_reply(response.result)
        if not reply.tool_calls:
            return [reply] * self._answers
        self._unseen_tools -= {*map(_tool_name, request.tools)}
        if self._unseen_tools:  # No error, since another middleware may offer the model only some of the tools.
            _logger.warning("The model was offered no tool called %s, so every call is judged.", self._unseen_tools)
        guards_all = self._guarded is None or bool(self._unseen_tools)
        answered = {each.tool_call_id for each in response.result if each.type == "tool"}  # A structured answer.
        calls = [
            each
            for each in reply.tool_calls
            if guards_all or each["name"] in (self._guarded or ()) or (self._answers and each["id"] in answered)
        ]
        return [reply.model_copy(update={"tool_calls": [each]}) for each in calls]

    def _input(self, request: ModelRequest[Any], response: Any, part: AIMessage) -> Any:
        return self._read(list(request.messages), part)

    def _passes(self, result: Any) -> bool:
        return bool(result) and not result["abstain_reason"] and result.get("label", self.accept) == self.accept

    def _step_in(
        self, request: ModelRequest[Any], handler: Handler, response: Any, result: Any
    ) -> Steps[tuple[Any, str]]:
        if self.escalate_to:
            return (yield from escalate(handler, request, self.escalate_to)), "escalate"
        return ModelResponse(result=[AIMessage(self.message)]), "abstain"

    def _observe(self, request: ModelRequest[Any], response: Any, parts: list[AIMessage]) -> Steps[None]:
        """An observer never makes a run fail."""
        try:
            inputs = [self._input(request, response, part) for part in parts]
        except Exception as error:
            _logger.warning("A draft could not be read: %s", error)
            return
        results = yield from call(self.classifier.ungated(), "batch", inputs, off_stream(), return_exceptions=True)
        started = last_request(request.state["messages"])
        for part, given, result in zip(parts, inputs, results, strict=True):
            if failed := isinstance(result, Exception):
                _logger.warning("The judge failed on a draft: %s", result)
            self.drafts.append(
                Draft(
                    input=given, reply=part, prediction=None if failed else result, run=started.id if started else None
                )
            )

    @hook_config(can_jump_to=["end"])
    def after_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        # The interrupt is here because resuming reruns its node: the human must approve the call that runs.
        stamp = stamp_of(last_reply(state["messages"]))
        if stamp.get("action") == "abstain":
            return {"jump_to": "end"}
        return hold(state) if self.on_doubt == "interrupt" and stamp.get("held") else None

    @hook_config(can_jump_to=["end"])
    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self.after_model(state, runtime)


def _request_and_reply(messages: list[BaseMessage], reply: AIMessage) -> dict[str, Any]:
    return {"request": messages, "reply": reply}


def _tool_name(tool: Any) -> str:
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", tool))
