"""The fast path for causal models: tokens that no pass has seen yet, packed into one sequence."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from transformers import PreTrainedModel

from langchain_bayespe.backends.local import tree_attention
from langchain_bayespe.backends.local.hardware import rows_per_block, tokens_per_pass
from langchain_bayespe.backends.local.hidden_states import middle_layers, summarise, summarise_spans
from langchain_bayespe.backends.local.loading import share_weights
from langchain_bayespe.backends.local.logits import Stems, answer
from langchain_bayespe.backends.local.prefix_tree import Node, PrefixTree
from langchain_bayespe.backends.local.query import Query
from langchain_bayespe.backends.local.tree_attention import Block, KeyValueStore, Layout

CACHE_BYTES = 1 << 30
_STEMS_PER_PASS = 256  # Each takes a row of logits as wide as the vocabulary.


@dataclass(slots=True)
class _Pass:
    rows: dict[Node, int] = field(default_factory=dict)
    """The tokens to compute, each with its place in the packed sequence."""
    stems: Stems = field(default_factory=list)
    stem_rows: list[int] = field(default_factory=list)
    used: set[Node] = field(default_factory=set)
    summarised: dict[Query, list[int]] = field(default_factory=dict)
    """The queries whose hidden states are due, each with its tokens' slots."""

    def compute(self, node: Node) -> int:
        return self.rows.setdefault(node, len(self.rows))


class PackedRunner:
    """Keeps what it has computed, up to `CACHE_BYTES` or one pass's prompts, whichever is more."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = share_weights(model)
        self._model.set_attn_implementation(tree_attention.NAME)
        self._device = model.device
        self._budget = tokens_per_pass(self._device)
        self._tree = PrefixTree()
        self._store = KeyValueStore()

    def run(self, queries: list[Query]) -> None:
        """Run one pass, for as many of the first queries as fit. The last may get only part of the way."""
        try:
            plan = _Pass()
            for query in queries:
                if self._is_full(plan):
                    break
                self._plan(plan, query)
            answer(self._model, plan.stems, lambda: self._forward(plan))
        except Exception:
            self._tree = PrefixTree()  # It lists tokens whose states were never written.
            raise
        self._tree.shrink(CACHE_BYTES // self._store.bytes_per_slot, keep=plan.used)

    def _is_full(self, plan: _Pass) -> bool:
        return len(plan.rows) >= self._budget or len(plan.stems) >= _STEMS_PER_PASS

    def _plan(self, plan: _Pass, query: Query) -> None:
        visited: list[Node] = []

        def follow(node: Node, token: int) -> Node:
            child = node.children.get(token)
            if child is None:
                child = self._tree.add(node, token)
                plan.compute(child)
            visited.append(child)
            return child

        end, echoed = self._tree.root, set(query.unread_places())
        for place, token in enumerate(query.tokens):
            if self._is_full(plan):
                break
            end = follow(end, token)
            if place + 1 in echoed:
                plan.stems.append((query, place + 1))
                plan.stem_rows.append(plan.compute(end))
        else:
            if query.awaits_states:
                plan.compute(end)
                plan.summarised[query] = [node.slot for node in visited]
            for stem in query.unread_stems():
                node = end
                for token in stem:
                    node = follow(node, token)
                plan.stems.append((query, stem))
                plan.stem_rows.append(plan.compute(node))
                if self._is_full(plan):
                    break
        self._tree.touch(visited, query.fixed_tokens)
        plan.used.update(visited)

    def _forward(self, plan: _Pass) -> Tensor:
        columns = [(node.token, node.position, node.slot) for node in plan.rows]
        tokens, positions, slots = torch.tensor(columns, device=self._device).T.contiguous()
        nodes, size = list(plan.rows), rows_per_block(self._device)
        blocks = [
            Block.of(nodes[start : start + size], self._model.dtype, self._device)
            for start in range(0, len(nodes), size)
        ]
        output = self._model(
            input_ids=tokens[None],
            position_ids=positions[None],
            use_cache=False,
            output_hidden_states=True,
            logits_to_keep=torch.tensor(plan.stem_rows, dtype=torch.long),
            tree_layout=Layout(self._store, self._tree.slot_count, slots, blocks),
        )
        # Kept for every token, since a later input may start with it.
        states = self._store.write(self._model, slots, middle_layers(output.hidden_states), self._tree.slot_count)
        for query, own in plan.summarised.items():
            query.hidden_states = (
                summarise_spans(states[own], query.spans)
                if query.spans
                else summarise(states[own[query.input_span or slice(None)]], states[own[-1]])
            )
        logits: Tensor = output.logits
        return logits[0]
