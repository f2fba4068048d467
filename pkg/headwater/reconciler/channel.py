"""Channel: a Topic, and a PullSubscription for each subscriber, all in the system namespace.

Their controllers do the work, so a Channel has a source's repairs, retries and guarantees. An
owner reference cannot cross namespaces: a label ties the parts to their Channel instead.
"""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from headwater.apis import names
from headwater.apis.channel import Channel, Subscriber, SubscriberStatus
from headwater.apis.common import CloudResource
from headwater.apis.delivery import Delivery, Destination
from headwater.apis.pubsub import SUBSCRIBED, PullSubscription, PullSubscriptionSpec
from headwater.apis.topic import TOPIC_EXISTS, Topic, TopicSpec
from headwater.kube.errors import Invalid
from headwater.kube.kinds import Condition
from headwater.kube.objects import Key, Metadata, Resource
from headwater.reconciler.access import Access
from headwater.reconciler.base import Base
from headwater.reconciler.children import delete_and_wait, require_ready
from headwater.reconciler.destinations import Address, Destinations
from headwater.reconciler.marks import ABANDON, abandons
from headwater.reconciler.targets import record
from headwater.runtime.builder import Builder
from headwater.runtime.lifecycle import NotReady, Report
from headwater.runtime.parts import Runnable, Together
from headwater.runtime.tracker import Tracker

ADDRESSABLE, TOPIC_READY = "Addressable", "TopicReady"
SUBSCRIPTION_READY, INGRESS_READY = "SubscriptionReady", "BrokerCellReady"
_PARTS: tuple[type[Resource], ...] = Topic, PullSubscription
_PATIENCE_SECONDS = 3
_LONGEST_UID = 128


def new_controller(base: Base) -> Runnable:
    def channels(part: Resource) -> list[Key]:
        return [key] if (key := base.channel_of(part)) else []

    tracker = base.new_tracker()
    builder, sweeper = base.builder(Channel).tracks(tracker), Builder(base.cache, "channel-parts")
    for each in (builder, sweeper.for_(Channel)):
        each.watches(Topic, channels).watches(PullSubscription, channels)
    return Together(
        base.build(builder, Channel, ChannelSteps(base, tracker), _PATIENCE_SECONDS),
        sweeper.build(Orphans(base, channels)),
    )


class Orphans:
    """Collects the parts of a Channel whose finalizer was taken off, as they hold its address."""

    def __init__(self, base: Base, channels: Callable[[Resource], list[Key]]) -> None:
        self._base = base
        self._parts = [base.cache.informer(kind).index(channels) for kind in _PARTS]

    async def reconcile(self, key: Key) -> None:
        channel = self._base.cache.informer(Channel).get(key)
        for part in (part for index in self._parts for part in index[key]):
            uid = part.metadata.labels.get(names.CHANNEL_LABEL)
            if uid and not part.deleting and not (channel and channel.metadata.uid == uid):
                await self._base.kube.delete(part)


class ChannelSteps:
    conditions = TOPIC_READY, INGRESS_READY, ADDRESSABLE, SUBSCRIPTION_READY

    def __init__(self, base: Base, tracker: Tracker) -> None:
        def channel_uids(part: Resource) -> list[str | None]:
            return [part.metadata.labels.get(names.CHANNEL_LABEL)] if base.channel_of(part) else []

        self._base = base
        self._destinations = Destinations(base.kube, tracker, base.options.cluster_domain)
        self._topics = base.cache.informer(Topic).index(channel_uids)
        self._pulls = base.cache.informer(PullSubscription).index(channel_uids)

    async def reconcile(self, channel: Channel, report: Report[Channel]) -> None:
        has_topic = await report.step(TOPIC_READY, "TopicCreationFailed", self._make_topic(report))
        if (
            not has_topic
            and not channel.status.first_ready_time
            and not self._pulls[channel.metadata.uid]
        ):
            return
        await report.step(INGRESS_READY, "BrokerCellNotReady", self._hear_ingress(report))
        report.mark(ADDRESSABLE, "True" if report.object.status.address else "Unknown")
        await report.step(SUBSCRIPTION_READY, "SubscriptionCreationFailed", self._subscribe(report))

    async def finalize(self, channel: Channel, report: Report[Channel]) -> bool:
        # The address goes first, so that no event is accepted that nobody would get.
        for condition, parts in ((TOPIC_READY, self._topics), (SUBSCRIPTION_READY, self._pulls)):
            removal = delete_and_wait(
                self._base.kube, parts[channel.metadata.uid], _annotations(channel)
            )
            if not await report.step(condition, "SubscriptionDeletionFailed", removal):
                return False
        return True

    async def _make_topic(self, report: Report[Channel]) -> None:
        channel = report.object
        project = channel.status.project_id or self._base.project
        try:
            self._access(channel).require("kinds", channel.api.kind)
        except NotReady:
            for made in self._topics[channel.metadata.uid]:
                await self._edit(channel, made, {"publisher": False})
            raise
        spec = TopicSpec(
            topic=names.cloud_id("cre-ch", channel),
            project=project,
            propagation_policy="CreateDelete",
            service_account_name=names.BROKER_ACCOUNT,
        )
        topic = await self._ensure(channel, Topic, spec, {"publisher": True})
        report.set(project_id=topic.spec.project, topic_id=topic.spec.topic)
        if topic.status.condition(TOPIC_EXISTS).status != "True":
            require_ready(topic)

    async def _hear_ingress(self, report: Report[Channel]) -> None:
        for topic in self._topics[report.object.metadata.uid]:
            report.set(address=topic.status.address)
            require_ready(topic)

    async def _subscribe(self, report: Report[Channel]) -> None:
        channel, statuses, failure = report.object, [], None
        wanted = {part_name(channel, each): each for each in channel.spec.subscribers}
        for name, subscriber in wanted.items():
            try:
                pull = await self._serve(channel, subscriber)
                ready = pull.ready if not pull.deleting else Condition("Ready", "Unknown")
                if (held := pull.status.condition(SUBSCRIBED)).status != "True":
                    reason = "" if held.status == "False" else "SubscriptionConfigUnknown"
                    message = f"Subscriber {subscriber.uid} has no subscription. {held.message}"
                    failure = NotReady(message.strip(), reason, held.status)
            except (NotReady, Invalid) as refusal:  # It is this subscriber's alone.
                if old := self._base.cache.informer(PullSubscription).get(self._key(name)):
                    await self._edit(channel, old, {"suspend": True})  # Its events wait.
                ready = Condition("Ready", "False", message=str(refusal))
            statuses.append(
                SubscriberStatus(subscriber.uid, subscriber.generation, ready.status, ready.message)
            )
        report.set(subscribers=tuple(statuses))
        for pull in self._pulls[channel.metadata.uid]:
            if pull.metadata.name not in wanted and not pull.deleting:
                await self._base.kube.delete(pull)
        record(report, "dead_letter_sink", await self._own_dead_letter_sink(channel))
        if failure:
            raise failure

    async def _serve(self, channel: Channel, subscriber: Subscriber) -> PullSubscription:
        first = Destination(
            None,
            subscriber.subscriber_uri,
            subscriber.subscriber_ca_certs,
            subscriber.subscriber_audience,
        )
        reply = Destination(
            None, subscriber.reply_uri, subscriber.reply_ca_certs, subscriber.reply_audience
        )
        self._access(channel).require("kinds", channel.api.kind)
        edits = {
            "suspend": False,
            "sink": reply if reply.uri else first,
            "transformer": first if first.uri and reply.uri else None,
            "delivery": self._permitted(channel, subscriber.delivery or channel.spec.delivery),
        }
        spec = PullSubscriptionSpec(
            sink=first,
            topic=channel.status.topic_id,
            project=channel.status.project_id,
            service_account_name=names.BROKER_ACCOUNT,
        )
        return await self._ensure(channel, PullSubscription, spec, edits, subscriber)

    def _permitted(self, channel: Channel, delivery: Delivery | None) -> Delivery | None:
        """The policy, if the Channel's namespace may have it, as seen from the system's."""
        sink = delivery.dead_letter_sink if delivery else None
        if delivery and sink and sink.ref:
            ref = replace(sink.ref, namespace=sink.ref.namespace or channel.metadata.namespace)
            return replace(delivery, dead_letter_sink=replace(sink, ref=ref))
        if sink and sink.topic:
            self._access(channel).require_pubsub("topics", sink.topic, channel.status.project_id)
        return delivery

    async def _own_dead_letter_sink(self, channel: Channel) -> Address:
        """Knative Eventing copies this to subscribers, and waits for it."""
        delivery = self._permitted(channel, channel.spec.delivery)
        if not delivery or not (sink := delivery.dead_letter_sink):
            return Address()
        return Address(sink.uri) if sink.topic else await self._destinations.resolve(sink, channel)

    async def _ensure[C: CloudResource](
        self,
        channel: Channel,
        kind: type[C],
        spec: Any,
        edits: Mapping[str, Any],
        subscriber: Subscriber | None = None,
    ) -> C:
        key = self._key(part_name(channel, subscriber))
        notes = {names.SUBSCRIBER_ANNOTATION: subscriber.uid[:_LONGEST_UID]} if subscriber else {}
        if live := self._base.cache.informer(kind).get(key):
            return await self._edit(channel, live, edits, notes)
        metadata = part_metadata(channel, kind, key, notes)
        return await self._base.kube.create(kind(metadata=metadata, spec=replace(spec, **edits)))

    async def _edit[C: CloudResource](
        self,
        channel: Channel,
        part: C,
        edits: Mapping[str, Any],
        notes: Mapping[str, str] = frozendict(),
    ) -> C:
        wanted = replace(part, spec=replace(part.spec, **edits))
        wanted = wanted.with_metadata(annotations={**_annotations(channel), **notes})
        return part if wanted == part else await self._base.kube.update(part, wanted)

    def _key(self, name: str) -> Key:
        return Key(self._base.options.system_namespace, name)

    def _access(self, channel: Channel) -> Access:
        return self._base.access_in(channel.metadata.namespace, bool(channel.status.project_id))


def part_name(channel: Channel, subscriber: Subscriber | None = None) -> str:
    """That of a subscriber's PullSubscription or, with none, of the Channel's Topic."""
    stem = f"channel-{channel.metadata.uid}"
    return f"{stem}-{names.digest(subscriber.uid)}" if subscriber else stem


def part_metadata(
    channel: Channel, kind: type[Resource], key: Key, notes: Mapping[str, str] = frozendict()
) -> Metadata:
    return Metadata(
        key.name,
        key.namespace,
        labels={
            names.CHANNEL_LABEL: channel.metadata.uid,
            names.CHANNEL_NAME_LABEL: names.fitted(channel.metadata.name),
        },
        annotations={**_annotations(channel), **notes},
        finalizers=(kind.api.resource,),
    )


def _annotations(channel: Channel) -> dict[str, str]:
    """Of the Channel's own, only the deletion policy may reach the system namespace."""
    return {
        names.CHANNEL_ANNOTATION: str(channel.key),
        names.RESOURCE_GROUP_ANNOTATION: channel.api.resource,
        names.RESOURCE_NAME_ANNOTATION: channel.metadata.name,
        **names.NOT_PROPAGATED,
        **(ABANDON if abandons(channel) else {}),
    }
