"""Keeps one stream open for a route, for ever, and says whether that works."""

import asyncio
import math
import uuid
from collections.abc import Callable
from typing import Protocol

from grpc import StatusCode
from loguru import logger

from headwater.dataplane import diagnosis
from headwater.dataplane.delivery.commons import Commons
from headwater.dataplane.delivery.metrics import Tally
from headwater.dataplane.route import Health, State
from headwater.events.event import Message
from headwater.gcp.errors import GoogleError
from headwater.gcp.subscriber import Pull, Window

_PULLING = Health(State.PULLING)
_TURN = 0.25  # The longest that one route keeps others from starting.
_TURN_AFTER_FLOOD = 5
_LEASE_MARGIN = 1.25  # For the subscription's retry policy.


class Intake(Protocol):
    def window(self) -> Window:
        """What a stream that opened now should be allowed."""

    def accept(self, received: list[tuple[str, Message]], pull: Pull) -> bool:
        """Take or give back each message. False asks for the stream to end."""

    def stream_ended(self) -> None: ...

    def clogged(self, window: Window) -> bool:
        """Whether a new stream would bring messages that this one has no room for."""

    async def ready(self) -> None:
        """Return once there is a point in opening a stream."""


class Puller:
    def __init__(
        self,
        commons: Commons,
        subscription: str,
        intake: Intake,
        report: Callable[[Health], None],
        tally: Tally,
    ) -> None:
        self.fed_at = 0.0
        self._subscriber = commons.subscriber
        self._commons = commons
        self._streams = commons.streams
        self._subscription = subscription
        self._intake = intake
        self._on_health = report
        self._failing = False
        self._tally = tally
        self._limits = commons.limits
        self._loop = asyncio.get_running_loop()
        self._client_id = str(uuid.uuid4())
        self._pull: Pull | None = None
        self._window = Window(1, 1)
        self._turn: tuple[asyncio.Semaphore, asyncio.TimerHandle] | None = None
        self._silent_since = math.inf
        self._answered = False
        self._flooded = False
        self._stopping = False
        self._log = logger.bind(subscription=subscription)

    async def run(self, stop: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as tasks:
            pulling = tasks.create_task(self._keep_pulling())
            await stop.wait()
            self._stopping = True
            if self._pull:
                self._pull.finish()
            else:
                pulling.cancel()

    def look(self) -> None:
        """Replace a clogged stream, and report a silence without waiting for attempts to fail."""
        if self._pull and self._answered and self._intake.clogged(self._window):
            self._pull.finish()
        patience = self._limits.patience
        silence = self._loop.time() - self._silent_since
        if not self._failing and silence > patience.ping + patience.pong + self._limits.reopening:
            self._report(self._diagnose(GoogleError(StatusCode.DEADLINE_EXCEEDED, "")))

    def cut_off(self) -> None:
        """Drop what is on its way, and pull again once Pub/Sub has it back."""
        if self._pull:
            self._flooded = True
            self._pull.abandon()

    def _report(self, health: Health) -> None:
        self._failing = health is not _PULLING
        self._on_health(health)

    async def _take_turn(self, turns: asyncio.Semaphore, seconds: float) -> None:
        self._end_turn()
        await turns.acquire()
        self._turn = turns, self._loop.call_later(seconds, self._end_turn)

    def _end_turn(self) -> None:
        if self._turn:
            (turns, timer), self._turn = self._turn, None
            timer.cancel()
            turns.release()
            if self._pull:
                self._streams.add(self)

    async def _keep_pulling(self) -> None:
        loop = self._loop
        await self._take_turn(self._commons.starting, _TURN)
        self._silent_since = loop.time()
        failures = 0
        trying_since = None  # When the present run of transient failures began.
        while True:
            trying_since = trying_since or loop.time()
            error = await self._pull_once()
            self._intake.stream_ended()
            if self._stopping:
                return
            if error:
                self._tally.reconnects += 1
            if self._answered or not error:
                # Pub/Sub ends healthy streams all the time. Only a failure to reopen is news.
                if error:
                    self._log.info("The stream ended, and is being reopened", cause=str(error))
                heard, self._silent_since = self._silent_since, math.inf
                await self._intake.ready()
                if self._flooded:
                    # Any sooner, and the leases would end together and bring the same flood.
                    await asyncio.sleep(self._limits.lease * _LEASE_MARGIN)
                    await self._take_turn(self._commons.resuming, _TURN_AFTER_FLOOD)
                self._silent_since = heard if error else loop.time()
                failures, trying_since = 0, None
            else:
                failures += 1
                self._log.warning("Cannot pull", error=str(error), attempt=failures)
                lasting = loop.time() - trying_since >= self._limits.unreachable_after
                if lasting or not error.transient:
                    self._report(self._diagnose(error))
                if not error.transient:
                    trying_since = None
            await asyncio.sleep(self._limits.reopen.delay(failures))

    async def _pull_once(self) -> GoogleError | None:
        """Why the stream ended, unless that was our own doing."""
        window = self._window = self._intake.window()
        self._answered = self._flooded = ours = False
        try:
            async with self._subscriber.pull(
                self._subscription, self._client_id, self._limits.lease, window
            ) as pull:
                self._pull = pull
                if not self._turn:  # Or else it is one of a few already.
                    self._streams.add(self)
                try:
                    while await self._receive(pull, window):
                        pass
                finally:
                    self._streams.discard(self)
                    self._pull, ours = None, pull.finished
        except GoogleError as error:
            # A copy: the traceback would keep the dead call alive, and that its connection.
            return None if ours else GoogleError(error.code, error.message)
        return None if ours else GoogleError(StatusCode.UNAVAILABLE, "Pub/Sub closed the stream")

    async def _receive(self, pull: Pull, window: Window) -> bool:
        if (received := await pull.receive()) is None:
            return False
        self._answered, self._silent_since = True, self._loop.time()
        if received:
            self.fed_at = self._silent_since
        self._end_turn()
        self._report(_PULLING)
        # A window is fixed for its stream's life, so one that opened in lean times is replaced.
        now = self._intake.window()
        outgrown = now.messages > 2 * window.messages or now.bytes > 2 * window.bytes
        if not self._intake.accept(received, pull) or outgrown:
            pull.finish()
        return True

    def _diagnose(self, error: GoogleError) -> Health:
        return diagnosis.of_pulling(error, self._subscription, self._subscriber)
