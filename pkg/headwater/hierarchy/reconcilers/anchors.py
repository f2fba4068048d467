"""Makes and deletes the namespaces of anchors."""

from contextlib import suppress

from loguru import logger
from msgspec.structs import replace

from headwater.hierarchy import names
from headwater.hierarchy.apis import AnchorStatus, SubnamespaceAnchor
from headwater.hierarchy.forest import Ripple
from headwater.hierarchy.mirror import Definition, Mirror
from headwater.hierarchy.node import node_of
from headwater.kube.errors import Conflict, Forbidden, Invalid, NotFound
from headwater.kube.kinds import Namespace
from headwater.kube.objects import Key, Metadata
from headwater.runtime.builder import Builder
from headwater.runtime.cache import Cache
from headwater.runtime.recorder import Recorder


class Anchors:
    def __init__(self, cache: Cache, recorder: Recorder, mirror: Mirror, workers: int) -> None:
        self._client = cache.client
        self._recorder = recorder
        self._mirror = mirror
        self._forest = mirror.forest
        self._anchors = cache.informer(SubnamespaceAnchor)
        self._named = self._anchors.index(lambda anchor: [anchor.metadata.name])
        self.controller = (
            Builder(cache, "anchors")
            .for_(SubnamespaceAnchor)
            .watches(Namespace, lambda namespace: self._keys(namespace.metadata.name))
            .build(self, workers)
        )
        mirror.listeners.add(self._take)

    async def reconcile(self, key: Key) -> None:
        if not (anchor := self._anchors.get(key)):
            return
        with suppress(NotFound):
            if not self._forest.policy.manages(key.namespace):
                await self._release(anchor)
            elif anchor.deleting:
                await self._finalize(anchor)
            else:
                await self._keep(anchor)

    def _keys(self, name: str) -> list[Key]:
        return [anchor.key for anchor in self._named[name]]

    def _take(self, ripple: Ripple) -> None:
        """A name is free again once its last orphan has gone."""
        for name in ripple.parents:
            for key in () if name in self._forest.namespaces else self._keys(name):
                self.controller.impl.enqueue_key(key)

    async def _keep(self, anchor: SubnamespaceAnchor) -> None:
        state = self._forest.anchor_state(anchor)
        wanted = replace(anchor, status=AnchorStatus(state))
        # The finalizer comes first, so that no namespace outlives its anchor unnoticed.
        await self._client.update(
            anchor, wanted.with_finalizer(names.ANCHOR_FINALIZER, state != "Forbidden")
        )
        if state == "Missing":
            await self._create(anchor)

    async def _create(self, anchor: SubnamespaceAnchor) -> None:
        parent, name = anchor.key
        if not (above := self._forest.nodes.get(parent)):
            raise Conflict(f"the namespace {parent} has not been seen yet")
        if above.is_terminating:
            return
        bare = Namespace(metadata=Metadata(name, annotations={names.SUBNAMESPACE_OF: parent}))
        # Born with its labels, it is never outside the policies that select on them.
        node = node_of(self._forest.policy, bare, None, anchor)
        try:
            await self._client.create(self._forest.standing_of(bare, node).namespace)
        except (Forbidden, Invalid) as error:
            self._recorder.warning(anchor, "CannotCreateNamespace", str(error))
            if names.is_namespace_name(name):
                raise

    async def _finalize(self, anchor: SubnamespaceAnchor) -> None:
        if names.ANCHOR_FINALIZER not in anchor.metadata.finalizers:
            return
        forest, name = self._forest, anchor.metadata.name
        if forest.anchor_state(anchor) == "Ok" and not forest.namespaces[name].deleting:
            await self._mirror.refresh_subnamespaces(name)
            await self._mirror.refresh_line(name)
            await self._mirror.refresh(Definition, Key("", anchor.api.resource))
            # It may have been let go already, and the namespace kept or restored since.
            await self._mirror.refresh(SubnamespaceAnchor, anchor.key)
            if self._anchors.get(anchor.key) != anchor:
                return
        if forest.anchor_state(anchor) != "Ok" or self._mirror.is_going(anchor.api):
            await self._release(anchor)
        elif forest.namespaces[name].deleting:
            return
        elif forest.anchor_may_delete(name):
            await self._client.delete(forest.namespaces[name], unchanged=True)
            logger.bind(namespace=name).info("Deleted a subnamespace, as its anchor was deleted")
        else:
            await self._release(anchor)

    async def _release(self, anchor: SubnamespaceAnchor) -> None:
        await self._client.update(anchor, anchor.with_finalizer(names.ANCHOR_FINALIZER, False))
