"""CloudPubSubSource, and the PullSubscription that does the work of every source."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

from msgspec import field

from headwater.apis import duration, names
from headwater.apis.common import Link, Source, SourceSpec, SourceStatus, pubsub_id
from headwater.apis.names import EVENTS, INTERNAL
from headwater.kube.objects import Api, Struct
from headwater.kube.schema import Rule, doc, immutable

SUBSCRIBED = "Subscribed"
"""The condition that holds while a subscription keeps what is published."""

ACK_DEADLINE_RANGE = 10, 600
RETENTION_RANGE = 600, 31 * 86_400
DEFAULT_ACK_DEADLINE = "30s"
DEFAULT_RETENTION = "168h0m0s"


def _duration_rules(holds: str, message: str) -> tuple[Rule, Rule]:
    valid = f"self.matches('{duration.PATTERN}')"
    return (
        Rule(valid, "must be a duration such as 30s, 10m or 168h; there is no unit for days"),
        Rule(f"!{valid} || {holds}", message),
    )


def _within(bounds: tuple[int, int]) -> str:
    return "duration(self) >= duration('{}s') && duration(self) <= duration('{}s')".format(*bounds)


def _clamped(text: str, bounds: tuple[int, int]) -> int:
    # knative-gcp stored values that Pub/Sub refuses.
    return min(max(round(duration.seconds(text)), bounds[0]), bounds[1])


class SubscriptionSpec(SourceSpec, frozen=True, kw_only=True):
    topic: Annotated[
        str,
        doc(
            "An existing topic: its ID, or `projects/P/topics/T`.",
            pubsub_id("topics"),
            maxLength=600,
        ),
    ] = ""
    subscription: Annotated[
        str,
        doc(
            "In place of `topic`, an existing subscription, which is never changed or deleted:"
            " its ID, or `projects/P/subscriptions/S`.",
            pubsub_id("subscriptions"),
            maxLength=600,
        ),
    ] = ""
    ordered: Annotated[bool, doc("Deliver each ordering key in order.", default=False)] = False
    filter: Annotated[str, doc("Pub/Sub's own filter on message attributes.", maxLength=256)] = ""
    event_format: Annotated[
        str,
        doc(
            "As above, or `cloudevent` to unwrap messages that are CloudEvents already.",
            enum=["knative-gcp", "eventarc", "cloudevent"],
        ),
    ] = ""
    ack_deadline: Annotated[
        str,
        doc(
            "The subscription's ack deadline, from 10s to 10m. The adapter extends it as needed.",
            *_duration_rules(
                f"duration(self) == duration('0s') || {_within(ACK_DEADLINE_RANGE)}",
                "must be between 10s and 10m",
            ),
            default=DEFAULT_ACK_DEADLINE,
            maxLength=64,
        ),
    ] = DEFAULT_ACK_DEADLINE
    retention_duration: Annotated[
        str,
        doc(
            "How long Pub/Sub keeps undelivered messages, from 10m to 744h.",
            *_duration_rules(_within(RETENTION_RANGE), "must be between 10m and 744h (31 days)"),
            default=DEFAULT_RETENTION,
            maxLength=64,
        ),
    ] = DEFAULT_RETENTION
    retain_acked_messages: Annotated[bool, doc("Keep delivered messages for as long, too.")] = False

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "has(self.topic) != has(self.subscription)",
            "give either topic or subscription",
            "topic",
        ),
        Rule(
            "!has(self.subscription) || !has(self.filter)",
            "an existing subscription keeps its own filter; use spec.filters",
            "filter",
        ),
        immutable("topic", "a subscription is bound to its topic for good"),
        immutable("subscription", "its backlog would be left behind"),
        immutable("ordered", "Pub/Sub fixes it when the subscription is made"),
        immutable(
            "filter", "Pub/Sub fixes it when the subscription is made; spec.filters can change"
        ),
    )

    @property
    def ack_deadline_seconds(self) -> int:
        return _clamped(self.ack_deadline, ACK_DEADLINE_RANGE)

    @property
    def retention_seconds(self) -> int:
        return _clamped(self.retention_duration, RETENTION_RANGE)


class CloudPubSubSource(Source, frozen=True, kw_only=True):
    """Sends each message of a Pub/Sub topic to a sink, as a CloudEvent."""

    api: ClassVar[Api] = Api(f"{EVENTS}/v1", "CloudPubSubSource", "cloudpubsubsources")
    spec: SubscriptionSpec


class PullSubscriptionSpec(SubscriptionSpec, frozen=True, kw_only=True):
    adapter_type: Annotated[
        str, doc("The conversion that the owning source asks for.", maxLength=63)
    ] = ""
    mode: Annotated[
        Literal["CloudEventsBinary", "CloudEventsStructured", "PushCompatible"] | None,
        doc("Deprecated and ignored."),
    ] = None

    rules: ClassVar = (immutable("adapterType", "the backlog is in that conversion's format"),)


class Draining(Struct, frozen=True):
    subscription_id: Annotated[str, doc("A subscription to the topic as it was before.")]
    until: Annotated[datetime, doc("When its last message expires, and it is deleted.")]


class PullSubscriptionStatus(SourceStatus, frozen=True, kw_only=True):
    mapped_account: Link = None
    transformer_ca_certs: str = field(default="", name="transformerCACerts")
    transformer_audience: str = ""
    dead_letter_sink_ca_certs: str = field(default="", name="deadLetterSinkCACerts")
    dead_letter_sink_audience: str = ""
    topic_project_id: Annotated[str, doc("The topic's project, where that is another.")] = ""
    retention_seconds: Annotated[int, doc("How long the subscription keeps a message.")] = 0
    adapter: Annotated[str, doc("The Deployment that delivers. Absent while delivery is held.")] = (
        ""
    )
    draining: Annotated[
        tuple[Draining, ...], doc("Older subscriptions, pulled too, after a topic was recreated.")
    ] = ()


class PullSubscription(Source, frozen=True, kw_only=True):
    """A Pub/Sub subscription whose messages go to a sink. Every source makes one."""

    api: ClassVar[Api] = Api(f"{INTERNAL}/v1", "PullSubscription", "pullsubscriptions")
    spec: PullSubscriptionSpec
    status: PullSubscriptionStatus = PullSubscriptionStatus()

    @property
    def served_by(self) -> str:
        return "" if self.deleting else self.status.adapter

    @property
    def autoscaled(self) -> bool:
        return names.AUTOSCALING_CLASS_ANNOTATION in self.metadata.annotations

    @property
    def series(self) -> names.Series:
        """Its metrics go by the name of the source or Channel that it works for."""
        about, channel = self.metadata, names.channel_of(self)
        return names.Series(
            (channel or self.key).namespace,
            about.annotations.get(names.RESOURCE_NAME_ANNOTATION, about.name),
            about.annotations.get(names.RESOURCE_GROUP_ANNOTATION, self.api.resource),
            about.annotations.get(names.SUBSCRIBER_ANNOTATION, "") if channel else "",
        )

    @property
    def conversion(self) -> str:
        """`adapterType` counts only on one that a source or a Channel made."""
        labels = self.metadata.labels
        made = names.SOURCE_NAME_LABEL in labels or names.CHANNEL_NAME_LABEL in labels
        return self.spec.adapter_type if made else "pubsub_pull"
