"""Starts a process's parts in order, and stops them in the reverse."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

from loguru import logger
from prometheus_client import CollectorRegistry
from prometheus_client.registry import Collector

from headwater.kube.objects import Metadata, Resource
from headwater.kube.wire import Unreadable
from headwater.runtime.cache import Cache
from headwater.runtime.election import Election
from headwater.runtime.metrics import Merged, RequestMetrics
from headwater.runtime.parts import Runnable, Stage, Together
from headwater.runtime.process import Misconfigured
from headwater.runtime.recorder import Recorder
from headwater.runtime.seat import Seat
from headwater.runtime.wiring import Controller
from headwater.telemetry.exporter import Check, new_registry

SYNC_SECONDS = 120
_FLUSH_SECONDS = 0.5


class Manager:
    """With no `election`, this replica leads everything."""

    def __init__(
        self,
        cache: Cache,
        parts: Iterable[Runnable] = (),
        election: Election | None = None,
        sync_seconds: float = SYNC_SECONDS,
    ) -> None:
        self.cache = cache
        self.client = cache.client
        self.election = election
        self.recorder = Recorder(self.client)
        self.registry: CollectorRegistry = new_registry()
        self.ready = asyncio.Event()
        self.readiness: dict[str, Check] = {"started": self.ready.is_set}
        self.liveness: dict[str, Check] = {}
        self.parts: list[Runnable] = []
        self._leases: list[str] = []
        self.sync_seconds = sync_seconds
        self._started = False
        requests = RequestMetrics(self.client)
        self.registry.register(
            Merged(lambda: _collectors(cache, requests, self.election, *self.parts))
        )
        cache.unreadable_observers.append(self._report)
        self.add(*parts)

    def add(self, *parts: Runnable, lease: str = "") -> None:
        """Parts with the same `lease` lead together, on one replica or one set of buckets."""
        if self._started:
            raise ValueError("add parts before the manager runs; for a new kind, use cache.borrow")
        for part in Together(*parts).flat():
            if not callable(getattr(part, "run", None)):
                raise ValueError(f"{part!r} has no run(); end a Builder with build(reconciler)")
            names = [other.impl.name for other in self.parts if isinstance(other, Controller)]
            if isinstance(part, Controller) and (name := part.impl.name) in names:
                raise ValueError(f'two controllers are called {name}; use Builder(cache, "other")')
            self.parts.append(part)
            self._leases.append(lease)

    async def run(self, stop: asyncio.Event) -> None:
        """Run until `stop` is set. Reconciles are cut short, which they must survive anyway."""
        self._started = True
        running: list[asyncio.Task[None]] = []
        try:
            async with asyncio.TaskGroup() as tasks:
                starting = tasks.create_task(self._start(tasks, running))
                await stop.wait()
                self.ready.clear()
                starting.cancel()
                for task in reversed(running):
                    task.cancel()
                    await asyncio.wait([task])
        except* Misconfigured as mistakes:
            raise _first(mistakes) from None
        finally:
            self.ready.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.recorder.flush(), _FLUSH_SECONDS)

    async def _start(self, tasks: asyncio.TaskGroup, running: list[asyncio.Task[None]]) -> None:
        async def start(*parts: Runnable) -> None:
            running.append(tasks.create_task(Together(*parts).run()))
            for part in parts:
                if wait_ready := getattr(part, "wait_ready", None):
                    await wait_ready()

        led = [self._led(part, lease) for part, lease in self._staged(Stage.LEAD)]
        await start(*(part for part, _ in self._staged(Stage.SERVE)))
        await start(self.cache)
        # A controller that saw half a cache would take what is missing for deleted.
        await self._synced()
        await start(self.recorder, *(part for part, _ in self._staged(Stage.ALWAYS)))
        if election := self.election:
            self.readiness["election"] = lambda: election.allowed
            election.catch_up = partial(self.cache.refresh, self.sync_seconds)
            await start(election)
        await start(*led)
        self.ready.set()
        logger.info("Started")

    def _staged(self, stage: Stage) -> Sequence[tuple[Runnable, str]]:
        placed = zip(self.parts, self._leases, strict=True)
        return [each for each in placed if getattr(each[0], "stage", Stage.LEAD) is stage]

    def _led(self, part: Runnable, lease: str) -> Runnable:
        if not self.election:
            return part
        if not isinstance(part, Controller):
            return _WhileLeading(part, self.election.seat(lease))
        part.follow(self.election.seat(lease))
        return part

    async def _synced(self) -> None:
        try:
            await asyncio.wait_for(self.cache.synced(), self.sync_seconds)
        except TimeoutError:
            causes = (
                f"{informer.kind.api.resource} ({informer.error or 'no answer'})"
                for informer in self.cache.unsynced()
            )
            waited = f"Could not list these within {self.sync_seconds:g} s"
            raise Misconfigured(f"{waited}: {'; '.join(causes)}") from None

    def _report(self, kind: type[Resource], item: Unreadable) -> None:
        about = Metadata(item.key.name, item.key.namespace, uid=item.uid)
        note = f"{self.client.name} cannot read this object, and skips it: {item.error}"
        self.recorder.warning(kind.metadata_only()(metadata=about), "Unreadable", note)


class _WhileLeading:
    """Runs a part whenever the seat holds its first bucket."""

    def __init__(self, part: Runnable, seat: Seat) -> None:
        self._part = part
        self._seat = seat
        self._promotion = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        seat.followers.append(self)

    def promoted(self) -> None:
        if self._task is None or self._task.cancelling():
            self._promotion.set()

    def stand_down(self) -> bool:
        if self._task is None or self._seat.holds(0):
            return True
        if self._task.done():
            self._task = None
        elif not self._task.cancelling():
            self._task.cancel()
        return self._task is None

    async def run(self) -> None:
        while True:
            await self._promotion.wait()
            self._promotion.clear()
            if self._seat.holds(0):
                async with asyncio.TaskGroup() as tasks:
                    self._task = tasks.create_task(self._part.run())


def _collectors(*candidates: object) -> list[Collector]:
    return [cast(Collector, each) for each in candidates if hasattr(each, "collect")]


def _first(group: BaseException) -> BaseException:
    return _first(group.exceptions[0]) if isinstance(group, BaseExceptionGroup) else group
