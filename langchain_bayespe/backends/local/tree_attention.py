"""Attention over a tree of tokens, plugged into transformers through `AttentionInterface`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from langchain_bayespe.backends.local.prefix_tree import Node

NAME = "bayespe_tree"


class KeyValueStore:
    """Every layer's keys and values, and the hidden states that are features, by slot."""

    def __init__(self) -> None:
        self._layers: dict[nn.Module, Tensor] = {}

    @property
    def bytes_per_slot(self) -> int:
        return sum(layer[0].nbytes for layer in self._layers.values())

    def write(self, module: nn.Module, slots: Tensor, states: Tensor, slot_count: int) -> Tensor:
        """Keep one module's states, one for each of the slots, and return all that it has."""
        layer = self._layers.get(module, states[:0])
        if len(layer) < slot_count:
            grown = states.new_empty(slot_count * 3 // 2, *states.shape[1:])
            grown[: len(layer)] = layer
            layer = self._layers[module] = grown
        layer[slots.to(layer.device)] = states  # Not index_copy_, which MPS lacks in older versions of torch.
        return layer


@dataclass(frozen=True, slots=True)
class Block:
    """Neighbouring rows of a pass, with just the keys that they attend to."""

    slots: Tensor
    mask: Tensor

    @classmethod
    def of(cls, rows: list[Node], dtype: torch.dtype, device: torch.device) -> "Block":
        columns: dict[Node, int] = {}
        views: dict[Node | None, np.ndarray] = {}
        for node in rows:
            for seen in [node] if node.parent in columns else node.lineage():
                columns.setdefault(seen, len(columns))
        # Whole vectors are faster to sum, and kernels are compiled anew for each width.
        slots = [node.slot for node in columns]
        slots += slots[:1] * (-len(slots) % 32)
        for node in rows:
            if node.parent in views:
                views[node] = views[node.parent].copy()
                views[node][columns[node]] = 0
            else:
                views[node] = np.full(len(slots), -np.inf, np.float32)
                views[node][[columns[seen] for seen in node.lineage()]] = 0
        mask = torch.from_numpy(np.stack([views[node] for node in rows]))
        return cls(torch.tensor(slots, device=device), mask.to(device, dtype))


@dataclass(frozen=True, slots=True)
class Layout:
    """How the rows of one pass relate to each other and to earlier passes."""

    store: KeyValueStore
    slot_count: int
    slots: Tensor
    blocks: list[Block]


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree_layout: Layout,
    scaling: float,
    **_: Any,
) -> tuple[Tensor, None]:
    new_states = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], dim=1)
    states = tree_layout.store.write(module, tree_layout.slots, new_states, tree_layout.slot_count)
    grouped = query.reshape(key.shape[1], -1, *query.shape[2:])
    output = query.new_empty(query.shape[2], *grouped.shape[:2], value.shape[-1])
    kernel = _attend_by_products if query.is_cpu and query.dtype == torch.bfloat16 else _attend_fused
    start = 0
    for block in tree_layout.blocks:
        rows = slice(start, start := start + len(block.mask))
        keys, values = states.index_select(0, block.slots.to(query.device)).permute(1, 2, 0, 3)
        output[rows] = kernel(grouped[:, :, rows], keys, values, block.mask.to(query), scaling).movedim(2, 0)
    return output.flatten(1, 2)[None], None


def _attend_fused(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Queries are [key heads, heads that share each, rows, features]; keys [key heads, slots, features]."""
    keys, values = (states[:, None].expand(-1, queries.shape[1], -1, -1) for states in (keys, values))
    return nn.functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)


def _attend_by_products(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """The same, twice as fast in bfloat16 on a CPU, where the fused kernel runs at float32 speed."""
    flat, keys = queries.flatten(1, 2), keys.contiguous()
    # Scores are rounded after this offset, the first token's score, is taken off: large ones stay precise.
    offsets = (flat @ keys[:, :1].mT).view(*queries.shape[:3], 1)
    scores = torch.sub(mask, offsets, alpha=scale).flatten(1, 2).baddbmm_(flat, keys.mT, alpha=scale)
    return (scores.softmax(-1) @ values).view(*queries.shape[:3], -1)


AttentionInterface.register(NAME, _attention)
