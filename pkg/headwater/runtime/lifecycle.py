"""What every kind with conditions needs, written once.

A kind supplies `reconcile`, and perhaps `finalize`, which fill in a `Report`. The lifecycle stores
the finalizer before the first pass and removes it after the last, derives Ready, stamps
`observedGeneration`, writes the status only when it changed, and tells of changes in Events.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Protocol, runtime_checkable

from loguru import logger
from msgspec.structs import replace

from headwater.kube.errors import Conflict, NotFound
from headwater.kube.kinds import Condition, Status, Truth
from headwater.kube.objects import Key, Resource
from headwater.kube.schema import doc
from headwater.runtime.cache import Cache
from headwater.runtime.conditions import READY, settle
from headwater.runtime.controller import RETRY, Requeue, Terminal
from headwater.runtime.recorder import Recorder

_MESSAGE_LIMIT = 4096


class ManagedStatus(Status, frozen=True, kw_only=True):
    first_ready_time: Annotated[datetime | None, doc("When it first became Ready.")] = None


class Managed(Resource, frozen=True, kw_only=True):
    """An object under a lifecycle. Subclasses narrow `status`."""

    status: ManagedStatus = ManagedStatus()

    @property
    def ready(self) -> Condition:
        """The Ready condition, which is Unknown until the present spec has been seen."""
        if self.status.observed_generation != self.metadata.generation:
            return Condition(READY, "Unknown")
        return self.status.condition(READY)


class NotReady(Exception):
    """Ends a step for a cause that its condition should show. The message names the cure.

    Pass `retry` when no watch will report that the cause is mended: True for the usual back-off,
    or the seconds between looks at something that stays so for long.
    """

    def __init__(
        self, message: str, reason: str = "", status: Truth = "False", retry: float = False
    ) -> None:
        super().__init__(message)
        self.reason, self.status, self.retry = reason, status, retry


class Report[M: Managed]:
    """What one pass has found. It is written even if the pass fails later."""

    def __init__(self, obj: M) -> None:
        self.object = obj
        self.marks: dict[str, Condition] = {}
        self.requeue: Requeue | None = None

    def set(self, **status_fields: Any) -> None:
        self.object = replace(self.object, status=replace(self.object.status, **status_fields))

    def mark(self, type: str, status: Truth, reason: str = "", message: str = "") -> None:
        self.marks[type] = Condition(type, status, reason=reason, message=message[:_MESSAGE_LIMIT])

    def clear(self, type: str) -> None:
        """Drop a condition that no longer applies."""
        self.set(conditions=tuple(c for c in self.object.status.conditions if c.type != type))

    def again(self, after: float) -> None:
        """Ask for another pass within that many seconds."""
        if self.requeue is None or after < (self.requeue.after or 0):
            self.requeue = Requeue(after)

    def fail(self, condition: str, reason: str, cause: NotReady) -> None:
        self.mark(condition, cause.status, cause.reason or reason, str(cause))
        if cause.retry is True:
            self.requeue = Requeue()
        elif cause.retry:
            self.again(cause.retry)

    async def step(self, condition: str, reason: str, work: Awaitable[None]) -> bool:
        """Do `work`, show how it went in `condition`, and say whether it succeeded.

        `reason` is for failures that name none. An unforeseen one is retried, and does not unset
        a condition that holds for the present spec: a blip in a check is no outage.
        """
        try:
            await work
        except NotReady as cause:
            self.fail(condition, reason, cause)
        except Conflict:
            raise
        except Terminal as cause:
            self.mark(condition, "False", reason, str(cause))
        except Exception as error:
            logger.opt(exception=True).warning("A step failed", step=condition, error=str(error))
            self.requeue = RETRY
            if self.object.ready.status != "True" or self.object.deleting:
                self.mark(condition, "False", reason, str(error) or repr(error))
        else:
            self.mark(condition, "True")
            return True
        return False


class Steps[M: Managed](Protocol):
    """The part of a controller that is particular to its kind."""

    @property
    def conditions(self) -> Sequence[str]:
        """Those that Ready requires."""

    async def reconcile(self, obj: M, report: Report[M], /) -> None: ...


@runtime_checkable
class Finalizing[M: Managed](Protocol):
    """Steps that have something to clean up. Only their objects get a finalizer."""

    async def finalize(self, obj: M, report: Report[M], /) -> bool:
        """Remove what the object has outside itself, and say whether all of it is gone."""


class Lifecycle[M: Managed]:
    """A `Reconciler` for one kind.

    `on_ready` hears once in an object's life how many seconds it took to become Ready. A status
    that only reports progress is held back for `patience` seconds, as most are overtaken by then.
    A crowd is slower, so every 30 that are held add as much again, up to ten times in all.
    """

    def __init__(
        self,
        kind: type[M],
        steps: Steps[M],
        cache: Cache,
        recorder: Recorder,
        on_ready: Callable[[M, float], None] = lambda obj, seconds: None,
        patience: float = 0,
    ) -> None:
        self._objects = cache.informer(kind)
        self._client = cache.client
        self._finalizer = kind.api.resource
        self._steps = steps
        self._cleanup = steps if isinstance(steps, Finalizing) else None
        self._recorder = recorder
        self._on_ready = on_ready
        self._patience = patience
        self._held_since: dict[Key, float] = {}

    async def reconcile(self, key: Key) -> Requeue | None:
        held_since = self._held_since.pop(key, None)
        obj = self._objects.get(key)
        if obj is None or (obj.deleting and self._finalizer not in obj.metadata.finalizers):
            return None
        with suppress(NotFound):  # deleted under us, and the watch is about to say so
            if obj.deleting:
                return await self._finalize(obj)
            if self._cleanup and self._finalizer not in obj.metadata.finalizers:
                obj = await self._client.update(obj, obj.with_finalizer(self._finalizer))
            report = Report(obj)
            await self._guarded(self._steps.reconcile(obj, report), report)
            return await self._conclude(obj, report, held_since)
        return None

    async def _finalize(self, obj: M) -> Requeue | None:
        report = Report(obj)
        if self._cleanup and not await self._guarded(self._cleanup.finalize(obj, report), report):
            # What was found before the deletion would only hide what holds it up.
            for type in self._steps.conditions:
                if type not in report.marks and obj.status.condition(type).status != "True":
                    report.mark(type, "Unknown")
            return await self._conclude(obj, report, None)
        # Others may have removed their finalizers meanwhile, so start from the newest list.
        latest = self._objects.get(obj.key)
        if latest and latest.metadata.uid == obj.metadata.uid:
            await self._client.update(latest, latest.with_finalizer(self._finalizer, held=False))
        return None

    async def _guarded(self, work: Awaitable[bool | None], report: Report[M]) -> bool | None:
        try:
            return await work
        except Conflict:
            raise
        except NotReady as cause:
            report.fail(READY, "NotReady", cause)
            return False
        except Terminal as cause:
            report.mark(READY, "False", "InternalError", str(cause))
            return False
        except Exception as error:
            logger.opt(exception=True).error("Reconcile failed", error=str(error))
            report.requeue = RETRY
            if report.object.ready.status != "True" or report.object.deleting:
                report.mark(READY, "False", "InternalError", str(error) or repr(error))
            return False

    async def _conclude(
        self, old: M, report: Report[M], held_since: float | None
    ) -> Requeue | None:
        now = datetime.now(UTC)
        stamp = now.replace(microsecond=0)
        report.set(
            observed_generation=old.metadata.generation,
            conditions=settle(
                report.object.status.conditions,
                report.marks.values(),
                self._steps.conditions,
                stamp,
            ),
        )
        ready = report.object.ready
        first_ready = ready.status == "True" and old.status.first_ready_time is None
        if first_ready:
            report.set(first_ready_time=ready.last_transition_time)
        if report.object.status == old.status:
            return report.requeue

        if self._patience and ready.status == "Unknown" and not old.deleting:
            clock = asyncio.get_running_loop().time()
            since = clock if held_since is None else held_since
            patience = self._patience * min(1 + len(self._held_since) // 30, 10)
            if clock < since + patience:
                self._held_since[old.key] = since
                report.again(since + patience - clock)
                return report.requeue

        # A step that wrote the object itself has put the reply's metadata in the report.
        read = replace(old, metadata=report.object.metadata)
        new = await self._client.update(read, report.object, "status")
        was = old.status.condition(READY)
        if first_ready and was.status != "True" and new.metadata.creation_timestamp:
            self._on_ready(new, max(0, (now - new.metadata.creation_timestamp).total_seconds()))
        self._announce(old, new)
        return report.requeue

    def _announce(self, old: M, new: M) -> None:
        for now in new.status.conditions:
            if now == old.status.condition(now.type) or not (now.type == READY or now.severity):
                continue
            if now.message and (now.status == "False" or now.reason.endswith("Failed")):
                self._recorder.warning(new, now.reason, now.message)
            elif (now.type, now.status) == (READY, "True") and not new.metadata.controller:
                self._recorder.normal(new, f"{new.api.kind}Reconciled", f"{new.key} is ready")
