"""The informers of a process, shared by all who ask for the same kind and scope."""

import asyncio
import contextvars
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loguru import logger
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from headwater.kube.client import Client
from headwater.kube.objects import EVERYWHERE, Api, Key, Resource, Scope
from headwater.kube.wire import Unreadable
from headwater.runtime.informer import WATCH_SECONDS, Informer
from headwater.runtime.store import Handler


@dataclass(frozen=True)
class Loan[R: Resource]:
    """An informer that is needed for a while."""

    informer: Informer[R]
    close: Callable[[], None]


@dataclass
class _Entry:
    informer: Informer[Any]
    task: asyncio.Task[None] | None = None
    loans: int = 0
    for_good: bool = False


class Cache(Collector):
    """`namespaces` bounds every namespaced kind; `scope` is for kinds that are given none."""

    def __init__(
        self,
        client: Client,
        watch_seconds: int = WATCH_SECONDS,
        *,
        namespaces: Sequence[str] = (),
        scope: Scope = EVERYWHERE,
    ) -> None:
        self.client = client
        self.unreadable_observers: list[Callable[[type[Resource], Unreadable], None]] = []
        self._watch_seconds = watch_seconds
        self._namespaces = [namespaces] if isinstance(namespaces, str) else namespaces
        self._scope = scope
        self._scopes: dict[type[Resource], Scope] = {}
        self._transforms: dict[type[Resource], Callable[[Any], Any] | None] = {}
        self._entries: dict[Api, dict[tuple[type[Resource], Scope], _Entry]] = {}
        self._unreadable = Counter[str]()
        self._tasks: asyncio.TaskGroup | None = None
        self._in_use = False
        client.write_observers.append(self._take_write)

    def configure[R: Resource](
        self, kind: type[R], scope: Scope | None = None, transform: Callable[[R], R] | None = None
    ) -> None:
        """Set a kind's usual scope, and what is done to each object before it is kept."""
        if any(used is kind for used, _ in self._entries.get(kind.api, ())):
            raise ValueError(f"call configure({kind.__name__}) before anything watches that kind")
        self._scopes[kind], self._transforms[kind] = scope or self._scope, transform

    def informer[R: Resource](self, kind: type[R], scope: Scope | None = None) -> Informer[R]:
        """The shared informer, which starts with the cache, or at once if that is running.

        It cannot be read until it has synced. Where nothing watches the kind, use `get` or `list`.
        """
        entry = self._entry(kind, scope)
        if not entry.for_good:
            entry.for_good, entry.informer.late = True, self._in_use and not entry.loans
        return entry.informer

    def borrow[R: Resource](
        self, kind: type[R], handler: Handler[R], scope: Scope | None = None
    ) -> Loan[R]:
        """Tell `handler` of changes until the loan is closed. The watch ends with the last loan."""
        entry, is_open = self._entry(kind, scope), True
        entry.loans += 1
        entry.informer.subscribe(own := lambda change: handler(change))

        def close() -> None:
            nonlocal is_open
            if is_open:
                is_open = False
                entry.loans -= 1
                entry.informer.unsubscribe(own)
                if not entry.loans and not entry.for_good:
                    self._drop(entry)

        return Loan(entry.informer, close)

    async def get[R: Resource](
        self, kind: type[R], key: Key, scope: Scope | None = None
    ) -> R | None:
        """The object, if it exists. The first read of a kind starts watching it, and waits."""
        if not self.informer(kind, scope).watches(key.namespace):
            raise ValueError(
                f"the {kind.api.kind} {key} is outside the cache's namespaces:"
                " add its namespace to them, or use the client"
            )
        return (await self._readable(kind, scope)).get(key)

    async def list[R: Resource](self, kind: type[R], matching: Scope = EVERYWHERE) -> Sequence[R]:
        """Looks at every cached object of the kind. An informer's `index` is quicker."""
        return [obj for obj in await self._readable(kind, None) if obj in matching]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            self._tasks = tasks
            try:
                for entry in self._all():
                    self._start(entry)
                await asyncio.Future()
            finally:
                self._tasks = None

    async def synced(self) -> None:
        """Wait until every informer asked for so far has listed. Loans are their takers' affair."""
        while waiting := self.unsynced():
            await waiting[0].synced.wait()
        self._in_use = True

    async def refresh(self, seconds: float) -> None:
        """Wait until it holds all that anyone wrote before now, but no longer than that."""

        async def refresh(informer: Informer[Any]) -> None:
            try:
                await asyncio.wait_for(informer.refresh(), seconds)
            except TimeoutError:  # One kind that cannot be listed must not stop the rest for ever.
                resource, error = informer.kind.api.resource, str(informer.error or "no answer")
                logger.error("Going on with what may be stale", resource=resource, error=error)

        in_use = (entry.informer for entry in self._all() if entry.informer.synced.is_set())
        await asyncio.gather(*map(refresh, in_use))

    def unsynced(self) -> Sequence[Informer[Any]]:
        return [e.informer for e in self._all() if e.for_good and not e.informer.synced.is_set()]

    def collect(self) -> Iterator[Metric]:
        ages: dict[str, float] = {}
        for entry in self._all():
            resource = entry.informer.kind.api.resource
            age = time.monotonic() - entry.informer.last_heard
            ages[resource] = max(age, ages.get(resource, 0))
        gauge = GaugeMetricFamily(
            "informer_watch_age_seconds",
            "Time since the API server last answered this watch",
            labels=["resource"],
        )
        skipped = CounterMetricFamily(
            "informer_unreadable_objects", "Objects that did not decode", labels=["resource"]
        )
        for resource, age in ages.items():
            gauge.add_metric([resource], age)
            skipped.add_metric([resource], self._unreadable[resource])
        yield from (gauge, skipped)

    async def _readable[R: Resource](self, kind: type[R], scope: Scope | None) -> Informer[R]:
        informer = self.informer(kind, scope)
        if not informer.synced.is_set():
            await asyncio.sleep(0)  # The cache may have been started in this very step.
            if self._tasks is None:
                raise RuntimeError("the cache is not running yet: read through the client instead")
            await informer.tried.wait()
            if not informer.synced.is_set():
                await informer.usable()
        return informer

    def _entry[R: Resource](self, kind: type[R], scope: Scope | None) -> _Entry:
        if not hasattr(kind, "api"):
            raise ValueError(f"{kind!r} names no kind: set its `api`, or use served_at(api)")
        scope = scope or self._scopes.get(kind, self._scope)
        views = self._entries.setdefault(kind.api, {})
        if (entry := views.get((kind, scope))) is None:
            bounded = kind.api.namespaced and not scope.namespace
            informer = Informer(
                self.client,
                kind,
                scope,
                self._watch_seconds,
                self._namespaces if bounded else (),
                self._transforms.get(kind),
                self._take_unreadable,
            )
            entry = views[kind, scope] = _Entry(informer)
            self._start(entry)
        return entry

    def _all(self) -> Sequence[_Entry]:
        return [entry for views in self._entries.values() for entry in views.values()]

    def _start(self, entry: _Entry) -> None:
        if self._tasks:
            # Its own context, or it would log with the fields of whoever asked for it first.
            clean = contextvars.Context()
            entry.task = self._tasks.create_task(entry.informer.run(), context=clean)

    def _drop(self, entry: _Entry) -> None:
        kind = entry.informer.kind
        del self._entries[kind.api][kind, entry.informer.scope]
        if not self._entries[kind.api]:
            del self._entries[kind.api]
        if entry.task:
            entry.task.cancel()

    def _take_write(self, obj: Resource, reply: bytes | None) -> None:
        for entry in tuple(self._entries.get(obj.api, {}).values()):
            entry.informer.take_write(obj, reply)

    def _take_unreadable(self, kind: type[Resource], item: Unreadable) -> None:
        self._unreadable[kind.api.resource] += 1
        for observer in self.unreadable_observers:
            observer(kind, item)
