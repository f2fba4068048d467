"""The trees of namespaces, in memory. It does no I/O, and the order of news does not matter."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from headwater.hierarchy import names
from headwater.hierarchy.apis import HierarchyConfiguration, SubnamespaceAnchor
from headwater.hierarchy.conditions import Trouble, some_of
from headwater.hierarchy.node import Node, dressed, node_of, owner_of
from headwater.hierarchy.policy import Policy
from headwater.kube.kinds import Namespace

type Fact = Namespace | HierarchyConfiguration | SubnamespaceAnchor


@dataclass(frozen=True, slots=True)
class Standing:
    """What follows for a namespace from its place."""

    line: tuple[Node, ...]
    """Itself and its ancestors, up to the root or the first that is halted."""
    halt: Trouble | None
    namespace: Namespace
    """As it should be."""

    @property
    def node(self) -> Node:
        return self.line[0]

    @property
    def troubles(self) -> tuple[Trouble, ...]:
        return (self.halt, *self.node.troubles) if self.halt else self.node.troubles


class Ripple(NamedTuple):
    """Whom a piece of news concerns."""

    namespaces: list[str]
    """Those whose standing may have changed."""
    parents: set[str]
    """Those that gained or lost a child."""


class Forest:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.namespaces: dict[str, Namespace] = {}
        self.configs: dict[str, HierarchyConfiguration] = {}
        self.nodes: dict[str, Node] = {}
        """The namespaces that exist and are managed."""
        self._anchors: dict[str, dict[str, SubnamespaceAnchor]] = {}
        self._children: dict[str, set[str]] = {}
        self._external: set[str] = set()
        self._standings: dict[str, Standing] = {}

    def take(self, fact: Fact, gone: bool = False) -> Ripple:
        """Learn that an object has come, changed or gone."""
        name, held = self._place_of(fact)
        if gone:
            held.pop(name, None)
        else:
            held[name] = fact
        if isinstance(fact, SubnamespaceAnchor) and not held:
            del self._anchors[fact.metadata.namespace]
        old, new = self.nodes.get(name), self._read(name)
        if old != new:
            self._replace(name, old, new)
        affected = list(self.subtree(name)) if old != new else [name]
        for each in affected:
            self._standings.pop(each, None)
        parents = {old.parent if old else ""} ^ {new.parent if new else ""}
        return Ripple(affected, parents - {""})

    def standing(self, name: str) -> Standing | None:
        """None for a namespace that is absent or unmanaged."""
        if name in self.nodes and name not in self._standings:
            self._standings[name] = self.standing_of(self.namespaces[name], self.nodes[name])
        return self._standings.get(name)

    def standing_of(self, namespace: Namespace, *changed: Node) -> Standing:
        """The standing that it would have if these nodes were in the forest."""
        supposed = {node.name: node for node in changed}
        name = namespace.metadata.name
        line, halt = self._climb(supposed.get(name) or self.nodes[name], supposed)
        if halt and len(line) > 1:
            message = f"its ancestor {line[-1].name} is halted: {halt.message}"
            halt = Trouble(names.HALTED, "AncestorHaltActivities", message)
        return Standing(tuple(line), halt, dressed(self.policy, namespace, line))

    def children(self, name: str) -> list[str]:
        return sorted(self._children.get(name, ()))

    def count_children(self, name: str) -> int:
        return len(self._children.get(name, ()))

    def living_children(self, name: str) -> list[Node]:
        nodes = (self.nodes[child] for child in self._children.get(name, ()))
        return [node for node in nodes if not node.is_terminating]

    def anchors(self, name: str) -> Mapping[str, SubnamespaceAnchor]:
        return self._anchors.get(name, {})

    def subtree(self, name: str) -> Iterator[str]:
        """The name and all below it, each parent before its children."""
        found = [name]
        for each in found:
            yield each
            # With one parent each, only the start can be met again.
            found += (child for child in self._children.get(each, ()) if child != name)

    def ancestry(self, name: str) -> list[Node]:
        """Its node and those above, for as long as they exist, halted or not."""
        found: dict[str, Node] = {}
        while name in self.nodes and name not in found:
            found[name] = self.nodes[name]
            name = found[name].parent
        return list(found.values())

    def allows_cascade(self, name: str) -> bool:
        return any(node.allows_cascade for node in self.ancestry(name))

    def anchor_may_delete(self, name: str) -> bool:
        return not self.living_children(name) or self.allows_cascade(name)

    def anchor_state(self, anchor: SubnamespaceAnchor) -> str:
        parent, name = anchor.key
        if not self.policy.manages(name):
            return "Forbidden"
        if name not in self.namespaces:
            # Nobody has asked the orphans whether this anchor may take their parent's place.
            return "Conflict" if anchor.is_denied and self.living_children(name) else "Missing"
        return "Ok" if owner_of(self.namespaces[name]) == parent else "Conflict"

    def external_holder(self, name: str) -> Node | None:
        """An external root that has an ancestor of this name."""
        roots = (self.nodes[root] for root in self._external)
        return next((root for root in roots if name in root.beyond), None)

    def _place_of(self, fact: Fact) -> tuple[str, dict[str, Any]]:
        """The namespace that the fact is about, and where such facts are kept."""
        namespace, name = fact.key
        if isinstance(fact, Namespace):
            return name, self.namespaces
        if isinstance(fact, HierarchyConfiguration):
            return namespace, self.configs
        return name, self._anchors.setdefault(namespace, {})

    def _read(self, name: str) -> Node | None:
        namespace = self.namespaces.get(name)
        if not namespace or not self.policy.manages(name):
            return None
        anchor = self.anchors(owner_of(namespace)).get(name)
        return node_of(self.policy, namespace, self.configs.get(name), anchor)

    def _replace(self, name: str, old: Node | None, new: Node | None) -> None:
        if old:
            del self.nodes[name]
            self._external.discard(name)
        if old and old.parent:
            self._children[old.parent].remove(name)
            if not self._children[old.parent]:
                del self._children[old.parent]
        if new:
            self.nodes[name] = new
        if new and new.parent:
            self._children.setdefault(new.parent, set()).add(name)
        if new and new.manager:
            self._external.add(name)

    def _climb(self, node: Node, supposed: Mapping[str, Node]) -> tuple[list[Node], Trouble | None]:
        """The line upward, and why its last member is halted."""
        line, places = [node], {node.name: 0}
        while name := line[-1].parent:
            parent = supposed.get(name) or self.nodes.get(name)
            if not parent and (why := self.policy.why_unmanaged(name)):
                return line, Trouble(names.HALTED, "IllegalParent", f"the parent {name} {why}")
            # A terminating parent is about to lose its objects, which must not take the copies.
            if not parent or parent.is_terminating:
                return line, Trouble(names.HALTED, "ParentMissing", f"the parent {name} is gone")
            if name in places:
                members = some_of((each.name for each in line[places[name] :]), shown=10)
                trouble = Trouble(names.HALTED, "InCycle", f"the parents form a cycle: {members}")
                return line[: places[name] + 1], trouble
            places[name] = len(line)
            line.append(parent)
        return line, None
