"""The cloud side of a PullSubscription: making its subscription, and keeping it true."""

import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from grpc import StatusCode

from headwater.apis import names
from headwater.apis.common import located
from headwater.apis.pubsub import SUBSCRIBED, Draining, PullSubscription
from headwater.gcp import messages
from headwater.gcp.errors import GoogleError
from headwater.gcp.pubsub import DELETED_TOPIC, subscription_name, topic_name
from headwater.reconciler.access import source_of
from headwater.reconciler.base import Base
from headwater.reconciler.cures import PUBSUB_EDITOR, SLOW_RETRY, command, missing_topic
from headwater.reconciler.owners import owner_of, with_policy_of
from headwater.runtime.lifecycle import NotReady, Report

VERIFIED = "SubscriptionVerified"
_SKIPPED = (
    "The controller may not read the subscription, so its topic, ordering and retention were not"
    " checked, and events name the subscription as their source. roles/pubsub.viewer allows it."
)
MISMATCH = "SubscriptionMismatch"
_STEM_LIMIT = 200  # Long names are cut, by more where a suffix follows.
_RETRY_POLICY = {"minimum_backoff": {"seconds": 1}, "maximum_backoff": {"seconds": 600}}


def is_ours(ps: PullSubscription, id: str) -> bool:
    """By its uid in the name or, for one that a predecessor left, its namespace and name."""
    stem = names.subscription_id(ps).removesuffix(ps.metadata.uid)
    stems = [stem] if source_of(ps) else []
    if names.channel_of(ps) and ps.metadata.namespace == names.SYSTEM_NAMESPACE:
        # `headwater migrate` hands a subscriber one that it made, and knative-gcp's for retries.
        stems = [stem, stem.replace("cre-chs", "cre-sub", 1)]
    return ps.metadata.uid in id or any(id.startswith(each[:_STEM_LIMIT]) for each in stems)


def current_id(ps: PullSubscription) -> str:
    """The status knows best, as names have had other formulas, but only about what is ours."""
    recorded = ps.status.subscription_id
    return recorded if is_ours(ps, recorded) else names.subscription_id(ps)


def draining(ps: PullSubscription) -> list[Draining]:
    return [old for old in ps.status.draining if is_ours(ps, old.subscription_id)]


def successor_id(ps: PullSubscription) -> str:
    """Known before it is made, so that a crash can neither double nor leak it."""
    numbered = re.search(rf"{ps.metadata.uid}_(\d+)$", current_id(ps))
    return names.subscription_id(ps, f"_{int(numbered[1]) + 1 if numbered else 2}")


def _note_topic(report: Report[PullSubscription], name: str) -> None:
    home = report.object.status.project_id
    project, id = located(name, home)
    report.set(topic_id=id, topic_project_id="" if project == home else project)


def _require_same_messages(live: Any, desired: Any) -> None:
    """These cannot be put right without dropping the backlog, which is a person's decision."""
    same = {
        "topic": live.topic.rpartition("/")[2] == desired.topic.rpartition("/")[2],
        "filter": live.filter == desired.filter,
        "ordering": live.enable_message_ordering or not desired.enable_message_ordering,
    }
    if differing := [what for what, equal in same.items() if not equal]:
        delete = command("gcloud", "pubsub", "subscriptions", "delete", live.name)
        message = f"Someone made the subscription anew, with another {' and '.join(differing)}."
        raise NotReady(
            f"{message} Delete it, and it is made rightly: {delete}", MISMATCH, retry=SLOW_RETRY
        )


class Subscriptions:
    def __init__(self, base: Base) -> None:
        self._base = base
        self._cloud = base.pubsub.subscriptions

    async def ensure(self, report: Report[PullSubscription], doubted: bool) -> None:
        """`doubted` means that the adapter's word is newer than our listing."""
        ps = report.object
        settled = ps.status.condition(SUBSCRIBED).status == "True" and not doubted
        look = self._cloud.find if settled else self._cloud.read
        if ps.spec.subscription:
            await self._inspect(report, look)
            return
        _note_topic(report, ps.spec.topic)
        if not ps.status.subscription_id and (owner := await owner_of(self._base, ps)):
            report.set(subscription_id=owner.status.subscription_id)  # What a predecessor left.
            ps = report.object
        with self._base.cures.needing(PUBSUB_EDITOR, ps.status.project_id):
            await self._retire(report)
            live = await look(self._name(ps, current_id(ps))) if ps.status.subscription_id else None
            if live is None:
                live = await self._create(ps, current_id(ps))
                if ps.status.subscription_id:
                    note = f"Subscription {current_id(ps)} had been deleted, and was made again"
                    self._base.recorder.warning(ps, "SubscriptionRecreated", note)
            if live.detached or live.topic == DELETED_TOPIC:
                live = await self._succeed(report, live)
            report.set(subscription_id=live.name.rpartition("/")[2])
            await self._repair(report, live)

    def doubt(self, ps: PullSubscription) -> None:
        self._cloud.forget(self._name(ps, ps.status.subscription_id))

    async def remove(self, ps: PullSubscription) -> None:
        if ps.spec.subscription or not self._base.may_have_resources(ps):
            return
        owner = await owner_of(self._base, ps)
        ps = with_policy_of(owner, ps)
        ours = {successor_id(ps), current_id(ps), *(old.subscription_id for old in draining(ps))}
        if owner and is_ours(ps, known := owner.status.subscription_id):
            # The backlog is the source's. If that lives on, so does this, for the next child.
            ours = ours | {known} if owner.deleting else ours - {known}
        with self._base.cures.releasing(ps, PUBSUB_EDITOR, self._base.project_of(ps)):
            for id in sorted(ours):
                await self._base.mark(ps).dispose_of(self._cloud, self._name(ps, id))

    async def _inspect(
        self, report: Report[PullSubscription], look: Callable[[str], Awaitable[Any]]
    ) -> None:
        """Someone else's subscription, which we may not even be allowed to read."""
        ps = report.object
        project, id = located(ps.spec.subscription, ps.status.project_id)
        with self._base.cures.needing("roles/pubsub.viewer", project):
            try:
                live = await look(self._name(ps, id))
            except GoogleError as error:
                if error.code is not StatusCode.PERMISSION_DENIED:
                    raise
                report.set(subscription_id=id)
                report.mark(VERIFIED, "Unknown", "ChecksSkipped", _SKIPPED)
                return
        if live is None:
            raise NotReady(
                f"Subscription {id} does not exist in {project}. Create it, or correct its name.",
                retry=True,
            )
        if ps.spec.ordered and not live.enable_message_ordering:
            raise NotReady(f"Subscription {id} was made without message ordering", retry=SLOW_RETRY)
        report.set(subscription_id=id, retention_seconds=live.message_retention_duration.seconds)
        report.mark(VERIFIED, "True")
        if live.detached or live.topic == DELETED_TOPIC:
            raise NotReady(
                f"Subscription {id} has lost its topic, and gets no new messages. Make it again.",
                retry=SLOW_RETRY,
            )
        _note_topic(report, live.topic)

    async def _create(self, ps: PullSubscription, id: str) -> Any:
        name = self._name(ps, id)
        try:
            return await self._cloud.create(name, self._desired(ps, name))
        except GoogleError as error:
            if error.code is StatusCode.NOT_FOUND:
                raise missing_topic(*located(ps.spec.topic, ps.status.project_id)) from error
            raise

    async def _succeed(self, report: Report[PullSubscription], old: Any) -> Any:
        """Replace a subscription that gets no new messages, and go on pulling what it holds."""
        ps = report.object
        live = await self._create(ps, successor_id(ps))
        if not old.detached and (reach := live.topic_message_retention_duration.ToTimedelta()):
            # The new topic has kept what was published before there was a successor.
            await self._base.pubsub.seek(live.name, datetime.now(UTC) - reach)
        kept = timedelta(seconds=0 if old.detached else old.message_retention_duration.seconds)
        until = datetime.now(UTC).replace(microsecond=0) + kept
        report.set(draining=(*ps.status.draining, Draining(current_id(ps), until)))
        report.again(kept.total_seconds())
        found = "was detached" if old.detached else "lost its topic, which has been made again"
        note = f"Subscription {current_id(ps)} {found}. {successor_id(ps)} succeeds it"
        self._base.recorder.warning(ps, "SubscriptionReplaced", note)
        return live

    async def _retire(self, report: Report[PullSubscription]) -> None:
        ps, now = report.object, datetime.now(UTC)
        for old in draining(ps):
            if old.until <= now:
                await self._cloud.delete(self._name(ps, old.subscription_id))
        report.set(draining=tuple(old for old in draining(ps) if old.until > now))

    async def _repair(self, report: Report[PullSubscription], live: Any) -> None:
        ps = report.object
        desired = self._desired(ps, live.name)
        _require_same_messages(live, desired)
        longer = live.message_retention_duration.seconds > ps.spec.retention_seconds
        adopting = ps.status.first_ready_time is None and not self._base.mark(ps).is_in(live.labels)
        keeping = longer and (adopting or ps.status.adopted_retention == ps.spec.retention_duration)
        report.set(
            adopted_retention=ps.spec.retention_duration if keeping else "",
            retention_seconds=(live if keeping else desired).message_retention_duration.seconds,
        )
        drifted = {
            "ack_deadline_seconds": live.ack_deadline_seconds != desired.ack_deadline_seconds,
            "retain_acked_messages": live.retain_acked_messages != desired.retain_acked_messages,
            "message_retention_duration": not keeping
            and live.message_retention_duration != desired.message_retention_duration,
            "expiration_policy": not live.HasField("expiration_policy")
            or live.expiration_policy.HasField("ttl"),
            "retry_policy": not live.HasField("retry_policy"),
            "push_config": bool(live.push_config.push_endpoint),
            "bigquery_config": bool(live.bigquery_config.table),
            "cloud_storage_config": bool(live.cloud_storage_config.bucket),
            "labels": self._base.mark(ps).follows(live.labels),
        }
        desired.labels.update({**live.labels, **desired.labels})
        if fields := [field for field, differs in drifted.items() if differs]:
            await self._cloud.update(live.name, desired, fields)
            edited = ps.status.observed_generation != ps.metadata.generation
            if not (edited or adopting):
                note = f"Subscription {ps.status.subscription_id} had another {', '.join(fields)}"
                self._base.recorder.warning(ps, "SubscriptionRepaired", note)

    def _desired(self, ps: PullSubscription, name: str) -> Any:
        return messages.Subscription(
            name=name,
            topic=topic_name(*located(ps.spec.topic, ps.status.project_id)),
            filter=ps.spec.filter,
            enable_message_ordering=ps.spec.ordered,
            labels=self._base.mark(ps).labels,
            ack_deadline_seconds=ps.spec.ack_deadline_seconds,
            retain_acked_messages=ps.spec.retain_acked_messages,
            message_retention_duration={"seconds": ps.spec.retention_seconds},
            expiration_policy={},  # never
            retry_policy=_RETRY_POLICY,
        )

    def _name(self, ps: PullSubscription, id: str) -> str:
        return subscription_name(self._base.project_of(ps), id)
