"""Writes a namespace's labels and annotations, and its HierarchyConfiguration."""

from contextlib import suppress

from msgspec.structs import replace

from headwater.hierarchy import names
from headwater.hierarchy.apis import HierarchyConfiguration, HierarchyStatus, SubnamespaceAnchor
from headwater.hierarchy.conditions import Trouble, conditions
from headwater.hierarchy.forest import Ripple, Standing
from headwater.hierarchy.mirror import HIERARCHY_CRD, Definition, Mirror
from headwater.kube.errors import NotFound
from headwater.kube.kinds import Namespace
from headwater.kube.objects import Key, Metadata, Resource
from headwater.runtime.builder import Builder
from headwater.runtime.cache import Cache

_DELETING_CRD = Trouble(names.HALTED, "DeletingCRD", "the CRD of hierarchies is being deleted")
_CHILDREN_A_SECOND = 250
_LONGEST_GATHER = 2


class Namespaces:
    def __init__(self, cache: Cache, mirror: Mirror, workers: int) -> None:
        self._client = cache.client
        self._mirror = mirror
        self._forest = mirror.forest
        self.controller = (
            Builder(cache, "hierarchy")
            .for_(Namespace)
            .watches(SubnamespaceAnchor, self._parent_if_first_or_last)
            .watches(Definition, self._all_if_ours)
            .build(self, workers)
        )
        mirror.listeners.add(self._take)

    async def reconcile(self, key: Key) -> None:
        node, config = self._forest.nodes.get(key.name), self._forest.configs.get(key.name)
        if node and node.is_subnamespace and config and config.spec.parent != node.parent:
            # Before the parent is put back: it may have stopped being a subnamespace, and moved.
            await self._mirror.refresh(Namespace, key)
        halted = await self._mirror.is_halted()
        if not (namespace := self._forest.namespaces.get(key.name)):
            return
        config = self._forest.configs.get(key.name)
        with suppress(NotFound):
            if not (standing := self._forest.standing(key.name)):
                await self._leave(namespace, config)
            elif not halted:
                await self._keep(namespace, config, standing)
            elif config:
                told = conditions([_DELETING_CRD], config.status.conditions)
                await self._release(config, replace(config.status, conditions=told))

    def _parent_if_first_or_last(self, anchor: SubnamespaceAnchor) -> list[Key]:
        parent = anchor.metadata.namespace
        return [Key("", parent)] if len(self._forest.anchors(parent)) <= 1 else []

    def _all_if_ours(self, crd: Resource) -> list[Key]:
        return [Key("", name) for name in self._forest.nodes] if crd.key == HIERARCHY_CRD else []

    def _take(self, ripple: Ripple) -> None:
        enqueue = self.controller.impl.enqueue_key
        for name in (*ripple.namespaces, *ripple.parents):
            # The longer the list of children, the more changes one write of it should carry.
            seconds = self._forest.count_children(name) / _CHILDREN_A_SECOND
            enqueue(Key("", name), after=min(seconds, _LONGEST_GATHER))

    async def _keep(
        self, namespace: Namespace, config: HierarchyConfiguration | None, standing: Standing
    ) -> None:
        name = namespace.metadata.name
        old = config or HierarchyConfiguration(metadata=Metadata(names.HIERARCHY, name))
        new = self._wanted(old, standing)
        try:
            if not namespace.deleting:
                await self._client.update(namespace, standing.namespace)
        finally:
            if config:
                await self._client.update(old, new)
            elif new != old and not namespace.deleting:
                await self._client.create(new)

    def _wanted(self, config: HierarchyConfiguration, standing: Standing) -> HierarchyConfiguration:
        node, spec = standing.node, config.spec
        if node.is_subnamespace:
            managed = (self._forest.anchors(node.parent).get(node.name) or config).spec
            spec = replace(
                spec, parent=node.parent, labels=managed.labels, annotations=managed.annotations
            )
        told = conditions(standing.troubles, config.status.conditions)
        status = HierarchyStatus(tuple(self._forest.children(node.name)), told)
        # While a namespace goes, its anchors must still find out whether they may cascade.
        held = bool(self._forest.anchors(node.name)) and (
            node.is_terminating or not config.deleting
        )
        return replace(config, spec=spec, status=status).with_finalizer(
            names.HAS_SUBNAMESPACE, held
        )

    async def _leave(self, namespace: Namespace, config: HierarchyConfiguration | None) -> None:
        labels = {k: v for k, v in namespace.metadata.labels.items() if k != names.INCLUDED}
        await self._client.update(namespace, namespace.with_metadata(labels=labels))
        if config:
            await self._release(config, replace(config.status, children=()))

    async def _release(self, config: HierarchyConfiguration, status: HierarchyStatus) -> None:
        released = replace(config, status=status).with_finalizer(names.HAS_SUBNAMESPACE, False)
        await self._client.update(config, released)
