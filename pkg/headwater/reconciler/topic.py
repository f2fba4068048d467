"""Topic: a Pub/Sub topic, made and deleted as the propagation policy says."""

from datetime import UTC, datetime, timedelta

from headwater.apis.pubsub import SUBSCRIBED, PullSubscription
from headwater.apis.topic import TOPIC_EXISTS, Topic
from headwater.gcp import messages
from headwater.gcp.pubsub import topic_name
from headwater.kube.objects import Key
from headwater.reconciler.access import NOT_PERMITTED, source_of, topic_namespace
from headwater.reconciler.base import Base
from headwater.reconciler.cures import PUBSUB_EDITOR, missing_topic
from headwater.reconciler.owners import owner_of, with_policy_of
from headwater.reconciler.publishers import Publishers
from headwater.runtime.lifecycle import Report
from headwater.runtime.parts import Runnable

_KEPT_FOR_SUCCESSORS = timedelta(hours=1)


def new_controller(base: Base) -> Runnable:
    publishers = Publishers(base)

    def expire() -> None:
        base.pubsub.topics.expire()
        publishers.identities.expire()

    by_id = base.cache.informer(Topic).index(lambda topic: [topic.status.topic_id])

    def missed_by(ps: PullSubscription) -> list[Key]:
        return [topic.key for id in _missed_topics(ps) for topic in by_id[id]]

    builder = publishers.watched(base.builder(Topic, expire)).watches(PullSubscription, missed_by)
    return publishers.fleets.beside(base.build(builder, Topic, TopicSteps(base, publishers)))


def _missed_topics(ps: PullSubscription) -> list[str]:
    """Its topic, if it has no subscription there. The topic may have been deleted."""
    id = ps.status.topic_id
    return [id] if id and ps.status.condition(SUBSCRIBED).status == "False" else []


class TopicSteps:
    conditions = (TOPIC_EXISTS,)

    def __init__(self, base: Base, publishers: Publishers) -> None:
        self._base = base
        self._cloud = base.pubsub.topics
        self._publishers = publishers
        self._missing = base.cache.informer(PullSubscription).index(_missed_topics)

    async def reconcile(self, topic: Topic, report: Report[Topic]) -> None:
        doubted = bool(self._missing[topic.spec.topic]) or self._publishers.miss_the_topic(topic)
        await report.step(
            TOPIC_EXISTS, "TopicReconcileFailed", self._ensure(topic, report, doubted)
        )
        found = report.marks.get(TOPIC_EXISTS)
        refused = found and found.reason == NOT_PERMITTED
        if topic.spec.publisher and report.object.status.topic_id and not refused:
            await self._publishers.serve(report)
        else:
            await self._publishers.withdraw(report)

    async def finalize(self, topic: Topic, report: Report[Topic]) -> bool:
        if not await report.step(TOPIC_EXISTS, "TopicDeleteFailed", self._remove(topic)):
            return False
        releasing = self._publishers.identities.release(topic)
        return await report.step(TOPIC_EXISTS, "WorkloadIdentityDeleteFailed", releasing)

    async def _ensure(self, topic: Topic, report: Report[Topic], doubted: bool) -> None:
        base, id = self._base, topic.spec.topic
        base.permit(topic, id)
        base.pin_defaults(report)
        project = base.project_of(topic)
        name = topic_name(project, id)
        with base.cures.needing(PUBSUB_EDITOR, project):
            # One that is new to us is not worth a listing.
            look = self._cloud.find if topic.status.topic_id and not doubted else self._cloud.read
            if await look(name) is None:
                if topic.spec.propagation_policy == "NoCreateNoDelete":
                    raise missing_topic(project, id)
                desired = messages.Topic(name=name, labels=base.mark(topic).labels)
                if regions := base.residency.get().regions:
                    desired.message_storage_policy.allowed_persistence_regions.extend(regions)
                if topic.status.topic_id:
                    # Publishers resume before successors exist, which then seek back.
                    desired.message_retention_duration.FromTimedelta(_KEPT_FOR_SUCCESSORS)
                await self._cloud.create(name, desired)
                report.set(made_time=datetime.now(UTC))
                if topic.status.topic_id:
                    note = f"Topic {id} was missing, and has been made again"
                    base.recorder.warning(topic, "TopicRecreated", note)
        report.set(topic_id=id)

    async def _remove(self, topic: Topic) -> None:
        topic = with_policy_of(await owner_of(self._base, topic), topic)
        base, mark = self._base, self._base.mark(topic)
        if not base.may_have_resources(topic):
            return
        project = base.project_of(topic)
        name = topic_name(project, topic.spec.topic)
        with base.cures.releasing(topic, PUBSUB_EDITOR, project):
            if topic.spec.propagation_policy != "CreateDelete":
                await mark.take_off(self._cloud, name)
            elif _named_after_its_source(topic):
                await mark.dispose_of(self._cloud, name)
            elif (live := await self._cloud.read(name)) is not None:
                if mark.is_in(live.labels):
                    await mark.dispose_of(self._cloud, name)
                else:
                    note = f"Topic {topic.spec.topic} was not made by this object, and is kept"
                    base.recorder.normal(topic, "TopicKept", note)


def _named_after_its_source(topic: Topic) -> bool:
    """knative-gcp marked nothing, but it put the source's namespace and uid in the ID."""
    source, id = source_of(topic), topic.spec.topic
    in_namespace = topic_namespace(id) == topic.metadata.namespace
    return source is not None and in_namespace and id.endswith(f"_{source.uid}")
