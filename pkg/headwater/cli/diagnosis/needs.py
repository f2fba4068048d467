"""The Google permissions that each object asks of the controllers."""

from collections.abc import Iterator
from typing import NamedTuple

from headwater.apis.channel import Channel
from headwater.apis.common import CloudResource, Source, located
from headwater.apis.names import BUILD_TOPIC
from headwater.apis.pubsub import PullSubscription
from headwater.apis.sources import (
    CloudAuditLogsSource,
    CloudBuildSource,
    CloudSchedulerSource,
    CloudStorageSource,
)
from headwater.apis.topic import Topic
from headwater.gcp.iam import account_name
from headwater.gcp.pubsub import topic_name
from headwater.kube.objects import Resource
from headwater.reconciler.access import topic_namespace
from headwater.reconciler.cures import PUBSUB_EDITOR
lazy from headwater.reconciler.cloudauditlogssource import AuditSink
lazy from headwater.reconciler.cloudschedulersource import SchedulerJob
lazy from headwater.reconciler.cloudstoragesource import BucketNotification

_UPKEEP = "create get update delete"
_POLICY = "getIamPolicy setIamPolicy"
_PULLS, _TOPICS = PullSubscription.api.kind, Topic.api.kind


class Need(NamedTuple):
    role: str
    """The one to grant. Any other with the same permissions will do."""
    permissions: tuple[str, ...]
    project: str
    resource: str
    """The project itself, or what else the permissions are used on."""


def need(role: str, subject: str, verbs: str, project: str, resource: str = "") -> Need:
    permissions = tuple(f"{subject}.{verb}" for verb in verbs.split())
    return Need(role, permissions, project, resource or f"projects/{project}")


def project_of(obj: Resource, default: str) -> str:
    if isinstance(obj, CloudResource):
        project = obj.status.project_id or obj.spec.project or default
        return located(getattr(obj.spec, "subscription", ""), project)[0]
    return (obj.status.project_id if isinstance(obj, Channel) else "") or default


def account_project(email: str) -> str:
    return email.partition("@")[2].partition(".")[0]


def needs_of(obj: Resource, project: str) -> Iterator[tuple[str, Need]]:
    """Each with the kind whose controller has it. Those of parts yet to be made are included."""
    own = obj.api.kind
    match obj:
        case CloudStorageSource():
            bucket = f"projects/_/buckets/{obj.spec.bucket}"
            role = BucketNotification.role
            yield own, need(role, "storage.buckets", "get update", project, bucket)
        case CloudSchedulerSource():
            yield own, need(SchedulerJob.role, "cloudscheduler.jobs", _UPKEEP, project)
        case CloudAuditLogsSource():
            yield own, need(AuditSink.role, "logging.sinks", _UPKEEP, project)
            yield own, need("roles/pubsub.admin", "pubsub.topics", _POLICY, project)
        case Topic() if obj.spec.propagation_policy == "NoCreateNoDelete":
            topic = topic_name(project, obj.spec.topic)
            yield own, need("roles/pubsub.viewer", "pubsub.topics", "get", project, topic)
        case Topic():
            deletes = obj.spec.propagation_policy == "CreateDelete"
            verbs = _UPKEEP if deletes else "create get update"
            yield own, need(PUBSUB_EDITOR, "pubsub.topics", verbs, project)
    if isinstance(obj, CloudStorageSource | CloudSchedulerSource | CloudAuditLogsSource | Channel):
        yield _TOPICS, need(PUBSUB_EDITOR, "pubsub.topics", _UPKEEP, project)
    if isinstance(obj, Source | Channel):
        yield from ((_PULLS, each) for each in _subscribing(obj, project))
    if isinstance(obj, Source) and own != _PULLS and not getattr(obj.spec, "subscription", ""):
        # Its finalizer removes a subscription that its part has left behind.
        yield own, need(PUBSUB_EDITOR, "pubsub.subscriptions", "get delete", project)
    if isinstance(obj, PullSubscription | Topic) and (link := obj.status.mapped_account):
        role, home = "roles/iam.serviceAccountAdmin", account_project(link.email)
        yield own, need(role, "iam.serviceAccounts", _POLICY, home, account_name(link.email))


def _subscribing(obj: Source | Channel, project: str) -> Iterator[Need]:
    delivery = obj.spec.delivery
    if delivery and delivery.dead_letter_sink and (parked := delivery.dead_letter_sink.topic):
        home, id = located(parked, project)
        yield need("roles/pubsub.viewer", "pubsub.topics", "get", home, topic_name(home, id))
    if getattr(obj.spec, "subscription", ""):
        return  # Someone else's, which the controller need not even see.
    yield need(PUBSUB_EDITOR, "pubsub.subscriptions", _UPKEEP, project)
    named = BUILD_TOPIC if isinstance(obj, CloudBuildSource) else getattr(obj.spec, "topic", "")
    home, id = located(named, project)
    topic = topic_name(home, id) if id and not topic_namespace(id) else ""
    yield need("roles/pubsub.subscriber", "pubsub.topics", "attachSubscription", home, topic)
