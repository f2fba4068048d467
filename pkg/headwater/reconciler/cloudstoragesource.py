"""CloudStorageSource: a notification on the bucket, known by the topic that it publishes to."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from grpc import StatusCode

from headwater.apis.common import EventAttributes
from headwater.apis.sources import CloudStorageSource
from headwater.events import catalog
from headwater.gcp.errors import GoogleError
from headwater.gcp.inventory import ignoring
from headwater.gcp.storage import PAYLOAD_FORMAT, Notification, Storage, agent_of
from headwater.reconciler.access import NOT_PERMITTED, Access
from headwater.reconciler.base import Base
from headwater.reconciler.cures import SLOW_RETRY, command, grant
from headwater.reconciler.marks import abandons
from headwater.reconciler.producer import PUBLISHER_ROLE, Producer
from headwater.runtime.lifecycle import NotReady, Report
from headwater.runtime.parts import Runnable

OVERLAP = timedelta(minutes=1)
"""A new notification takes up to 30 s to start, so the one that it replaces stays this long."""

_PER_EVENT_TYPE, _PER_BUCKET = 10, 100


def new_controller(base: Base) -> Runnable:
    return BucketNotification(base).controller()


class BucketNotification(Producer[CloudStorageSource]):
    kind = CloudStorageSource
    conversion = "storage"
    noun = "Notification"
    failure = "NotificationReconcileFailed"
    role = "roles/storage.admin"

    def __init__(self, base: Base) -> None:
        super().__init__(base)
        self._storage = Storage(base.credentials)
        base.closing.callback(self._storage.close)

    def events(self, source: CloudStorageSource) -> list[EventAttributes]:
        bucket = catalog.bucket_source(source.spec.bucket)
        types = source.spec.event_types or catalog.STORAGE_TYPES.values()
        return [EventAttributes(type, bucket) for type in dict.fromkeys(types)]

    def expire(self) -> None:
        super().expire()
        self._storage.expire()

    async def permit(self, report: Report[CloudStorageSource]) -> None:
        await super().permit(report)
        with self.base.cures.needing(self.role, self.base.project_of(report.object)):
            await self._permit_bucket(report, fresh=not report.object.status.bucket_project_number)

    async def ensure(self, report: Report[CloudStorageSource]) -> None:
        source, bucket = report.object, report.object.spec.bucket
        refusal = await self._let_agent_publish(source)
        async with self._storage.holding(bucket):
            ours = await self._ours(source, fresh=False)
            if not any(_fits(n, source) for n in ours):
                # The name may have passed to a bucket of another project.
                await self._permit_bucket(report, fresh=True)
                ours = await self._add(report, refusal)
            fitting = [n for n in ours if _fits(n, source)]
            kept = min(fitting, key=lambda n: n.id != source.status.notification_id)
            report.set(notification_id=kept.id)
            overlapping = len(fitting) < len(ours) and _overlaps(report)
            for extra in fitting if overlapping else ours:
                if extra is not kept:
                    await self._storage.remove(bucket, extra.id)
            if len(fitting) > 1:
                self.found(source, f"Bucket {bucket} had the notification twice")
        if not overlapping:
            report.set(overlap_ends=None)

    async def remove(self, source: CloudStorageSource) -> None:
        if not abandons(source):
            async with self._storage.holding(source.spec.bucket):
                for notification in await self._ours(source, fresh=True):
                    await self._storage.remove(source.spec.bucket, notification.id)

    async def _ours(self, source: CloudStorageSource, fresh: bool) -> list[Notification]:
        with ignoring(StatusCode.NOT_FOUND):
            found = await self._storage.notifications(source.spec.bucket, fresh)
            return [n for n in found if n.goes_to(self.topic_name(source))]
        return []

    async def _add(self, report: Report[CloudStorageSource], refusal: str) -> list[Notification]:
        source, spec = report.object, report.object.spec
        ours = await self._ours(source, fresh=True)
        if any(_fits(n, source) for n in ours):
            return ours
        _require_room(source, await self._storage.notifications(spec.bucket), editing=bool(ours))
        topic = self.topic_name(source)
        try:
            await self._storage.add(spec.bucket, topic, _types(source), spec.object_name_prefix)
        except GoogleError as error:
            if error.code is not StatusCode.PERMISSION_DENIED:
                raise
            bind = grant(topic, _agent(source), PUBLISHER_ROLE)
            cure = (
                f"Cloud Storage must be able to publish to the topic: {bind}. {refusal}"
                if refusal
                else f"A new grant can take minutes to work. If this lasts,"
                f" the controller lacks {self.role} on the bucket."
            )
            raise NotReady(
                f"The notification was refused: {error.message} {cure}", retry=True
            ) from error
        report.set(overlap_ends=None)
        if not ours:
            self.found(source, f"The notification on bucket {spec.bucket} was missing")
        return await self._ours(source, fresh=True)

    async def _let_agent_publish(self, source: CloudStorageSource) -> str:
        """Why it could not be granted. It may have the role on the whole project, so we go on."""
        try:
            if not source.status.notification_id:
                with ignoring(StatusCode.PERMISSION_DENIED):
                    await self._storage.service_agent(source.status.bucket_project_number)
            await self.let_publish(source, _agent(source))
        except NotReady as refusal:
            return str(refusal)
        return ""

    async def _permit_bucket(self, report: Report[CloudStorageSource], fresh: bool) -> None:
        bucket, access = report.object.spec.bucket, self.base.access_of(report.object)
        named = access.allows("buckets", bucket)
        try:
            if fresh:
                report.set(bucket_project_number=await self._storage.project_number(bucket))
        except GoogleError as error:
            if error.code is StatusCode.NOT_FOUND:
                create = command("gcloud", "storage", "buckets", "create", f"gs://{bucket}")
                message = f"Bucket {bucket} does not exist. Create it: {create}"
                raise NotReady(message, self.failure, retry=True) from error
            if named or error.code is not StatusCode.PERMISSION_DENIED:
                raise
            why = f", as the controller cannot see whose it is (it needs {self.role} there)"
            raise NotReady(
                str(access.refusal("buckets", bucket, why)), NOT_PERMITTED, retry=True
            ) from error
        if not named and not await self._is_in_any(access, report.object):
            report.set(bucket_project_number="")  # The name may yet pass to a bucket of ours.
            raise access.refusal("buckets", bucket, ", which is in another project")

    async def _is_in_any(self, access: Access, source: CloudStorageSource) -> bool:
        """Storage names a project by number, which shows in the address of its agent."""
        unseen = None
        for kind, _, project in (entry.partition("/") for entry in access.patterns("buckets")):
            try:
                if kind == "projects" and _agent(source).endswith(
                    f":{await self._storage.service_agent(project)}"
                ):
                    return True
            except GoogleError as error:
                unseen = GoogleError(
                    error.code, f"Cannot look up the project {project}: {error.message}"
                )
        if unseen:
            raise unseen
        return False


def _agent(source: CloudStorageSource) -> str:
    return f"serviceAccount:{agent_of(source.status.bucket_project_number)}"


def _types(source: CloudStorageSource) -> frozenset[str]:
    """Never empty, which would mean types that we cannot convert as well."""
    wanted = source.spec.event_types
    return frozenset(n for n, type in catalog.STORAGE_TYPES.items() if type in wanted or not wanted)


def _fits(notification: Notification, source: CloudStorageSource) -> bool:
    found = notification.event_types, notification.object_name_prefix, notification.payload_format
    return found == (_types(source), source.spec.object_name_prefix, PAYLOAD_FORMAT)


def _overlaps(report: Report[CloudStorageSource]) -> bool:
    """Whether outdated notifications are still needed."""
    now = datetime.now(UTC)
    ends = report.object.status.overlap_ends or now + OVERLAP
    if now < ends:
        report.set(overlap_ends=ends)
        report.again((ends - now).total_seconds())
    return now < ends


def _require_room(source: CloudStorageSource, present: list[Notification], editing: bool) -> None:
    uses = Counter(type for n in present for type in n.event_types or catalog.STORAGE_TYPES)
    full = sorted(type for type in _types(source) if uses[type] >= _PER_EVENT_TYPE)
    if full or len(present) >= _PER_BUCKET:
        bucket = source.spec.bucket
        limit = f"{_PER_EVENT_TYPE} for {', '.join(full)}" if full else _PER_BUCKET
        waits = " The edit waits, and the old notification stays in force." if editing else ""
        look = command("gcloud", "storage", "buckets", "notifications", "list", f"gs://{bucket}")
        message = (
            f"Bucket {bucket} is at its limit of notifications ({limit}).{waits} Remove one: {look}"
        )
        raise NotReady(message, retry=SLOW_RETRY)
