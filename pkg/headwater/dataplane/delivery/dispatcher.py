"""Decides when each waiting event goes to the sink.

Concurrency starts small and doubles for as long as events wait. When several events in a row fail
on their first try, the sink is taken to be down: the rest stay here, leased, and one at a time
is sent to probe it. The first success starts the doubling again. Retries keep to their own times,
even while the sink is down, and the limits of concurrency and rate cover everything.

Each request is a socket, so the routes that are sending share one allowance of them.
"""

import asyncio
import random
from collections import deque
from collections.abc import Awaitable, Callable, Iterable

from headwater.dataplane.delivery.limits import Limits
from headwater.dataplane.delivery.parcel import Parcel
from headwater.dataplane.route import Policy

FIRST_CONCURRENCY = 8
DOWN_AFTER = 5
_DOUBLE_EVERY = 0.1
_RESTED = 1  # Seconds.
_BEHIND = 0.03  # Seconds by which a timer is late.
_NEWEST_FIRST = 100  # Events that jump the queue when a sink proves to be up.
_BURST = 0.02  # Seconds of the rate that may be caught up on, as timers are never exact.


def fair_part(limits: Limits, routes: int) -> int:
    """Of the requests at all sinks, for each of that many routes."""
    part, most = limits.requests // (routes or 1), limits.concurrency
    return most if part >= most else min(max(part, FIRST_CONCURRENCY), most)


class Dispatcher:
    """`deliver` tries one event, and says whether the sink looked well, if it learnt that."""

    def __init__(
        self,
        deliver: Callable[[Parcel], Awaitable[bool | None]],
        tasks: asyncio.TaskGroup,
        limits: Limits,
        sending: set[object],
        kept_connections: Callable[[], int],
    ) -> None:
        self.waiting: deque[Parcel] = deque()
        self.resting: dict[Parcel, asyncio.TimerHandle] = {}
        """Until their retries are due."""
        self.busy = 0
        self._deliver = deliver
        self._tasks = tasks
        self._limits = limits
        self._sending = sending
        self._kept_connections = kept_connections
        self._idle_since = 0.0
        self._loop = asyncio.get_running_loop()
        self._due: deque[Parcel] = deque()  # Retries and probes, which go first.
        self._workers: set[asyncio.Task[None]] = set()
        self._parked: list[asyncio.Future[Parcel]] = []  # To wake one costs less than a new task.
        self._dismissal: asyncio.TimerHandle | None = None
        self._finishing = False
        self._max_concurrency: int | None = None
        self._allowed = FIRST_CONCURRENCY  # Zero while the sink is down.
        self._interval = self._next_start = 0.0
        self._failures_in_a_row = 0
        self._probes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._pacer: asyncio.TimerHandle | None = None

    @property
    def down(self) -> bool:
        return not self._allowed

    def follow(self, policy: Policy) -> None:
        self._max_concurrency = policy.max_concurrency
        self._interval = 1 / policy.max_rate if policy.max_rate else 0
        self._next_start = min(self._next_start, self._loop.time() + self._interval)
        if self._pacer:
            self._pacer.cancel()
        self._on_pacer()

    def add(self, parcels: Iterable[Parcel]) -> None:
        if not self.busy and self._loop.time() - self._idle_since > _RESTED:
            # The rest have been closed, and are opened again only if events have to wait.
            self._allowed = min(self._allowed, self._kept_connections())
        self.waiting.extend(parcels)
        self.dispatch()

    def retry(self, parcel: Parcel, pause: float) -> None:
        self.resting[parcel] = self._loop.call_later(pause, self._wake, parcel)

    def start_afresh(self) -> None:
        """Forget what is known of the sink."""
        self._allowed = FIRST_CONCURRENCY
        self._failures_in_a_row = self._probes = 0
        self._cancel_timer()
        self.dispatch()

    def retry_now(self) -> None:
        for parcel, timer in list(self.resting.items()):
            timer.cancel()
            self._wake(parcel)

    def withdraw(self) -> list[Parcel]:
        """Take out whatever is not at the sink."""
        unsent = [*self.resting, *self._due, *self.waiting]
        for timer in self.resting.values():
            timer.cancel()
        for queue in (self.resting, self._due, self.waiting):
            queue.clear()
        self._cancel_timer()
        return unsent

    async def finish(self, within: float) -> None:
        """Wait for the requests that are at the sink, and abandon those that take longer."""
        self._finishing = True
        self._dismiss()
        if self._workers:
            await asyncio.wait(self._workers, timeout=within)
        for worker in self._workers:
            worker.cancel()

    def dispatch(self) -> None:
        while parcel := self._next():
            self.busy += 1
            self._sending.add(self)
            if self._parked:
                self._parked.pop().set_result(parcel)
            else:
                worker = self._tasks.create_task(self._work(parcel))
                self._workers.add(worker)
                worker.add_done_callback(self._on_worker_done)
        if not self.waiting or self._timer or self._allowed >= self._most():
            return
        pause = _DOUBLE_EVERY if self._allowed else self._limits.probe.delay(self._probes + 1)
        self._timer = self._loop.call_later(pause, self._on_timer, self._loop.time() + pause)
        if self.down and not self._due and self.busy < self._most():
            self._due.append(self._take_probe())
            self._probes += 1
            self.dispatch()

    def _most(self) -> int:
        return self._max_concurrency or fair_part(self._limits, len(self._sending))

    def _take_probe(self) -> Parcel:
        """The last in line or any, by turns, or a run of bad events would pass for an outage."""
        fewest = min(each.failures for each in self.waiting)
        places = [n for n, each in enumerate(self.waiting) if each.failures == fewest]
        place = random.choice(places) if self._probes % 2 else places[-1]
        probe = self.waiting[place]
        del self.waiting[place]
        return probe

    def _recover(self) -> None:
        """If a run of bad events was to blame, the rest of it is still first in line."""
        newest = [self.waiting.pop() for _ in range(min(len(self.waiting), _NEWEST_FIRST))]
        self.waiting.extendleft(reversed(newest))
        self.start_afresh()

    def _next(self) -> Parcel | None:
        queue = self._due or (self.busy < self._allowed and self.waiting)
        if not queue or self.busy >= self._most():
            return None
        if self._interval:
            now = self._loop.time()
            if now < self._next_start:
                pause = max(self._next_start - now, 0.001)
                self._pacer = self._pacer or self._loop.call_later(pause, self._on_pacer)
                return None
            self._next_start = max(self._next_start, now - _BURST) + self._interval
        return queue.popleft()

    def _wake(self, parcel: Parcel) -> None:
        del self.resting[parcel]
        self._due.append(parcel)
        self.dispatch()

    def _on_pacer(self) -> None:
        self._pacer = None
        self.dispatch()

    def _on_timer(self, due: float) -> None:
        self._timer = None
        if self.waiting:
            # If it is this process that is behind, more connections would only add to its work.
            if self.busy >= self._allowed and self._loop.time() - due < _BEHIND:
                self._allowed *= 2
            self.dispatch()

    def _on_worker_done(self, worker: asyncio.Task[None]) -> None:
        self._workers.discard(worker)
        if not self._workers:
            self._sending.discard(self)

    def _park(self) -> asyncio.Future[Parcel]:
        if not self.busy:
            self._sending.discard(self)
            self._idle_since = self._loop.time()
        self._dismissal = self._dismissal or self._loop.call_later(_RESTED, self._dismiss)
        self._parked.append(self._loop.create_future())
        return self._parked[-1]

    def _dismiss(self) -> None:
        self._dismissal = None
        while self._parked:
            self._parked.pop().cancel()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def _work(self, parcel: Parcel) -> None:
        while True:
            first_try = not (parcel.failures or parcel.tries)
            well = await self._deliver(parcel)
            if well:
                self._failures_in_a_row = 0
                if self.down:
                    self._recover()
            elif well is not None and first_try:
                self._failures_in_a_row += 1
                if self._failures_in_a_row == DOWN_AFTER:
                    self._allowed = 0
            self.busy -= 1
            if following := self._next():
                self.busy += 1
                parcel = following
                continue
            if self._finishing:
                return
            if self.waiting:
                self.dispatch()
            del parcel  # Its memory is no longer counted.
            parcel = await self._park()
