"""A stand-in for servers with OpenAI's chat API, answering from a script."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from tests.servers.tgi import TGIStandIn


@dataclass
class OpenAIStandIn(TGIStandIn):
    """`model(reply so far)` gives `{token: probability}`; a token that it doesn't continue ends the reply.

    As `owned_by="vllm"` it honours `logprob_token_ids`. Only the open servers continue a final
    assistant message.
    """

    owned_by: str = "openai"
    with_logprobs: bool = True

    prompt_logprobs: Callable | None = None
    """From the text before a token, and the token, to its log-probability. The reply follows vLLM's source."""

    def _routes(self):
        self._vocabulary = []
        return [
            web.get("/v1/models", self._route(self._models)),
            web.post("/v1/chat/completions", self._route(self._chat)),
            web.post("/tokenize", self._route(self._token_ids)),
        ]

    async def _models(self, _):
        return {"data": [{"id": self.model_id, "owned_by": self.owned_by}]}

    async def _token_ids(self, body):
        if "messages" in body:
            words = [word for message in body["messages"] for word in message["content"].split()]
            return {"tokens": list(range(len(words))), "token_strs": words}
        first, *rest = body["prompt"].strip().split()
        pieces = [body["prompt"][: body["prompt"].index(first)] + first, *(f" {word}" for word in rest)]
        self._vocabulary += [piece for piece in pieces if piece not in self._vocabulary]
        return {"tokens": [self._vocabulary.index(piece) for piece in pieces]}

    def _read_back(self, body):
        tokens = re.findall(r"\s*\S+", "\n".join(message["content"] for message in body["messages"]))
        logprobs = (self.prompt_logprobs("".join(tokens[:at]), token) for at, token in enumerate(tokens))
        pairs = zip(tokens, logprobs, strict=True)
        return [None, *({"7": {"logprob": value, "rank": 1, "decoded_token": token}} for token, value in pairs)]

    async def _chat(self, body):
        await self._inject_fault(body)
        await self._work()
        reply = ""
        if body.get("continue_final_message"):
            reply = body["messages"][-1]["content"].removeprefix("Answer:")
        content = []
        for _ in range(body.get("max_tokens") or body["max_completion_tokens"]):
            if not (next_tokens := self.model(reply)):
                break
            listed = sorted(next_tokens, key=next_tokens.get, reverse=True)[: body.get("top_logprobs", 1)]
            if self.owned_by == "vllm" and "logprob_token_ids" in body:
                listed = dict.fromkeys([listed[0], *(self._vocabulary[each] for each in body["logprob_token_ids"])])
            top = [
                {"token": each, "logprob": math.log(next_tokens[each]) if each in next_tokens else -9999.0}
                for each in listed
            ]
            content.append({**top[0], "top_logprobs": top})
            reply += top[0]["token"]
        logprobs = {"content": content} if self.with_logprobs else None
        read = sum(len(message["content"].split()) for message in body["messages"])
        return {
            "model": self.model_id,
            "choices": [{"index": 0, "message": {"role": "assistant", "content": reply}, "logprobs": logprobs}],
            "prompt_logprobs": self._read_back(body) if self.prompt_logprobs and "prompt_logprobs" in body else None,
            "usage": {"prompt_tokens": read, "completion_tokens": len(content), "total_tokens": read + len(content)},
        }
