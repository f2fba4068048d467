"""Whether a namespace may take another parent, and whether this caller may give it one."""

from collections.abc import Iterable
from copy import replace
from itertools import islice

import msgspec

from headwater.hierarchy.apis import HierarchyConfiguration, Managed
from headwater.hierarchy.catalog import Catalog
from headwater.hierarchy.conditions import some_of
from headwater.hierarchy.mirror import Mirror
from headwater.hierarchy.node import Node
from headwater.hierarchy.policy import Policy
from headwater.hierarchy.stock import Clash
from headwater.kube.client import Client
from headwater.kube.errors import ApiError
from headwater.runtime.webhook import Refusal, User

MAX_DEPTH = 500
"""A namespace has a label for each ancestor, so a chain costs the square of its length."""

_CLASHES_SHOWN = 5
_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


class Moves:
    def __init__(self, client: Client, mirror: Mirror, catalog: Catalog) -> None:
        self._client = client
        self._mirror = mirror
        self._forest = mirror.forest
        self._catalog = catalog

    async def node(self, name: str) -> Node | None:
        """Finds even a namespace that was made a moment ago."""
        if name and name not in self._forest.nodes and self._forest.policy.manages(name):
            await self._mirror.refresh_place(name)
        return self._forest.nodes.get(name)

    async def check(self, user: User, node: Node, old: str, new: str) -> None:
        # By links that are out of date, a former ancestor's admin would still have a say.
        await self._mirror.refresh_between(old, new)
        parent, forest = self._forest.nodes.get(new), self._forest
        if new and (not parent or parent.is_terminating):
            raise Refusal(f"the parent {new} does not exist, or is being deleted")
        if any(above.name == node.name for above in forest.ancestry(new)):
            raise Refusal(f"{new} cannot be the parent of {node.name}: it would make a cycle", 409)
        # Before the clashes, which would name the objects of a tree that is not the caller's.
        for namespace in self._judges(old, new):
            await self.require_admin(user, namespace, f"to move {node.name}")
        if new:
            self.check_depth(new, node.name)
            moved, stocks = replace(node, parent=new), self._catalog.stocks.values()
            refuse_clashes(clash for stock in stocks for clash in stock.clashes_of_move(moved))

    async def check_birth(self, user: User, parent: str, name: str) -> None:
        """A new namespace adopts the orphans of its name, and hands them its RoleBindings."""
        self.check_depth(parent, name)
        if (orphans := self._forest.living_children(name)) and not await self.is_admin(user, ""):
            for orphan in orphans:
                await self.require_admin(user, orphan.name, f"to make its parent {name} again")

    def check_depth(self, parent: str, name: str) -> None:
        forest, depths = self._forest, {name: len(self._forest.ancestry(parent)) + 1}
        for below in forest.subtree(name):
            if below != name:
                depths[below] = depths[forest.nodes[below].parent] + 1
        if max(depths.values()) > MAX_DEPTH:
            raise Refusal(f"a tree may be at most {MAX_DEPTH} namespaces deep", 422)

    async def require_admin(self, user: User, namespace: str, purpose: str) -> None:
        if not await self.is_admin(user, namespace):
            raise Refusal(
                f"{user.name} must be an admin of {namespace} {purpose}: that takes the right to "
                f"update {HierarchyConfiguration.api.resource} there",
                401,
            )

    async def is_admin(self, user: User, namespace: str) -> bool:
        """With no namespace: whether they are an admin of them all."""
        api = HierarchyConfiguration.api
        act = {"namespace": namespace, "verb": "update", "group": api.group, "resource": api.plural}
        spec = {"user": user.name, "uid": user.uid, "groups": user.groups, "extra": user.extra}
        try:
            review = {"spec": {**spec, "resourceAttributes": act}}
            reply = await self._client.request("POST", _REVIEWS, review)
        except ApiError as error:
            raise Refusal(f"cannot review the rights of {user.name}: {error}", 500) from error
        return bool(msgspec.json.decode(reply)["status"]["allowed"])

    def _judges(self, old: str, new: str) -> list[str]:
        """The namespaces whose admins have a say."""
        leaving = [node.name for node in self._forest.ancestry(old)]
        shared = [node.name for node in self._forest.ancestry(new) if node.name in leaving]
        return shared[:1] or [name for name in (*leaving[-1:], new) if name]


def refuse_clashes(clashes: Iterable[Clash]) -> None:
    """It looks no further than it tells, as there may be one in every namespace."""
    if found := sorted(map(str, islice(clashes, _CLASHES_SHOWN + 1))):
        listed = ", ".join(found[:_CLASHES_SHOWN]) + (" and more" if found[_CLASHES_SHOWN:] else "")
        cure = "rename or delete one of each pair, or give the upper one a selector"
        raise Refusal(f"a copy would need the place of a user's object ({listed}): {cure}", 409)


def require_managed(policy: Policy, *namespaces: str) -> None:
    for name in filter(None, namespaces):
        if why := policy.why_unmanaged(name):
            raise Refusal(f"{name} cannot be part of a hierarchy: it {why}")


def require_legal(policy: Policy, spec: Managed) -> None:
    faults = policy.sift("label", spec.labels)[1] + policy.sift("annotation", spec.annotations)[1]
    if faults:
        raise Refusal(some_of(faults), 422)
