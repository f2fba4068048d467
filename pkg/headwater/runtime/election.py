"""Leader election on Leases, with buckets that replicas share out.

Each round lists the namespace's Leases and writes those that are due. A list cannot go stale in
silence, as a watch can. No clock is compared with another machine's: a Lease has lapsed when this
process has seen it unchanged for its duration.
"""

import asyncio
import math
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import ClassVar, NamedTuple

from loguru import logger
from msgspec.structs import replace
from prometheus_client.core import GaugeMetricFamily, Metric

from headwater.kube.client import Client
from headwater.kube.errors import ApiError, Conflict, Forbidden, NotFound
from headwater.kube.objects import Api, Metadata, Resource, Scope, Struct
from headwater.runtime.process import Misconfigured
from headwater.runtime.seat import Seat

MAX_BUCKETS = 10
_COMPLAINT_SECONDS = 30
_NAME = re.compile(r"[a-z0-9]+((-+|\.)[a-z0-9]+)*")


class LeaseSpec(Struct, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    # Text, as the API server takes only times with six decimals.
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(Resource, frozen=True, kw_only=True):
    api: ClassVar[Api] = Api("coordination.k8s.io/v1", "Lease", "leases")
    spec: LeaseSpec = LeaseSpec()


@dataclass(frozen=True)
class Timing:
    """In seconds. A leader renews every `retry`, and stops `renew_deadline` after its last."""

    duration: float = 15
    renew_deadline: float = 10
    retry: float = 2

    def __post_init__(self) -> None:
        if not 0 < 1.5 * self.retry < self.renew_deadline < self.duration:
            raise ValueError(
                "the renew deadline must be below the lease duration, and above 1.5 retry periods"
            )


class _Sighting(NamedTuple):
    spec: LeaseSpec
    since: float


class Election:
    """One for each process. `annotations` go on the Leases that it holds."""

    def __init__(
        self,
        client: Client,
        name: str,
        namespace: str,
        timing: Timing | None = None,
        buckets: int = 1,
        annotations: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        if not 1 <= buckets <= MAX_BUCKETS:
            raise ValueError(f"buckets must be from 1 to {MAX_BUCKETS}")
        self._token = secrets.token_hex(6)
        self.identity = f"{socket.gethostname()}_{self._token}"
        self.allowed = True
        """False while the API server refuses what the election needs."""
        self.catch_up: Callable[[], Awaitable[None]] = partial(asyncio.sleep, 0)
        """Awaited before work begins under a Lease that another had. A standby's watch may have
        been silent, and it would then make again what the last leader has just cleaned up."""
        self._client = client
        self._name = name
        self._namespace = namespace
        self._timing = timing or Timing()
        self._patience = self._timing.renew_deadline / 3
        self._buckets = buckets
        self._annotations = annotations
        self._seats: dict[str, Seat] = {}
        self._leases: dict[str, Lease] = {}
        self._seen: dict[str, _Sighting] = {}
        self._renewed: dict[str, float] = {}
        self._complained = -math.inf
        self._inherited: dict[str, asyncio.Future[None] | None] = {}  # With its catching up.
        self._waited = False
        self._hurry = asyncio.Event()

    def seat(self, lease: str = "") -> Seat:
        """Parts that share a seat lead together."""
        name = f"{self._name}.{lease}".rstrip(".").lower().replace("_", "-")
        if not _NAME.fullmatch(name):
            raise Misconfigured(f"{name!r} cannot name a Lease: use letters, digits and dashes")
        return self._seats.setdefault(name, Seat(name, self._buckets))

    async def run(self) -> None:
        try:
            while self._seats:
                self._hurry.clear()
                self.allowed, self._waited = await self._tried(self._round()), True
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), min(1, self._timing.retry / 2))
        finally:
            for catching_up in filter(None, self._inherited.values()):
                catching_up.cancel()
            await self._resign()

    def collect(self) -> Iterator[Metric]:
        gauge = GaugeMetricFamily(
            "leader_election_master_status", "1 where this replica leads", labels=["name"]
        )
        for seat, bucket in self._claims():
            gauge.add_metric([seat.lease_name(bucket)], seat.holds(bucket))
        yield gauge

    def _claims(self) -> list[tuple[Seat, int]]:
        return [(seat, bucket) for seat in self._seats.values() for bucket in range(self._buckets)]

    async def _tried(self, work: Awaitable[None]) -> bool:
        """Says whether it was allowed."""
        try:
            await work
        except Conflict:
            pass  # The next round shows who won.
        except (ApiError, TimeoutError) as error:
            if _now() - self._complained > _COMPLAINT_SECONDS:
                self._complained = _now()
                logger.warning("Cannot use the Leases", error=str(error) or "no answer in time")
            return not isinstance(error, Forbidden | NotFound)
        return True

    async def _round(self) -> None:
        await self._all([self._look()])
        attending = map(self._attend, self._seats.values() if self._buckets > 1 else ())
        await self._all([*attending, *(self._contest(*claim) for claim in self._claims())])

    async def _all(self, work: Iterable[Awaitable[None]]) -> None:
        """Let each finish, so that one failure costs no other its renewal, then raise the first."""
        # A dead connection must leave time for other tries, but a slow server must be waited for.
        began, least = _now(), self._timing.renew_deadline / 3
        try:
            async with asyncio.timeout(self._patience):
                outcomes = await asyncio.gather(*work, return_exceptions=True)
        finally:
            needed = 2 * (_now() - began)
            self._patience = min(max(needed, 0.9 * self._patience, least), 2 * least)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome

    async def _look(self) -> None:
        found = (await self._client.list(Lease, Scope(self._namespace))).items
        self._leases = {lease.metadata.name: lease for lease in found}
        # One that was deleted under its holder is remembered, as that holder works on.
        self._seen = {n: s for n, s in self._seen.items() if n in self._leases or self._holder(n)}
        for lease in found:
            self._note(lease)

    def _note(self, lease: Lease) -> None:
        name = lease.metadata.name
        self._leases[name] = lease
        if name not in self._seen or self._seen[name].spec != lease.spec:
            self._seen[name] = _Sighting(lease.spec, _now())

    def _holder(self, name: str) -> str:
        spec, since = self._seen.get(name, (LeaseSpec(), 0))
        return spec.holder_identity if _now() < since + spec.lease_duration_seconds else ""

    def _last_holder(self, name: str) -> str:
        return self._seen[name].spec.holder_identity if name in self._seen else ""

    def _members(self, seat: Seat, prefix: str = "") -> list[str]:
        return [name for name in self._leases if name.startswith(f"{seat.name}.member.{prefix}")]

    async def _attend(self, seat: Seat) -> None:
        """Show the others that this replica is here to take a share, and clear away the dead."""
        await self._renew(own := f"{seat.name}.member.{self._buckets}.{self._token}")
        for name in self._members(seat):
            if name != own and not self._holder(name):
                await self._client.delete(self._leases.pop(name), unchanged=True)

    async def _contest(self, seat: Seat, bucket: int) -> None:
        name = seat.lease_name(bucket)
        present = sorted(filter(None, map(self._holder, self._members(seat, f"{self._buckets}."))))
        ours = not present or present[bucket % len(present)] == self.identity
        holder = self._holder(name)
        if ours and holder in ("", self.identity) and not self._outranked(seat, bucket):
            if self._waited and self._last_holder(name) != self.identity:
                self._inherited[name] = None
            await self._renew(name)
            if not holder:  # Only a list made after the claim can show a rival with other buckets.
                self._hurry.set()
            elif self._has_caught_up(name):
                seat.hold(bucket, self._renewed[name] + self._timing.renew_deadline)
        elif seat.drop(bucket):
            await self._release(name)
        elif holder == self.identity:  # Work under it has yet to stop.
            await self._renew(name)

    def _has_caught_up(self, name: str) -> bool:
        if name not in self._inherited:
            return True
        if not (catching_up := self._inherited[name]):
            catching_up = self._inherited[name] = asyncio.ensure_future(self.catch_up())
            catching_up.add_done_callback(lambda _: self._hurry.set())
        return catching_up.done()

    def _outranked(self, seat: Seat, bucket: int) -> bool:
        """Replicas with different numbers of buckets, as in a rollout, must never lead at once."""
        held = (re.fullmatch(rf"{re.escape(seat.name)}\.\d\d-of-(\d\d)", n) for n in self._seen)
        others = {int(m[1]) for m in held if m and self._holder(m[0])} - {self._buckets}
        return bool(others) and (not seat.holds(bucket) or max(others) > self._buckets)

    async def _renew(self, name: str) -> None:
        sent, lease = _now(), self._leases.get(name)
        old = lease.spec if lease else LeaseSpec()
        held = old.holder_identity == self.identity
        if held and sent < self._renewed.get(name, -math.inf) + self._timing.retry:
            return
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = LeaseSpec(
            self.identity,
            math.ceil(self._timing.duration),
            old.acquire_time if held else stamp,
            stamp,
            old.lease_transitions + (lease is not None and not held),
        )
        about = lease.metadata if lease else Metadata(name, self._namespace)
        about = replace(about, annotations={**about.annotations, **self._annotations()})
        write = self._client.replace if lease else self._client.create
        self._note(await write(Lease(metadata=about, spec=spec)))
        self._renewed[name] = sent

    async def _release(self, name: str) -> None:
        lease = self._leases.get(name)
        if lease and lease.spec.holder_identity == self.identity:
            self._renewed.pop(name, None)  # If this lands late, only a new write outdates it.
            free = replace(lease, spec=replace(lease.spec, holder_identity=""))
            self._note(await self._client.replace(free))

    async def _resign(self) -> None:
        """Hand over at once, but only when no work is left that the next leader could meet."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timing.renew_deadline):
                while not all([seat.drop(bucket) for seat, bucket in self._claims()]):  # noqa: ASYNC110, C419
                    await asyncio.sleep(0.01)
            if self._seen:
                await self._tried(self._leave())

    async def _leave(self) -> None:
        while True:
            # A renewal that was cut short may land at any time.
            with suppress(Conflict):
                await self._all([self._look()])
                own = [lease for name, lease in self._leases.items() if name.endswith(self._token)]
                await self._all(map(self._client.delete, own))
                await self._all(self._release(seat.lease_name(b)) for seat, b in self._claims())
                return


def _now() -> float:
    return asyncio.get_running_loop().time()
