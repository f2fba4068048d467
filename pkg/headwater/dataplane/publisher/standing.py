"""Whether this identity can publish to a topic, as one steady word.

Each change is a write to the API server. Publishes are the best evidence; Pub/Sub is asked
outright only at the start, and while there is doubt.
"""

import asyncio
import math
from collections.abc import Callable

from grpc import StatusCode
from loguru import logger

from headwater.dataplane import diagnosis
from headwater.dataplane.publisher.limits import Limits
from headwater.dataplane.route import Health, State
from headwater.gcp.errors import GoogleError
from headwater.gcp.publisher import Publisher

_WORKING = Health(State.PULLING)
_MOST_DOUBLINGS = 4


class Standing:
    def __init__(
        self, topic: str, client: Publisher, limits: Limits, on_change: Callable[[], None]
    ) -> None:
        self.health = Health(State.STARTING)
        self._topic = topic
        self._client = client
        self._limits = limits
        self._on_change = on_change
        self._doubt = asyncio.Event()
        self._doubt.set()
        self._unreachable_since = math.inf
        self._publish_failed_at = -math.inf
        self._relapses = -1  # Times that a publish has belied a probe, since one last worked.

    def published(self) -> None:
        self._unreachable_since, self._relapses = math.inf, -1
        if self._doubt.is_set():
            self._worked()

    def publish_failed(self, error: GoogleError) -> Health:
        """What that failure means, whether or not health shows it yet."""
        if not self._doubt.is_set():
            logger.warning("Cannot publish", topic=self._topic, error=str(error))
            self._relapses = min(self._relapses + 1, _MOST_DOUBLINGS)
        self._publish_failed_at = _now()
        self._failed(error)
        return self._diagnose(error)

    async def watch(self) -> None:
        probes = 0
        while True:
            if not self._doubt.is_set():
                probes = 0
                await self._doubt.wait()
            probes += 1
            next_probe = _now() + self._limits.probe.delay(probes)
            await self._probe()
            if self._doubt.is_set():
                await asyncio.sleep(next_probe - _now())

    async def _probe(self) -> None:
        started = _now()
        try:
            if not await self._client.may_publish(self._topic, timeout=self._limits.probe_timeout):
                raise GoogleError(StatusCode.PERMISSION_DENIED, "pubsub.topics.publish is not held")
        except GoogleError as error:
            if self._doubt.is_set():  # Or else a publish has worked meanwhile.
                self._unreachable_since = min(self._unreachable_since, started)
                self._failed(error)
        else:
            self._worked()

    def _worked(self) -> None:
        if _now() - self._publish_failed_at >= self._limits.calm * 2 ** max(self._relapses, 0):
            self._unreachable_since = math.inf
            self._doubt.clear()
            self._show(_WORKING)

    def _failed(self, error: GoogleError) -> None:
        self._doubt.set()
        self._unreachable_since = (
            min(self._unreachable_since, _now()) if error.transient else math.inf
        )
        lasting = _now() - self._unreachable_since >= self._limits.unreachable_after
        if lasting or not error.transient:
            self._show(self._diagnose(error), error=str(error))

    def _show(self, health: Health, **details: str) -> None:
        if (health.state, health.reason) == (self.health.state, self.health.reason):
            return
        self.health = health
        log = logger.bind(topic=self._topic, **details)
        if health.state is State.FAILING:
            log.bind(reason=health.reason, principal=health.principal).error(health.message)
        else:
            log.info("Events can be published")
        self._on_change()

    def _diagnose(self, error: GoogleError) -> Health:
        return diagnosis.of_publishing(error, self._topic, self._client)


def _now() -> float:
    return asyncio.get_running_loop().time()
