"""What an object needs in Google Cloud: that it is there, and that Google may publish to it."""

from collections.abc import Awaitable

from grpc import StatusCode
lazy from google.cloud.scheduler_v1 import Job

from headwater.apis.common import CloudResource, located
from headwater.apis.names import BUILD_TOPIC
from headwater.apis.pubsub import PullSubscription
from headwater.apis.sources import (
    CloudAuditLogsSource,
    CloudBuildSource,
    CloudSchedulerSource,
    CloudStorageSource,
)
from headwater.cli.diagnosis import permissions
from headwater.cli.diagnosis.examination import Examination
from headwater.cli.diagnosis.findings import Finding, broken, ok, unchecked
from headwater.cli.diagnosis.needs import need
from headwater.gcp.errors import GoogleError
from headwater.gcp.pubsub import DELETED_TOPIC, subscription_name, topic_name
from headwater.reconciler.cures import command, create_topic, project_grant
from headwater.reconciler.producer import PUBLISHER_ROLE
from headwater.reconciler.subscriptions import MISMATCH
lazy from headwater.gcp.storage import agent_of
lazy from headwater.reconciler.cloudauditlogssource import audit_filter


async def check_producer(exam: Examination, source: CloudResource, topic: str) -> list[Finding]:
    """`topic` is the full name of the source's own, if it has one."""
    match source:
        case CloudStorageSource():
            return await _seen("bucket", _notification(exam, source, topic))
        case CloudSchedulerSource():
            return await _seen("job", _job(exam, source, topic))
        case CloudAuditLogsSource():
            return await _seen("log sink", _log_sink(exam, source, topic))
        case CloudBuildSource() if project := source.status.project_id:
            builds = topic_name(project, BUILD_TOPIC)
            return await _seen(permissions.LINK, _own_agent(exam, "cloudbuild", builds))
    return []


async def check_topic(
    exam: Examination, link: str, project: str, id: str, maker: CloudResource | None = None
) -> Finding:
    """`maker` is the object whose controller makes the topic, if one does."""
    try:
        if await exam.cloud.look(exam.cloud.pubsub.topics, topic_name(project, id)) is not None:
            return ok(link, f"{topic_name(project, id)} exists")
    except GoogleError as error:
        return unchecked(link, f"topic {id}", error)
    if maker:
        return _awaited(exam, link, f"topic {id} does not exist", maker)
    return broken(link, f"topic {id} does not exist in {project}", create_topic(project, id))


async def check_subscription(exam: Examination, ps: PullSubscription) -> list[Finding]:
    link, project = "subscription", ps.status.project_id
    id = located(ps.spec.subscription, project)[1] or ps.status.subscription_id
    if not id or not project:
        return [_awaited(exam, link, "it has not been made", ps)]
    name = subscription_name(project, id)
    try:
        live = await exam.cloud.look(exam.cloud.pubsub.subscriptions, name)
    except GoogleError as error:
        return [unchecked(link, id, error)]
    delete = command("gcloud", "pubsub", "subscriptions", "delete", name)
    if live is None:
        fault = f"{id} does not exist"
    elif live.detached or live.topic == DELETED_TOPIC:
        fault = f"{id} has lost its topic, and gets no new messages"
    elif live.push_config.push_endpoint:
        pull = "gcloud", "pubsub", "subscriptions", "modify-push-config", name, "--push-endpoint="
        return [broken(link, f"{id} pushes, so it cannot be pulled", command(*pull))]
    elif not ps.spec.subscription and (
        live.topic.rpartition("/")[2] != located(ps.spec.topic, project)[1]
        or live.filter != ps.spec.filter
        or ps.status.condition("Subscribed").reason == MISMATCH
    ):
        message = f"{id} was made anew, unlike the spec. Deleting it discards its backlog"
        return [broken(link, message, delete)]
    else:
        return [ok(link, f"{id} is attached to its topic")]
    if ps.spec.subscription:
        create = "gcloud", "pubsub", "subscriptions", "create", name, "--topic=TOPIC"
        again = "" if live is None else f"{delete.strip('`')} && "
        return [broken(link, fault, again + command(*create).strip("`"))]
    return [_awaited(exam, link, fault, ps)]


def _awaited(exam: Examination, link: str, fault: str, maker: CloudResource) -> Finding:
    """What a controller repairs by itself: at its next resync, or at once if it is restarted."""
    selector = "app.kubernetes.io/component=controller"
    restart = exam.kubectl("rollout restart deployment", exam.system, "-l", selector)
    if maker.ready.status != "True":
        return broken(link, f"{fault}. The controller says why", exam.describe(maker))
    return broken(link, f"{fault}. The controller mends that at its next resync, or now", restart)


async def _seen(link: str, checking: Awaitable[list[Finding]]) -> list[Finding]:
    try:
        return await checking
    except GoogleError as error:
        return [unchecked(link, "it", error)]


async def _notification(exam: Examination, source: CloudStorageSource, topic: str) -> list[Finding]:
    cloud, bucket = exam.cloud, source.spec.bucket
    try:
        number = await cloud.ask(cloud.storage.project_number, bucket)
    except GoogleError as error:
        if error.code is not StatusCode.NOT_FOUND:
            raise
        project = source.status.project_id or source.spec.project or exam.project or "PROJECT"
        create = command(
            "gcloud", "storage", "buckets", "create", f"gs://{bucket}", f"--project={project}"
        )
        return [broken("bucket", f"gs://{bucket} does not exist", create)]
    present = await cloud.ask(cloud.notifications, bucket)
    found = _awaited(exam, "bucket", f"gs://{bucket} has no notification for it", source)
    if topic and any(each.goes_to(topic) for each in present):
        found = ok("bucket", f"gs://{bucket} notifies the topic")
    return [found, *await _agent(exam, "Cloud Storage", agent_of(number), topic)]


async def _job(exam: Examination, source: CloudSchedulerSource, topic: str) -> list[Finding]:
    name = source.status.job_name
    live = await exam.cloud.look(exam.cloud.jobs, name) if name else None
    if live is None:
        found = _awaited(exam, "job", "it does not exist", source)
    elif live.state == Job.State.PAUSED:
        resume = command("gcloud", "scheduler", "jobs", "resume", name)
        found = broken("job", "it is paused", resume)
    elif live.state == Job.State.DISABLED:
        delete = command("gcloud", "scheduler", "jobs", "delete", name)
        found = broken("job", "Google has disabled it. Once deleted, it is made anew", delete)
    elif (live.pubsub_target.topic_name, live.schedule) != (topic, source.spec.schedule):
        found = _awaited(exam, "job", "it has another topic or schedule", source)
    elif live.status.code > 0:  # It is -1 until the first run.
        run = command("gcloud", "scheduler", "jobs", "run", name)
        found = broken("job", f"its last run failed, and sent nothing: {live.status.message}", run)
    else:
        found = ok("job", f"{name} is enabled")
    return [found, *await _seen(permissions.LINK, _own_agent(exam, "cloudscheduler", topic))]


async def _log_sink(exam: Examination, source: CloudAuditLogsSource, topic: str) -> list[Finding]:
    link, id = "log sink", source.status.stackdriver_sink
    name = f"projects/{source.status.project_id}/sinks/{id}"
    if (live := await exam.cloud.look(exam.cloud.sinks, name) if id else None) is None:
        return [_awaited(exam, link, "it does not exist", source)]
    found = ok(link, f"{id} exports to the topic")
    if live.disabled:
        found = _awaited(exam, link, f"{id} is disabled", source)
    elif live.exclusions or (live.destination, live.filter) != (
        f"pubsub.googleapis.com/{topic}",
        audit_filter(source.spec),
    ):
        found = _awaited(exam, link, f"{id} has another destination or filter", source)
    writer = live.writer_identity.removeprefix("serviceAccount:")
    return [found, *await _agent(exam, "Cloud Logging", writer, topic)]


async def _own_agent(exam: Examination, service: str, topic: str) -> list[Finding]:
    """One that Google gives a role on the project when its API is enabled."""
    if not topic:
        return []
    project = located(topic, "")[0]
    number = await exam.cloud.ask(exam.cloud.rights.project_number, project)
    email = f"service-{number}@gcp-sa-{service}.iam.gserviceaccount.com"
    wanted = need(f"roles/{service}.serviceAgent", "pubsub.topics", "publish", project, topic)
    who = f"Cloud {service.removeprefix('cloud').title()}"
    cure = project_grant(project, email, wanted.role)
    return [await permissions.holds(exam.cloud, who, email, wanted, cure)]


async def _agent(exam: Examination, who: str, email: str, topic: str) -> list[Finding]:
    if not topic:
        return []
    wanted = need(PUBLISHER_ROLE, "pubsub.topics", "publish", located(topic, "")[0], topic)
    return [await permissions.holds(exam.cloud, who, email, wanted)]
