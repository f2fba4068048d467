"""Resolves a PullSubscription's sink, transformer and dead-letter sink into its status."""

from collections.abc import Awaitable

from grpc import StatusCode

from headwater.apis.common import Auth, located
from headwater.apis.delivery import TOPIC_SCHEME, DeadLetterSink
from headwater.apis.pubsub import PullSubscription
from headwater.gcp.errors import GoogleError
from headwater.gcp.pubsub import topic_name
from headwater.reconciler.base import Base
from headwater.reconciler.cures import command, missing_topic
from headwater.reconciler.destinations import Address, Destinations
from headwater.reconciler.fleets.resources import token_account
from headwater.runtime.lifecycle import Managed, NotReady, Report
from headwater.runtime.tracker import Tracker

SINK_PROVIDED, TRANSFORMER_PROVIDED = "SinkProvided", "TransformerProvided"


class Targets:
    def __init__(self, base: Base, tracker: Tracker) -> None:
        self._base = base
        self._destinations = Destinations(base.kube, tracker, base.options.cluster_domain)
        self._keeping_topics: set[str] = set()

    def expire(self) -> None:
        self._keeping_topics.clear()

    async def keeps(self, topic: str) -> bool:
        """A topic with no subscription and no retention accepts messages, and drops them."""
        pubsub = self._base.pubsub
        keeps = await pubsub.has_subscription(topic)
        if not keeps and (live := await pubsub.topics.read(topic)) is not None:
            keeps = live.HasField("message_retention_duration")
        (self._keeping_topics.add if keeps else self._keeping_topics.discard)(topic)
        return keeps

    async def resolve(self, report: Report[PullSubscription]) -> None:
        """A destination that does not resolve loses its address, so that events wait in Pub/Sub
        rather than go astray or untransformed."""
        if await report.step(SINK_PROVIDED, "InvalidSink", self._sink(report)):
            await report.step(SINK_PROVIDED, "InvalidDeadLetterSink", self._dead_letter(report))
        else:
            record(report, "dead_letter_sink", Address())
        if report.object.spec.transformer:
            await report.step(TRANSFORMER_PROVIDED, "InvalidTransformer", self._transformer(report))
        else:
            record(report, "transformer", Address())
            report.mark(TRANSFORMER_PROVIDED, "False", "TransformerNil")
        status = report.object.status
        signs = (
            status.sink_audience or status.transformer_audience or status.dead_letter_sink_audience
        )
        report.set(auth=Auth(token_account(report.object)) if signs else None)

    async def _sink(self, report: Report[PullSubscription]) -> None:
        ps = report.object
        await _replace(report, "sink", self._destinations.resolve(ps.spec.sink, ps))

    async def _transformer(self, report: Report[PullSubscription]) -> None:
        ps = report.object
        assert ps.spec.transformer
        await _replace(report, "transformer", self._destinations.resolve(ps.spec.transformer, ps))

    async def _dead_letter(self, report: Report[PullSubscription]) -> None:
        ps = report.object
        wanted = ps.spec.delivery.dead_letter_sink if ps.spec.delivery else None
        await _replace(report, "dead_letter_sink", self._dead_letter_address(ps, wanted))

    async def _dead_letter_address(
        self, ps: PullSubscription, sink: DeadLetterSink | None
    ) -> Address:
        if sink is None:
            return Address()
        if not sink.topic:
            return await self._destinations.resolve(sink, ps)
        home = self._base.project_of(ps)
        self._base.access_of(ps).require_pubsub("topics", sink.topic, home)
        project, id = located(sink.topic, home)
        if (project, id) == located(ps.spec.topic, home):
            raise NotReady("Dead letters would come straight back. Give them a topic of their own.")
        await self._require_keeping(project, id)
        return Address(TOPIC_SCHEME + topic_name(project, id))

    async def _require_keeping(self, project: str, id: str) -> None:
        name = topic_name(project, id)
        # One that we may not look at is not trusted to keep them.
        with self._base.cures.needing("roles/pubsub.viewer", project):
            try:
                keeps = name in self._keeping_topics or await self.keeps(name)
            except GoogleError as error:
                if error.code is StatusCode.NOT_FOUND:
                    raise missing_topic(project, id) from error
                raise
        if not keeps:
            where = f"--topic={name}", f"--project={project}"
            create = command("gcloud", "pubsub", "subscriptions", "create", id, *where)
            message = f"Topic {id} has no subscription, so dead letters would be lost: {create}"
            raise NotReady(message, retry=True)


async def _replace(
    report: Report[PullSubscription], target: str, resolving: Awaitable[Address]
) -> None:
    """Record the new address or none. A passing fault leaves one that the spec still asks for."""
    try:
        record(report, target, await resolving)
    except Exception as error:
        if isinstance(error, NotReady) or report.object.ready.status != "True":
            record(report, target, Address())
        raise


def record[M: Managed](report: Report[M], target: str, address: Address) -> None:
    fields = {"uri": address.url, "ca_certs": address.ca_certs, "audience": address.audience}
    report.set(**{f"{target}_{name}": value for name, value in fields.items()})
