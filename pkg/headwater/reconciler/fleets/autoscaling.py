"""Has KEDA scale the adapter of a source that has its annotations, by the source's backlog.

KEDA has deprecated its Pub/Sub scaler, so its Prometheus scaler asks Cloud Monitoring. Whenever
KEDA cannot do its job, the adapter runs all the same, unless somebody has paused KEDA.
"""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self
from urllib.parse import quote

from headwater.apis import keda
from headwater.apis.keda import ScaledObject, TriggerAuthentication
from headwater.apis.pubsub import PullSubscription
from headwater.kube.client import Client
from headwater.kube.errors import ApiError, Conflict, NotFound
from headwater.kube.kinds import Deployment
from headwater.kube.kinds.common import LocalObjectReference
from headwater.kube.objects import Key, Metadata, Resource, Scope
from headwater.reconciler.cures import command
from headwater.reconciler.fleets.resources import own_name
from headwater.reconciler.fleets.settings import MAX_REPLICAS
from headwater.reconciler.upkeep import Upkeep
from headwater.runtime.cache import Cache
from headwater.runtime.election import Lease
from headwater.runtime.lifecycle import NotReady, Report
from headwater.runtime.parts import Stage
from headwater.runtime.store import Change

AUTOSCALED = "Autoscaled"
LOOK_AGAIN_SECONDS = 10.0

_KINDS: tuple[type[Resource], ...] = ScaledObject, TriggerAuthentication
_BACKLOG = "pubsub_googleapis_com:subscription_num_undelivered_messages"
_MONITORING = "https://monitoring.googleapis.com/v1/projects/{}/location/global/prometheus"
_MIN_SCALE = "autoscaling.knative.dev/minScale"
_PAUSED = "AutoscalerPaused"
_OPERATORS_LEASE = Scope(name="operator.keda.sh")
_LONGEST_SILENCE = timedelta(minutes=1)  # It is renewed every 2 s, but clocks differ.
# Never a tenant's Secret: a credential file can make its reader send any file of its own to any
# address, and KEDA's token reads every Secret in the cluster.
_KEDAS_IDENTITY = keda.TriggerAuthenticationSpec(pod_identity=keda.PodIdentity("gcp"))


class Scale(NamedTuple):
    least: int
    most: int
    polling_interval: int
    cooldown_period: int
    backlog: int

    @classmethod
    def of(cls, ps: PullSubscription) -> Self:
        """Admission refuses bad values, but knative-gcp stored some."""

        def number(annotation: str, default: int, least: int) -> int:
            text = ps.metadata.annotations.get(annotation, str(default))
            if not re.fullmatch("[0-9]{1,9}", text) or int(text) < least:
                message = f"The annotation {annotation} must be a whole number, at least {least}"
                raise NotReady(message, "InvalidAutoscaling")
            return int(text)

        if (least := number(_MIN_SCALE, 0, 0)) > MAX_REPLICAS:
            message = f"The annotation {_MIN_SCALE} must be at most {MAX_REPLICAS}"
            raise NotReady(message, "InvalidAutoscaling")
        return cls(
            least,
            number("autoscaling.knative.dev/maxScale", 1, max(1, least)),
            number("keda.autoscaling.knative.dev/pollingInterval", 15, 5),
            number("keda.autoscaling.knative.dev/cooldownPeriod", 120, 15),
            number("keda.autoscaling.knative.dev/subscriptionSize", 100, 5),
        )


class _Operator:
    """KEDA's, known by its Lease. One that has never been seen to have a Lease is trusted."""

    def __init__(self, kube: Client) -> None:
        self.stopped: bool | None = None
        self._kube = kube
        self._elects = False

    async def look(self) -> bool:
        stopped = bool(self.stopped)
        with suppress(ApiError):
            leases = (await self._kube.list(Lease, _OPERATORS_LEASE)).items
            self._elects = self._elects or bool(leases)
            due = datetime.now(UTC) - _LONGEST_SILENCE
            times = (lease.spec.renew_time for lease in leases)
            stopped = self._elects and not any(t and datetime.fromisoformat(t) > due for t in times)
        self.stopped = stopped
        return stopped


class Autoscalers:
    stage = Stage.ALWAYS

    def __init__(self, cache: Cache, upkeep: Upkeep) -> None:
        self.wake: Callable[[Key], None] = lambda key: None
        self._cache = cache
        self._upkeep = upkeep
        self._deployments = cache.informer(Deployment, upkeep.scope)
        self._watching = False
        self._operator = _Operator(cache.client)

    async def run(self) -> None:
        """Wakes the sources that KEDA scales when its operator stops, or comes back."""
        while True:
            await asyncio.sleep(LOOK_AGAIN_SECONDS)
            was = self._operator.stopped
            if was is not None and await self._operator.look() != was:
                for scaler in self._cache.informer(ScaledObject, self._upkeep.scope):
                    self._hear(Change(scaler, scaler))

    async def ensure(self, report: Report[PullSubscription], proven: bool) -> None:
        """It is not scaled to zero until `proven` to work, as then nothing would say if it did."""
        ps, floor = report.object, 1
        try:
            scale = Scale.of(ps)
            floor = max(1, scale.least)
            await self._ensure(ps, scale if proven else scale._replace(least=floor))
        except NotReady as cause:
            report.mark(AUTOSCALED, cause.status, cause.reason or "AutoscalerFailed", str(cause))
            if cause.retry:
                report.again(LOOK_AGAIN_SECONDS)
            deployment = self._deployments.get(Key(ps.metadata.namespace, ps.served_by))
            if deployment and (deployment.spec.replicas or 0) < floor and cause.reason != _PAUSED:
                await self._cache.client.patch(deployment, {"spec": {"replicas": floor}})
        else:
            report.mark(AUTOSCALED, "True")

    async def withdraw(self, report: Report[PullSubscription]) -> None:
        """While delivery is held, the backlog would only bring pods with nothing to do."""
        report.clear(AUTOSCALED)
        with suppress(ApiError):
            await self._watch()
        scalers = self._cache.informer(ScaledObject, self._upkeep.scope)
        if (scaler := scalers.get(_key(report.object))) and not scaler.deleting:
            await self._cache.client.delete(scaler)

    async def _ensure(self, ps: PullSubscription, scale: Scale) -> None:
        key = _key(ps)
        about = Metadata(key.name, key.namespace, owner_references=(ps.as_controller(),))
        try:
            await self._watch()
            if self._operator.stopped is None:
                await self._operator.look()
            if not self._deployments.get(Key(key.namespace, ps.served_by)):
                # KEDA's webhook refuses a ScaledObject whose target is missing.
                raise NotReady(f"Waiting for {ps.served_by}", "AutoscalerPending", "Unknown")
            await self._upkeep.ensure(TriggerAuthentication(metadata=about, spec=_KEDAS_IDENTITY))
            scaler = await self._upkeep.ensure(ScaledObject(metadata=about, spec=_spec(ps, scale)))
        except NotFound:
            raise NotReady(
                f"The cluster does not serve {ScaledObject.api.api_version}. Events flow, and"
                " the adapter is scaled as soon as KEDA 2 is installed: see https://keda.sh",
                "KedaNotInstalled",
                retry=True,
            ) from None
        except Conflict:
            raise
        except ApiError as refusal:
            raise NotReady(f"KEDA's objects cannot be made: {refusal}", retry=True) from None
        look = command("kubectl", "describe", "scaledobject", key.name, "-n", key.namespace)
        # KEDA leaves all three of these Ready.
        if scaler.deleting:
            raise NotReady(f"Its ScaledObject is being deleted. If this lasts: {look}")
        if scaler.status.condition("Paused").status == "True":
            raise NotReady(f"An annotation has paused its ScaledObject. See which: {look}", _PAUSED)
        if self._operator.stopped:
            find = command("kubectl", "get", "pods", "-A", "-l", "app=keda-operator")
            raise NotReady(f"KEDA's operator has stopped renewing its Lease. See why: {find}")
        match scaler.status.condition("Ready"):
            case failure if failure.status == "False":
                raise NotReady(
                    f"KEDA cannot scale the adapter ({failure.message}). Its operator needs"
                    f" roles/monitoring.viewer in {ps.status.project_id}. See why: {look}"
                )
            case unknown if unknown.status == "Unknown":
                message = f"Waiting for KEDA. If this lasts: {look}"
                raise NotReady(message, "AutoscalerPending", "Unknown")

    async def _watch(self) -> None:
        """Only from the first source that wants KEDA, which most clusters do not have."""
        informers = [self._cache.informer(kind, self._upkeep.scope) for kind in _KINDS]
        if not self._watching:
            self._watching = True
            for informer in informers:
                informer.subscribe(self._hear)
        for informer in informers:
            await informer.usable()

    def _hear(self, change: Change[Resource]) -> None:
        about = change.latest.metadata
        if owner := about.controller:
            self.wake(Key(about.namespace, owner.name))


def _key(ps: PullSubscription) -> Key:
    """Short enough for KEDA, which puts `keda-hpa-` before it and uses that as a label."""
    return Key(ps.metadata.namespace, own_name("pull", ps))


def _spec(ps: PullSubscription, scale: Scale) -> keda.ScaledObjectSpec:
    status = ps.status
    backlogs = " or ".join(
        f'{_BACKLOG}{{monitored_resource="pubsub_subscription",'
        f"project_id={json.dumps(status.project_id)},subscription_id={json.dumps(id)}}}"
        for id in (status.subscription_id, *(old.subscription_id for old in status.draining))
    )
    settings = {
        "serverAddress": _MONITORING.format(quote(status.project_id, safe=":")),
        "query": f"sum({backlogs})",
        "threshold": str(scale.backlog),
        # Or a backlog that cannot be read would pass for an empty one, and events would wait.
        "ignoreNullValues": "false",
    }
    return keda.ScaledObjectSpec(
        scale_target_ref=LocalObjectReference(ps.served_by),
        triggers=(keda.Trigger("prometheus", settings, LocalObjectReference(_key(ps).name)),),
        min_replica_count=scale.least,
        max_replica_count=scale.most,
        polling_interval=scale.polling_interval,
        cooldown_period=scale.cooldown_period,
    )
