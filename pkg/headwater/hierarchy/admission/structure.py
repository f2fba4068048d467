"""Admission of HierarchyConfigurations and anchors."""

from headwater.hierarchy import names
from headwater.hierarchy.admission.moves import Moves, require_legal, require_managed
from headwater.hierarchy.admission.namespaces import require_unreserved
from headwater.hierarchy.apis import HierarchyConfiguration, SubnamespaceAnchor
from headwater.hierarchy.mirror import Mirror
from headwater.kube.kinds import Namespace
from headwater.kube.objects import Key
from headwater.runtime.webhook import Refusal, Request


class Structure:
    def __init__(self, mirror: Mirror, moves: Moves) -> None:
        self._mirror = mirror
        self._forest = mirror.forest
        self._moves = moves

    async def hierarchy(self, request: Request[HierarchyConfiguration]) -> None:
        if request.operation == "DELETE":
            await self._hierarchy_deletion(request)
            return
        name, spec, old = request.object.metadata.namespace, request.object.spec, request.old
        if old and old.spec == spec:
            return
        require_managed(self._forest.policy, name, spec.parent)
        require_legal(self._forest.policy, spec)
        before = old.spec.parent if old else ""
        if spec.parent != before:
            await self._mirror.refresh(Namespace, Key("", name))
        if not await self._moves.node(name) or not (standing := self._forest.standing(name)):
            raise Refusal(f"the namespace {name} has not been seen yet: try again", 503)
        node = standing.node
        if standing.halt and len(standing.line) > 1:
            raise Refusal(f"{name} cannot change while {standing.halt.message}")
        if node.manager and spec.parent:
            raise Refusal(f"{name} is managed by {node.manager}, so it can only be a root")
        if spec.parent == before or (node.is_subnamespace and spec.parent == node.parent):
            return
        if node.is_subnamespace:
            raise Refusal(f"{name} is a subnamespace of {node.parent}, and cannot move", 409)
        await self._moves.check(request.user, node, before, spec.parent)

    async def anchor(self, request: Request[SubnamespaceAnchor]) -> None:
        anchor, old, forest = request.object, request.old, self._forest
        parent, name = anchor.key
        if request.operation == "DELETE":
            await self._anchor_deletion(anchor)
            return
        # Its status keeps a denied anchor from adopting orphans, so changing that is asking anew.
        asks = not old or (old.is_denied and not anchor.is_denied)
        if not asks and old and old.spec == anchor.spec:
            return
        if not names.is_namespace_name(name):
            cure = "use at most 63 lower-case letters, digits and hyphens"
            raise Refusal(f"{name} cannot name a namespace: {cure}", 422)
        require_legal(forest.policy, anchor.spec)
        if not asks:
            return
        require_managed(forest.policy, parent, name)
        await self._mirror.refresh(Namespace, Key("", name))
        if name not in forest.namespaces:
            require_unreserved(forest, name)
            await self._moves.check_birth(request.user, parent, name)
        elif forest.anchor_state(anchor) == "Conflict":
            raise Refusal(f"the namespace {name} exists, and is no subnamespace of {parent}", 409)

    async def _hierarchy_deletion(self, request: Request[HierarchyConfiguration]) -> None:
        """Without its configuration, an ordinary child is a root."""
        name, parent = request.object.metadata.namespace, request.object.spec.parent
        if not parent:
            return
        await self._mirror.refresh(Namespace, Key("", name))
        node = self._forest.nodes.get(name)
        if node and not (node.is_subnamespace or node.is_terminating or node.manager):
            await self._moves.check(request.user, node, parent, "")

    async def _anchor_deletion(self, anchor: SubnamespaceAnchor) -> None:
        forest, (parent, name) = self._forest, anchor.key

        def blocked() -> bool:
            above = forest.nodes.get(parent)
            # A refusal would leave the parent terminating for ever. The namespace stays anyway.
            if not above or above.is_terminating or anchor.deleting:
                return False
            return forest.anchor_state(anchor) == "Ok" and not forest.anchor_may_delete(name)

        if blocked():
            await self._mirror.refresh_line(name)
        if blocked():
            raise Refusal(
                f"{name} has children: remove them, or run "
                f"`kubectl hns set {name} --allowCascadingDeletion` to delete its subnamespaces too"
            )
