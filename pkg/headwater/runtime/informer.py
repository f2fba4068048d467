"""Keeps a store true to the API server: list, watch, and list again when the watch cannot go on."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace

from loguru import logger

from headwater.kube import wire
from headwater.kube.client import Client, WatchEvent
from headwater.kube.errors import ApiError, Forbidden, Gone, NotFound, Unreachable
from headwater.kube.objects import Key, Resource, Scope, Unstructured
from headwater.kube.wire import Unreadable
from headwater.runtime.backoff import Backoff
from headwater.runtime.store import Store

WATCH_SECONDS = 60
"""Each watch lasts this long and up to half as much again, which bounds a silent one."""

_BACKOFF = Backoff(0.2, 10)


class Informer[R: Resource](Store[R]):
    """With `namespaces`, it has a watch for each. A kind that is not served has no objects."""

    def __init__(
        self,
        client: Client,
        kind: type[R],
        scope: Scope,
        watch_seconds: int = WATCH_SECONDS,
        namespaces: Sequence[str] = (),
        transform: Callable[[R], R] | None = None,
        on_unreadable: Callable[[type[Resource], Unreadable], None] = lambda kind, item: None,
    ) -> None:
        super().__init__()
        self.kind = kind
        self.scope = scope
        self.synced = asyncio.Event()
        self.tried = asyncio.Event()
        self.served = True
        self.late = False
        """Set on one that starts while reconciles run, which must not take it for empty."""
        self._errors: dict[str, ApiError] = {}
        self._client = client
        self._watch_seconds = watch_seconds
        self._transform = transform
        self._on_unreadable = on_unreadable
        self._heard = dict.fromkeys(namespaces or [""], time.monotonic())
        self._unlisted: set[str] = set()
        self._doubted, self._fresh = asyncio.Event(), asyncio.Event()
        self._log = logger.bind(resource=kind.api.resource)

    @property
    def last_heard(self) -> float:
        return min(self._heard.values())

    @property
    def error(self) -> ApiError | None:
        """Why a list or watch broke, until a list of the same namespace succeeds."""
        return next(iter(self._errors.values()), None)

    def watches(self, namespace: str) -> bool:
        """Whether that is among `namespaces`, or none were given."""
        return "" in self._heard or namespace in self._heard

    def get(self, key: Key) -> R | None:
        self._require_listed()
        return super().get(key)

    def __iter__(self) -> Iterator[R]:
        self._require_listed()
        return super().__iter__()

    def _require_listed(self) -> None:
        if self.late and not self.synced.is_set():
            raise RuntimeError(
                f"{self.kind.api.resource} have not been listed yet: watch them in the Builder,"
                " or read them with `await cache.get(...)`"
            )

    async def usable(self) -> None:
        """Wait for the first attempt to list, and raise its error until a list has succeeded."""
        await self.tried.wait()
        if self.error and not (self.synced.is_set() and self.served):
            raise self.error.with_traceback(None)

    async def refresh(self) -> None:
        """List again, as the watch may have fallen silent. Returns once that is done or refused."""
        self._fresh.clear()
        self._doubted.set()
        await self._fresh.wait()

    async def run(self) -> None:
        try:
            while True:
                self._doubted.clear()
                self._unlisted = set(self._heard)
                async with asyncio.TaskGroup() as tasks:
                    following = [tasks.create_task(self._follow(each)) for each in self._heard]
                    await self._doubted.wait()
                    for task in following:
                        task.cancel()
        finally:
            self._fresh.set()  # Its last loan may end while someone waits.

    def take_write(self, obj: Resource, reply: bytes | None) -> None:
        """Take a write of this process, which may have been made through another struct."""
        if not self.watches(obj.metadata.namespace):
            return
        if reply is None:
            self.removed(obj)
            return
        ours = self._kept(obj if type(obj) is self.kind else wire.decode_item(reply, self.kind))
        if not isinstance(ours, Unreadable):
            whole = Unstructured.served_at(obj.api) if self.scope.fields else None
            self.wrote(ours, (wire.decode(reply, whole) if whole else obj) in self.scope)

    async def _follow(self, namespace: str) -> None:
        scope = replace(self.scope, namespace=namespace or self.scope.namespace)
        failures, must_list = 0, True
        while True:
            version, began = self.reached.get(namespace, ""), time.monotonic()
            try:
                if must_list:
                    await self._list(namespace, scope)
                    version, must_list = self.reached[namespace], False
                await self._watch(namespace, scope)
            except ApiError as error:
                self._errors[namespace] = error
                if must_list and isinstance(error, NotFound):
                    self._take_absence(namespace)
                else:
                    level = "DEBUG" if isinstance(error, Gone | NotFound) else "WARNING"
                    self._log.log(level, "The watch broke; trying again", error=str(error))
                    self.tried.set()
                    if isinstance(error, Forbidden):
                        self._answered(namespace)
                must_list = must_list or not isinstance(error, Unreachable)
            moved = self.reached.get(namespace, "") != version
            failures = 0 if moved or time.monotonic() - began > _BACKOFF.cap else failures + 1
            if failures:
                await asyncio.sleep(_BACKOFF.delay(failures))

    async def _list(self, namespace: str, scope: Scope) -> None:
        found: list[R | Unreadable] = []
        async for page in self._client.pages(self.kind, scope):
            found += map(self._kept, page.items)
            found += page.unreadable
        unreadable = [item for item in found if isinstance(item, Unreadable)]
        for item in unreadable:
            self._report(item)
        objects = (item for item in found if not isinstance(item, Unreadable))
        self.served = True
        self._errors.pop(namespace, None)
        self.listed(objects, page.resource_version, [item.key for item in unreadable], namespace)
        self._took_list(namespace)

    def _take_absence(self, namespace: str) -> None:
        if self.served:
            self._log.info("The cluster does not serve this kind; waiting for it")
        self.served = False
        self._written.clear()
        self.listed((), self.reached.get(namespace, ""), (), namespace)
        self._took_list(namespace)

    def _took_list(self, namespace: str) -> None:
        self._heard[namespace] = time.monotonic()
        if self._heard.keys() <= self.reached.keys():
            self.synced.set()
            self.tried.set()
        self._answered(namespace)

    def _answered(self, namespace: str) -> None:
        self._unlisted.discard(namespace)
        if not self._unlisted and not self._doubted.is_set():
            self._fresh.set()

    async def _watch(self, namespace: str, scope: Scope) -> None:
        seconds = round(self._watch_seconds * random.uniform(1, 1.5))
        watch = self._client.watch(self.kind, scope, self.reached[namespace], seconds)
        async with aclosing(watch):
            async for event in watch:
                self._take(event)
                self.reached[namespace] = event.resource_version
                self._heard[namespace] = time.monotonic()
        self._heard[namespace] = time.monotonic()

    def _take(self, event: WatchEvent[R]) -> None:
        if (obj := event.object) is None:
            return
        if event.type == "DELETED":
            self.watched(obj.key, None, event.resource_version)
            self.forget(obj.uid if isinstance(obj, Unreadable) else obj.metadata.uid)
        elif isinstance(kept := self._kept(obj), Unreadable):
            self._report(kept)
        else:
            self.watched(obj.key, kept, event.resource_version)

    def _kept(self, obj: R | Unreadable) -> R | Unreadable:
        if self._transform is None or isinstance(obj, Unreadable):
            return obj
        try:
            return self._transform(obj)
        except Exception as error:
            cause = f"the cache's transform raised {type(error).__name__}"
            return Unreadable(obj.key, obj.metadata.resource_version, cause, obj.metadata.uid)

    def _report(self, item: Unreadable) -> None:
        self._log.error("Skipping an unreadable object", key=str(item.key), error=item.error)
        self._on_unreadable(self.kind, item)
