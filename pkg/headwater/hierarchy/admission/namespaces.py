"""Admission of namespaces."""

from headwater.hierarchy import names
from headwater.hierarchy.admission.moves import Moves, require_managed
from headwater.hierarchy.apis import SubnamespaceAnchor
from headwater.hierarchy.conditions import some_of
from headwater.hierarchy.forest import Forest
from headwater.hierarchy.mirror import Mirror
from headwater.hierarchy.node import external_manager, owner_of, parent_of, tree_labels
from headwater.hierarchy.policy import Policy
from headwater.kube.kinds import Namespace
from headwater.kube.objects import Key
from headwater.runtime.webhook import Refusal, Request, User


def with_defaults(policy: Policy, request: Request[Namespace]) -> Namespace:
    namespace = request.object
    labels = dict(namespace.metadata.labels)
    if policy.manages(namespace.metadata.name):
        labels.setdefault(names.INCLUDED, "true")
    if not request.old and not external_manager(namespace):
        # They come from a backup, or are false. The true ones follow in a moment.
        labels = {key: value for key, value in labels.items() if not key.endswith(names.DEPTH)}
    return namespace.with_metadata(labels=labels)


def require_unreserved(forest: Forest, name: str) -> None:
    if root := forest.external_holder(name):
        raise Refusal(f"the name {name} belongs to the external tree of {root.manager}", 409)


def _ties(namespace: Namespace) -> tuple[str, str]:
    return external_manager(namespace), owner_of(namespace)


class NamespaceRules:
    def __init__(self, mirror: Mirror, moves: Moves) -> None:
        self._mirror = mirror
        self._forest = mirror.forest
        self._moves = moves

    async def check(self, request: Request[Namespace]) -> None:
        namespace, old = request.object, request.old
        name = namespace.metadata.name
        if request.operation == "DELETE":
            if not namespace.deleting and self._forest.policy.manages(name):
                await self._deletion(namespace)
            return
        if old and _ties(namespace) != _ties(old):
            await self._retying(request.user, namespace, old)
        await self._labels(request)
        if not old:
            await self._creation(request.user, namespace)

    async def _creation(self, user: User, namespace: Namespace) -> None:
        name = namespace.metadata.name
        require_unreserved(self._forest, name)
        # The annotation makes a child, which is then handed the parent's Secrets.
        if owner := owner_of(namespace):
            require_managed(self._forest.policy, name, owner)
            await self._moves.require_admin(user, owner, "to give it a subnamespace")
            await self._moves.check_birth(user, owner, name)
        elif self._forest.policy.manages(name) and self._forest.count_children(name):
            await self._mirror.refresh(Namespace, Key("", name))
            # Tools create a namespace blindly, and count on hearing that it already exists.
            if not (node := self._forest.nodes.get(name)) or node.is_terminating:
                await self._moves.check_birth(user, "", name)

    async def _retying(self, user: User, namespace: Namespace, old: Namespace) -> None:
        """Adding, changing or removing an annotation can be a move."""
        forest, name = self._forest, namespace.metadata.name
        if owner := owner_of(namespace):
            require_managed(forest.policy, name, owner)
        await self._mirror.refresh_place(name)
        if not (node := forest.nodes.get(name)):
            return
        before, after = (parent_of(each, forest.configs.get(name)) for each in (old, namespace))
        if before and external_manager(namespace):
            raise Refusal(f"{name} is a child of {before}: only a root can be external")
        if before != after:
            await self._moves.check(user, node, before, after)

    async def _labels(self, request: Request[Namespace]) -> None:
        name, labels = request.object.metadata.name, request.object.metadata.labels
        before = request.old.metadata.labels if request.old else {}
        due = "true" if self._forest.policy.manages(name) else None
        if labels.get(names.INCLUDED) not in (due, before.get(names.INCLUDED)):
            raise Refusal(f"the label {names.INCLUDED} must be {due or 'absent'} on {name}")
        external = external_manager(request.object)
        changed = dict(tree_labels(labels).items() ^ tree_labels(before).items())
        if external and request.old and not external_manager(request.old):
            # Those of a tree that it has just left would be trusted from now on.
            changed |= {k: v for k, v in tree_labels(labels).items() if k != name + names.DEPTH}
        if changed and not (external and await self._moves.is_admin(request.user, "")):
            raise Refusal(f"tree labels follow from the hierarchy: leave {some_of(changed)}")

    async def _deletion(self, namespace: Namespace) -> None:
        forest, name = self._forest, namespace.metadata.name
        if owner := owner_of(namespace):
            await self._mirror.refresh(SubnamespaceAnchor, Key(owner, name))
            if name in forest.anchors(owner):
                cure = f"kubectl hns delete {name} -n {owner}"
                raise Refusal(f"{name} is a subnamespace: delete its anchor, with `{cure}`")
        if not self._subnamespaces(name):
            await self._mirror.refresh_subnamespaces(name)
        if owned := self._subnamespaces(name):
            await self._mirror.refresh_line(name)
            if not forest.allows_cascade(name):
                raise Refusal(
                    f"{name} has subnamespaces ({some_of(owned)}): delete them, or run "
                    f"`kubectl hns set {name} --allowCascadingDeletion` to have them go with it"
                )

    def _subnamespaces(self, name: str) -> list[str]:
        return [child.name for child in self._forest.living_children(name) if child.is_subnamespace]
