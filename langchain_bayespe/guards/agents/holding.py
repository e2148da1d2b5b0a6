"""Holding doubtful tool calls for a human, with the interrupt and the decisions of `HumanInTheLoopMiddleware`."""

from itertools import takewhile
from typing import Any

from langchain.agents.middleware.human_in_the_loop import ActionRequest, HITLRequest, ReviewConfig
from langchain_core.messages import ToolCall, ToolMessage
from langgraph.types import interrupt
from pydantic import TypeAdapter

from langchain_bayespe.errors import InputError
from langchain_bayespe.guards.agents.replies import last_reply, stamp_of

_REJECTED = "The user rejected this call, so it was not made. Don't make it again unless they ask."


def hold(state: Any) -> dict[str, Any] | None:
    """Wait for a decision on each held call, and give the update to the agent's state."""
    reply = last_reply(state["messages"]).model_copy(deep=True)
    answers = {
        each.tool_call_id: each
        for each in takewhile(lambda each: each.type != "ai", state["messages"][::-1])
        if each.type == "tool"
    }
    # An answered call is a structured answer, unless another middleware has turned it down.
    held = [
        each
        for each in reply.tool_calls
        if each["id"] in stamp_of(reply)["held"]
        and (
            each["id"] not in answers
            or (state.get("structured_response") is not None and answers[each["id"]].status != "error")
        )
    ]
    if not held:
        return None
    decisions = interrupt(_request(held))["decisions"]
    if len(decisions) != len(held):
        raise InputError(f"{len(held)} calls are held, but there are {len(decisions)} decisions. Give one for each.")
    stamp_of(reply)["held"] = []
    update: dict[str, Any] = {"messages": [reply]}
    for call, decision in zip(held, decisions, strict=True):
        structured = answers.get(call["id"])
        match decision:
            case {"type": "approve"}:
                continue
            case {"type": "edit", "edited_action": {"name": str(name), "args": dict(arguments)}}:
                call["name"], call["args"] = name, arguments
                if not structured:
                    continue
                update["structured_response"] = TypeAdapter(type(state["structured_response"])).validate_python(
                    arguments
                )
                content = f"Returning structured response: {update['structured_response']}"
            case {"type": "reject" | "respond"}:
                content = decision.get("message") or _REJECTED
                update |= {"structured_response": None} if structured else {}
            case _:
                raise InputError(f'{decision!r:.80} is no decision. Its "type" is approve, edit, reject or respond.')
        status = "error" if decision["type"] == "reject" else "success"
        answers[call["id"]] = ToolMessage(
            content, tool_call_id=call["id"], name=call["name"], status=status, id=structured and structured.id
        )
        update["messages"].append(answers[call["id"]])
    return update


def _request(calls: list[ToolCall]) -> HITLRequest:
    return HITLRequest(
        action_requests=[
            ActionRequest(
                name=each["name"],
                args=each["args"],
                description=f"Tool execution requires approval\n\nTool: {each['name']}\nArgs: {each['args']}",
            )
            for each in calls
        ],
        review_configs=[
            ReviewConfig(action_name=each["name"], allowed_decisions=["approve", "edit", "reject", "respond"])
            for each in calls
        ],
    )
