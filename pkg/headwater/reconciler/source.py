"""The steps that every source shares. A kind adds a `Feed` or a `Producer`, and little else."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

from headwater.apis import duration
from headwater.apis.common import EventAttributes, Identity, Source
from headwater.apis.names import SOURCE_PREFIX
from headwater.apis.pubsub import (
    SUBSCRIBED,
    PullSubscription,
    PullSubscriptionSpec,
    SubscriptionSpec,
)
from headwater.gcp.pubsub import subscription_name
from headwater.reconciler.access import NOT_PERMITTED
from headwater.reconciler.base import Base
from headwater.reconciler.children import Children, require_ready
from headwater.reconciler.cures import PUBSUB_EDITOR
from headwater.runtime.lifecycle import NotReady, Report
from headwater.runtime.wiring import Controller

PULL_SUBSCRIPTION_READY = "PullSubscriptionReady"
_FOLLOWED = "sink", "ce_overrides", "transformer", "delivery", "filters", "event_format", "suspend"
_FIXED = "subscription", "ordered", "filter"
_MIRRORED = (
    "sink_uri",
    "sink_ca_certs",
    "sink_audience",
    "transformer_uri",
    "dead_letter_sink_uri",
    "auth",
)
_PASSED_ON = "Delivering", "SubscriptionVerified", "WorkloadIdentityConfigured", "Autoscaled"
_PATIENCE_SECONDS = 3


class Feed[S: Source](ABC):
    """A kind of source whose topic is there already. It only needs a PullSubscription."""

    kind: type[S]
    conversion: ClassVar[str]

    def __init__(self, base: Base) -> None:
        self.base = base
        self._pulls = Children(base, PullSubscription)

    @abstractmethod
    def topic(self, source: S) -> str:
        """The topic to subscribe to."""

    def events(self, source: S) -> Iterable[EventAttributes]:
        """What the sink will get, if not plain Pub/Sub events. The status names the project."""
        return ()

    async def permit(self, report: Report[S]) -> None:
        """Raise `NotReady` unless `config-access` allows all that the source would use."""
        self.base.permit(report.object, self.topic(report.object))

    def controller(self) -> Controller:
        builder = self.base.builder(self.kind).owns(PullSubscription)
        return self.base.build(builder, self.kind, self, _PATIENCE_SECONDS)

    @property
    def conditions(self) -> tuple[str, ...]:
        return (PULL_SUBSCRIPTION_READY,)

    async def reconcile(self, source: S, report: Report[S]) -> None:
        if await report.step(PULL_SUBSCRIPTION_READY, "PubSubReconcileFailed", self._admit(report)):
            await self._subscribe(report)

    async def finalize(self, source: S, report: Report[S]) -> bool:
        removal = self._unsubscribe(source)
        return await report.step(PULL_SUBSCRIPTION_READY, "PullSubscriptionDeleteFailed", removal)

    async def _admit(self, report: Report[S]) -> None:
        source = report.object
        if not source.status.identity and (child := self._pulls.of(source)):
            # The child holds the defaults as they were, whoever resolved them.
            report.set(identity=child.spec.identity())
            if not source.spec.project and child.status.project_id:
                report.set(project_id=child.status.project_id)
            spec, adopted = source.spec, bool(source.status.conditions)
            if (
                adopted
                and isinstance(spec, SubscriptionSpec)
                and child.spec.retention_seconds > spec.retention_seconds
            ):
                report.set(adopted_retention=spec.retention_duration)
        try:
            await self.permit(report)
        except NotReady as refusal:
            if refusal.reason == NOT_PERMITTED and (running := self._pulls.of(source)):
                await self._pulls.ensure(source, running.spec, {"suspend": True})
            raise
        self.base.pin_defaults(report)

    async def _unsubscribe(self, source: S) -> None:
        await self._pulls.remove(source)
        # A child that was deleted by itself has left the subscription for the next.
        status, pubsub = source.status, self.base.pubsub
        made = status.subscription_id.startswith(f"{SOURCE_PREFIX}_{source.metadata.namespace}_")
        if (
            made
            and not getattr(source.spec, "subscription", "")
            and not self._pulls.is_taken(source)
        ):
            name = subscription_name(self.base.project_of(source), status.subscription_id)
            with self.base.cures.releasing(source, PUBSUB_EDITOR, status.project_id):
                await self.base.mark(source).dispose_of(pubsub.subscriptions, name)

    async def _subscribe(self, report: Report[S]) -> bool:
        """Whether a subscription now keeps what is published, be it delivered yet or not."""
        await report.step(
            PULL_SUBSCRIPTION_READY, "PullSubscriptionCreateFailed", self._pull(report)
        )
        child = self._pulls.of(report.object)
        return bool(
            child and not child.deleting and child.status.condition(SUBSCRIBED).status == "True"
        )

    async def _pull(self, report: Report[S]) -> None:
        source = report.object
        fixed = _pick(source.spec, _FIXED) if isinstance(source.spec, SubscriptionSpec) else {}
        new = PullSubscriptionSpec(
            sink=source.spec.sink,
            topic=self.topic(source),
            adapter_type=self.conversion,
            **fixed,
            **inherited(source),
        )
        child = await self._pulls.ensure(source, new, _editable(report))
        if child.status.observed_generation == child.metadata.generation:
            report.set(**_pick(child.status, _MIRRORED))
        for field in ("topic_id", "subscription_id"):
            report.set(**{field: getattr(child.status, field) or getattr(source.status, field)})
        report.set(ce_attributes=tuple(self.events(report.object)) or child.status.ce_attributes)
        for type in _PASSED_ON:
            if (found := child.status.condition(type)).last_transition_time:
                report.mark(type, found.status, found.reason, found.message)
            else:
                report.clear(type)
        require_ready(child)


def inherited(source: Source) -> dict[str, Any]:
    """The fields that a child gets once, from what its source has pinned."""
    identity = source.status.identity or Identity()
    return {
        "project": source.status.project_id,
        "service_account_name": identity.service_account_name,
        "secret": identity.secret,
    }


def _pick(struct: object, fields: Iterable[str]) -> dict[str, Any]:
    return {field: getattr(struct, field) for field in fields}


def _editable[S: Source](report: Report[S]) -> dict[str, Any]:
    """The fields of its PullSubscription that follow a source's spec."""
    spec = report.object.spec
    fields: dict[str, Any] = _pick(spec, _FOLLOWED)
    if isinstance(spec, SubscriptionSpec):
        fields["ack_deadline"] = _spelled(spec.ack_deadline, spec.ack_deadline_seconds)
        fields["retain_acked_messages"] = spec.retain_acked_messages
        # knative-gcp never passed the retention on, and shortening it discards backlog.
        if report.object.status.adopted_retention != spec.retention_duration:
            report.set(adopted_retention="")
            fields["retention_duration"] = _spelled(spec.retention_duration, spec.retention_seconds)
    return fields


def _spelled(written: str, effective: int) -> str:
    """As the user wrote it, unless that is out of range, as knative-gcp let it be."""
    return written if duration.seconds(written) == effective else f"{effective}s"
