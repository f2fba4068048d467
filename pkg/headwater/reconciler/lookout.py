"""Looks, between resyncs, for the changes in Pub/Sub that lose events and give no sign.

A subscription whose topic is deleted only goes quiet, even once the topic is made again. A
dead-letter topic that has lost its last subscription still accepts what it is sent.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from loguru import logger

from headwater.apis.delivery import TOPIC_SCHEME
from headwater.apis.pubsub import SUBSCRIBED, PullSubscription
from headwater.gcp.errors import GoogleError
from headwater.gcp.pubsub import DELETED_TOPIC, subscription_name
from headwater.gcp.quota import Quota
from headwater.reconciler.base import Base
from headwater.reconciler.subscriptions import Subscriptions
from headwater.reconciler.targets import Targets
from headwater.runtime.controller import Impl
from headwater.runtime.parts import Stage

FEW_TOPICS = 10
"""A project with more is listed, which takes one call for 1,000 subscriptions."""
_CALLS_PER_MINUTE = 600  # A tenth of Google's quota.
_LISTED_PER_SECOND = 1000


class Lookout:
    """It only reads. What it finds is queued, and mended by the usual reconcile."""

    stage = Stage.ALWAYS  # Each replica looks after the buckets that it holds.

    def __init__(
        self, base: Base, impl: Impl, subscriptions: Subscriptions, targets: Targets
    ) -> None:
        self._seconds = base.options.lookout_seconds
        self._cloud = base.pubsub.subscriptions
        self._pulls = base.cache.informer(PullSubscription)
        self._impl = impl
        self._subscriptions = subscriptions
        self._targets = targets
        self._quota = Quota(_CALLS_PER_MINUTE)

    async def run(self) -> None:
        # Apart, as a round of many topics is slow, and dead letters are acked meanwhile.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep(self._look_at_dead_letters, _has_dead_letter_topic))
            tasks.create_task(self._keep(self._look_at_projects, _has_topic))

    async def _keep(
        self,
        looking: Callable[[list[PullSubscription]], Awaitable[None]],
        at: Callable[[PullSubscription], bool],
    ) -> None:
        while True:
            await asyncio.sleep(self._seconds)
            leads = self._impl.leads
            await looking(
                [ps for ps in self._pulls if at(ps) and not ps.deleting and leads(ps.key)]
            )

    async def _look_at_projects(self, pulls: Iterable[PullSubscription]) -> None:
        for project, own in _grouped(pulls, lambda ps: ps.status.project_id).items():
            with _excused():
                await self._look_at_topics(project, own)

    async def _look_at_dead_letters(self, pulls: Iterable[PullSubscription]) -> None:
        for uri, users in _grouped(pulls, lambda ps: ps.status.dead_letter_sink_uri).items():
            await self._quota.spend()
            with _excused():
                if not await self._targets.keeps(uri.removeprefix(TOPIC_SCHEME)):
                    for ps in users:
                        self._impl.enqueue(ps)

    async def _look_at_topics(self, project: str, pulls: list[PullSubscription]) -> None:
        """The longest unchanged speaks for all on its topic, as another may be new or mended."""
        groups = _grouped(pulls, _topic).values()
        sharers = {_name(min(group, key=_written)): group for group in groups}
        topics = await self._listed(project) if len(sharers) > FEW_TOPICS else {}
        for name, group in sharers.items():
            with _excused():
                if (topics.get(name) or await self._topic_of(name)) == DELETED_TOPIC:
                    for ps in group:
                        self._subscriptions.doubt(ps)
                        self._impl.enqueue(ps)
        await asyncio.sleep(len(topics) / _LISTED_PER_SECOND)

    async def _listed(self, project: str) -> dict[str, str]:
        """The topic of each subscription in a project, or of none if we may not list them."""
        await self._quota.spend()
        try:
            found = await self._cloud.list(f"projects/{project}")
        except GoogleError as error:
            if error.transient:
                raise
            return {}
        return {name: live.topic for name, live in found.items()}

    async def _topic_of(self, name: str) -> str:
        await self._quota.spend()
        live = await self._cloud.read(name)
        self._cloud.forget(name)  # A reconcile may have written it while the answer was on its way.
        return live.topic if live else ""


@contextmanager
def _excused() -> Iterator[None]:
    """A failure that lasts is met by the resync too, which reports it."""
    try:
        yield
    except GoogleError as error:
        logger.debug("Could not look at Pub/Sub", error=str(error))


def _grouped[K: Hashable](
    pulls: Iterable[PullSubscription], key: Callable[[PullSubscription], K]
) -> Mapping[K, list[PullSubscription]]:
    groups = defaultdict[K, list[PullSubscription]](list)
    for ps in pulls:
        groups[key(ps)].append(ps)
    return groups


def _has_topic(ps: PullSubscription) -> bool:
    return bool(ps.status.topic_id) and ps.status.condition(SUBSCRIBED).status == "True"


def _has_dead_letter_topic(ps: PullSubscription) -> bool:
    return ps.status.dead_letter_sink_uri.startswith(TOPIC_SCHEME)


def _topic(ps: PullSubscription) -> tuple[str, ...]:
    """A user's own subscription speaks for no other, as they may have made it again."""
    return ps.status.topic_project_id, ps.status.topic_id, ps.spec.subscription


def _name(ps: PullSubscription) -> str:
    return subscription_name(ps.status.project_id, ps.status.subscription_id)


def _written(ps: PullSubscription) -> int:
    return int(ps.metadata.resource_version)
