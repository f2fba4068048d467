"""Channels, the one kind whose subscriptions cannot be kept.

knative-gcp fans one subscription out, and parks what fails in a retry topic for each subscriber.
Each subscriber now gets a subscription of its own, and a snapshot copies the old backlog into it.
An event is then either there, or was delivered, or is in the subscriber's retry subscription,
which the adapter pulls beside the new one until its retention has passed.
"""

import re
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from headwater.apis import names
from headwater.apis.channel import Channel, Subscriber
from headwater.apis.delivery import Destination
from headwater.apis.pubsub import Draining, PullSubscription, PullSubscriptionSpec
from headwater.apis.topic import Topic, TopicSpec
from headwater.cli.installation.checks import RECORD
from headwater.cli.migration.survey import Survey, ref
from headwater.cli.migration.work import Task, Work
from headwater.gcp import messages
from headwater.gcp.pubsub import subscription_name, topic_name
from headwater.kube.errors import AlreadyExists
from headwater.kube.objects import Key, Resource
from headwater.reconciler.channel import part_metadata, part_name
from headwater.shipped import NAMESPACE

_COPIED_LABEL = "migrated-backlog"
# Any other makes an ID that Pub/Sub refuses, or pushes the namespace out of it.
_USABLE_UID = re.compile(r"[-\w.~+%]{0,180}", re.ASCII)


def channel_id(channel: Channel) -> str:
    """That of its topic, and of knative-gcp's subscription to it."""
    return names.cloud_id("cre-ch", channel)


def retry_id(channel: Channel, subscriber: Subscriber) -> str | None:
    """That of knative-gcp's topic and subscription for its retries, if there can be any."""
    if not _USABLE_UID.fullmatch(subscriber.uid):
        return None
    return names.cloud_id("cre-sub", channel.with_metadata(uid=subscriber.uid))


def new_id(channel: Channel, subscriber: Subscriber) -> str:
    return names.cloud_id("cre-chs", channel, f"_{names.digest(subscriber.uid)}")


def part_key(channel: Channel, subscriber: Subscriber | None = None) -> Key:
    return Key(NAMESPACE, part_name(channel, subscriber))


def is_part(obj: Resource) -> bool:
    return obj.metadata.namespace == NAMESPACE and names.channel_of(obj) is not None


async def _subscription(work: Work, id: str) -> Any:
    return await work.cloud.pubsub.subscriptions.find(subscription_name(work.record.project, id))


async def _in_service(work: Work, seen: Survey) -> list[Channel]:
    """Those that knative-gcp got as far as subscribing to."""
    return [each for each in seen.all(Channel) if await _subscription(work, channel_id(each))]


async def subscribe(work: Work, seen: Survey) -> AsyncIterator[Task]:
    for channel in [] if seen.installed else await _in_service(work, seen):
        if lacking := await _lacking(work, channel):
            whom = ", ".join(subscriber.uid for subscriber in lacking)
            text = f"{ref(channel)}: subscribe {whom}, each with a copy of the backlog"
            yield Task(text, partial(_copy_backlog, work, seen, channel))


async def _lacking(work: Work, channel: Channel) -> list[Subscriber]:
    return [
        subscriber
        for subscriber in channel.spec.subscribers
        if not (live := await _subscription(work, new_id(channel, subscriber)))
        or _COPIED_LABEL not in live.labels
    ]


async def _copy_backlog(work: Work, seen: Survey, channel: Channel) -> None:
    pubsub, project, id = work.cloud.pubsub, work.record.project, channel_id(channel)
    occasion = seen.configs[RECORD.name].metadata.uid, *(s.uid for s in channel.spec.subscribers)
    # It is left to expire: a seek takes effect some time after the call, and needs it until then.
    snapshot = f"projects/{project}/snapshots/headwater-migration-{channel.metadata.uid}"
    snapshot += f"-{names.digest(' '.join(occasion))}"
    for subscriber in await _lacking(work, channel):
        await pubsub.snapshot(snapshot, subscription_name(project, id))
        name = subscription_name(project, new_id(channel, subscriber))
        # With the default expiry, so that one which no controller takes up goes by itself.
        new = messages.Subscription(name=name, topic=topic_name(project, id))
        new = await pubsub.subscriptions.create(name, new)
        await pubsub.seek_to_snapshot(name, snapshot)
        new.labels[_COPIED_LABEL] = "true"
        await pubsub.subscriptions.update(name, new, ["labels"])


async def make_parts(work: Work, seen: Survey) -> AsyncIterator[Task]:
    """As the Channel's controller would, but with statuses that say what there is already."""
    subscribed = {ps.key for ps in seen.all(PullSubscription) if ps.status.subscription_id}
    addressed = {topic.key for topic in seen.all(Topic) if topic.status.topic_id}
    for channel in [] if seen.installed else await _in_service(work, seen):
        subscribers = [
            s for s in channel.spec.subscribers if part_key(channel, s) not in subscribed
        ]
        if subscribers or part_key(channel) not in addressed:
            text = f"{ref(channel)}: keep its address, and drain its retry subscriptions"
            yield Task(text, partial(_make_parts, work, seen, channel, subscribers))


async def _make_parts(
    work: Work, seen: Survey, channel: Channel, subscribers: list[Subscriber]
) -> None:
    await _copy_backlog(work, seen, channel)  # for those who came as the old controller stopped
    shared: dict[str, Any] = {
        "topic": channel_id(channel),
        "project": work.record.project,
        "service_account_name": names.BROKER_ACCOUNT,
    }
    topic = Topic(
        metadata=part_metadata(channel, Topic, part_key(channel)),
        spec=TopicSpec(propagation_policy="CreateDelete", **shared),
    )
    ids = {"project_id": work.record.project, "topic_id": channel_id(channel)}
    await _create(work, topic, address=channel.status.address, **ids)
    for subscriber in subscribers:
        sink = Destination(uri=subscriber.subscriber_uri or subscriber.reply_uri)
        pull = PullSubscription(
            metadata=part_metadata(channel, PullSubscription, part_key(channel, subscriber)),
            # The Channel's controller lifts this in the write that gives it the reply and policy.
            spec=PullSubscriptionSpec(sink=sink, suspend=True, **shared),
        )
        id, draining = new_id(channel, subscriber), await _draining(work, channel, subscriber)
        await _create(work, pull, subscription_id=id, draining=draining)


async def _draining(work: Work, channel: Channel, subscriber: Subscriber) -> tuple[Draining, ...]:
    """What reaches it later than now is in the new subscription as well."""
    id = retry_id(channel, subscriber)
    if not id or not (live := await _subscription(work, id)):
        return ()
    now = datetime.now(UTC).replace(microsecond=0)
    return (Draining(id, now + live.message_retention_duration.ToTimedelta()),)


async def _create[Part: (Topic, PullSubscription)](work: Work, part: Part, **status: Any) -> None:
    async def unwritten() -> list[str]:
        live = await work.kube.get(type(part), part.key)
        wanted = replace(live, status=replace(live.status, **status))
        # An API server that has not seen the new CRD yet drops the fields that it adds.
        stored = await work.kube.update(live, wanted, "status")
        return [] if stored.status == wanted.status else [f"the CRD of {ref(part)} to take effect"]

    with suppress(AlreadyExists):
        await work.kube.create(part)
    await work.wait(unwritten)
