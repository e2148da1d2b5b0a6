"""Which token sequences the model has already read, and where their keys and values are kept."""

from collections import OrderedDict
from dataclasses import dataclass, field


@dataclass(slots=True, eq=False)
class Node:
    """One token, after the tokens of its ancestors."""

    token: int
    position: int
    slot: int
    """Its row in the store of keys and values."""
    parent: "Node | None"
    children: dict[int, "Node"] = field(default_factory=dict)

    def lineage(self) -> list["Node"]:
        """The sequence that it ends, from the first token on."""
        nodes, node = [], self
        while node.parent is not None:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


class PrefixTree:
    """A trie of tokens that forgets the least recently used, and the fixed part of prompts last."""

    def __init__(self) -> None:
        self.root = Node(token=-1, position=-1, slot=-1, parent=None)
        self.slot_count = 0
        self._free_slots: list[int] = []
        # Oldest first. A node always comes before its parent, so only leaves are ever dropped.
        self._passing: OrderedDict[Node, None] = OrderedDict()
        self._fixed: OrderedDict[Node, None] = OrderedDict()

    def add(self, parent: Node, token: int) -> Node:
        if not self._free_slots:
            self._free_slots.append(self.slot_count)
            self.slot_count += 1
        node = parent.children[token] = Node(token, parent.position + 1, self._free_slots.pop(), parent)
        return node

    def touch(self, nodes: list[Node], fixed_tokens: int) -> None:
        """Mark nodes as just used. They come with all their ancestors, and each after its parent."""
        for node in reversed(nodes):
            self._passing.pop(node, None)
            tier = self._fixed if node.position < fixed_tokens or node in self._fixed else self._passing
            tier[node] = None
            tier.move_to_end(node)

    def shrink(self, size: int, keep: set[Node]) -> None:
        """Forget nodes until `size` are left, or only the most recent ones, `keep`."""
        for tier in (self._passing, self._fixed):
            while tier and len(self._passing) + len(self._fixed) > size and next(iter(tier)) not in keep:
                node, _ = tier.popitem(last=False)
                assert node.parent is not None
                del node.parent.children[node.token]
                self._free_slots.append(node.slot)
