"""What is remembered of one resource between its reconciles."""

import asyncio
import contextvars
import time
from collections.abc import Callable, Sequence

from headwater.declarative.applyset import ApplySet
from headwater.declarative.manifests import Manifest
from headwater.declarative.options import Applier, Options, Run, awaited
from headwater.declarative.parent import set_id, without_record
from headwater.declarative.rendering import Loaded, destination, load, objects_of
from headwater.declarative.resource import Packaged
from headwater.declarative.watches import Watches
from headwater.kube.objects import Resource
from headwater.runtime.cache import Cache

REFRESH_SECONDS = 60


class Installation[R: Packaged]:
    """With a `user`, it has a cache of its own, so nothing is read with anyone else's rights."""

    def __init__(
        self,
        resource: R,
        options: Options[R],
        cache: Cache,
        tasks: asyncio.TaskGroup,
        changed: Callable[[], None],
    ) -> None:
        self.run: Run[R] | None = None
        self._options, self._identity = options, self._identity_of(resource, options)
        self._task: asyncio.Task[None] | None = None
        own_client = cache.client
        if "user" in options:
            cache = Cache(own_client.acting_as(options["user"](resource)))
            self._task = tasks.create_task(cache.run(), context=contextvars.Context())
        self.watches = Watches(cache, set_id(resource), changed)
        self.set = ApplySet(cache.client, resource, survey=self.watches, parent_client=own_client)
        self.applier: Applier = options["applier"](self.set) if "applier" in options else self.set
        self._intent: object = None
        self._loaded: Loaded | None = None
        self._objects: Sequence[Manifest] = ()
        self._due = 0.0

    @property
    def until_refresh(self) -> float:
        """Seconds until the package is to be loaded again."""
        left = self._due - time.monotonic()
        return left if left > 0 else self._options.get("refresh", REFRESH_SECONDS)

    def serves(self, resource: R) -> bool:
        return self._identity == self._identity_of(resource, self._options)

    async def rendered(self, resource: R) -> tuple[Sequence[Manifest], str]:
        """The objects and their version. Between refreshes a repair waits for no loader."""
        intent = resource.metadata.generation, without_record(resource.metadata)
        if not self._loaded or intent != self._intent or time.monotonic() >= self._due:
            self._due = 0
            loaded = await load(resource, self._options)
            if (intent, loaded) != (self._intent, self._loaded):
                self._objects = await objects_of(loaded, resource, self._options)
                self._intent, self._loaded = intent, loaded
            self._due = time.monotonic() + self._options.get("refresh", REFRESH_SECONDS)
        assert self._loaded
        return self._objects, self._loaded.version

    async def aim(self, resource: R) -> None:
        """Point the set at the resource as it now is."""
        owner: Resource | None = resource
        if "owner" in self._options:
            owner = await awaited(self._options["owner"](resource))
        self.set.parent.object, self.set.owner = resource, owner
        self.set.namespace, self.set.move = destination(resource, self._options)

    def close(self) -> None:
        self.watches.follow(())
        if self._task:
            self._task.cancel()

    @staticmethod
    def _identity_of(resource: R, options: Options[R]) -> object:
        return resource.metadata.uid, "user" in options and options["user"](resource)
