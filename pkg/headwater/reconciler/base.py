"""What all the event controllers of a process share."""

import os
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import loguru

from headwater.apis import names
from headwater.apis.common import CloudResource, Identity, located
from headwater.gcp.channel import Channel
from headwater.gcp.credentials import Credentials
from headwater.gcp.errors import GoogleError
from headwater.gcp.iam import Policies
from headwater.gcp.pubsub import PubSub
from headwater.gcp.quota import Quota
from headwater.kube.client import Client
from headwater.kube.kinds import Namespace
from headwater.kube.objects import Key, Resource
from headwater.reconciler.access import Access, AccessConfig, acting_kind, source_of
from headwater.reconciler.cures import Cures
from headwater.reconciler.marks import Mark
from headwater.reconciler.ready_gauge import ReadyGauge
from headwater.reconciler.settings import AuthConfig, LogLevels, Residency
from headwater.runtime.builder import Builder
from headwater.runtime.cache import Cache
from headwater.runtime.lifecycle import Lifecycle, Managed, Report, Steps
from headwater.runtime.manager import Manager
from headwater.runtime.predicates import intent_changed
from headwater.runtime.process import Misconfigured
from headwater.runtime.recorder import Recorder
from headwater.runtime.settings import ConfigWatcher, Setting
from headwater.runtime.tracker import Tracker
from headwater.runtime.wiring import Controller
from headwater.telemetry.stats import OpenCensusReporter, StatsReporter


@dataclass(frozen=True)
class Options:
    system_namespace: str = names.SYSTEM_NAMESPACE
    project: str = ""
    """The default project. If empty, that of the controller's credentials."""
    cluster_project: str = ""
    """Whose Workload Identity pool the cluster has. If empty, likewise."""
    image: str = "headwater"
    """What adapters run."""
    cluster_domain: str = "cluster.local"
    resync_seconds: float = 300
    lookout_seconds: float = 5
    """Between looks for a deleted topic."""
    workers: int = 16

    @property
    def tracker_lease_seconds(self) -> float:
        return 3 * self.resync_seconds

    @classmethod
    def from_environment(cls, env: Mapping[str, str] = os.environ) -> Self:
        resync = env.get("RESYNC_SECONDS") or str(cls.resync_seconds)
        if not resync.replace(".", "", 1).isdecimal() or float(resync) <= 0:
            raise Misconfigured(f"RESYNC_SECONDS must be a number above zero, not {resync!r}")
        return cls(
            system_namespace=env.get("SYSTEM_NAMESPACE") or cls.system_namespace,
            project=env.get("PROJECT_ID") or cls.project,
            cluster_project=env.get("CLUSTER_PROJECT_ID") or cls.cluster_project,
            image=env.get("HEADWATER_IMAGE") or cls.image,
            cluster_domain=env.get("CLUSTER_DOMAIN") or _searched_domain() or cls.cluster_domain,
            resync_seconds=float(resync),
        )


def _searched_domain() -> str:
    """The cluster's domain, from the `svc.DOMAIN` that the kubelet puts in the search path."""
    with suppress(OSError):
        if found := re.search(
            r"(?m)^search\b.*?\ssvc\.(\S+)", Path("/etc/resolv.conf").read_text()
        ):
            return found[1].rstrip(".")
    return ""


@dataclass(frozen=True)
class Base:
    options: Options
    cluster: str
    """The uid of `kube-system`."""
    project: str
    kube: Client
    cache: Cache
    recorder: Recorder
    stats: StatsReporter
    ready_gauge: ReadyGauge
    logger: loguru.Logger
    credentials: Credentials
    closing: AsyncExitStack
    """Closes the clients that a controller opens for itself."""
    pubsub: PubSub
    account_policies: Policies
    """Those of Google service accounts."""
    cures: Cures
    configs: ConfigWatcher
    auth: Setting[AuthConfig]
    access: Setting[AccessConfig]
    residency: Setting[Residency]
    log_levels: Setting[LogLevels]

    def mark(self, owner: CloudResource) -> Mark:
        return Mark(self.cluster, owner)

    def project_of(self, obj: CloudResource) -> str:
        project = obj.status.project_id or obj.spec.project or self.project
        return located(getattr(obj.spec, "subscription", ""), project)[0]

    def access_in(self, namespace: str, admitted: bool) -> Access:
        """Until `config-access` has been readable, what it once admitted goes on."""
        if self.access.problem and admitted:
            return Access(namespace, (), unchecked=True)
        return self.access.get().of(namespace, self.project)

    def channel_of(self, part: Resource) -> Key | None:
        """Only an administrator or the controller can write where a Channel's parts are."""
        return (
            names.channel_of(part)
            if part.metadata.namespace == self.options.system_namespace
            else None
        )

    def access_of(self, obj: CloudResource) -> Access:
        if self.channel_of(obj):  # The Channel itself has been checked.
            return Access(obj.metadata.namespace, (), unchecked=True)
        return self.access_in(obj.metadata.namespace, admitted=bool(obj.status.project_id))

    def may_have_resources(self, obj: CloudResource) -> bool:
        """False for an object that was never let into its project, where we could not look."""
        if obj.status.project_id or self.access.problem:
            return True
        return self.access_of(obj).allows("projects", self.project_of(obj))

    def permit(self, obj: CloudResource, topic: str) -> None:
        """Check `config-access`. This comes before any cloud write."""
        access = self.access_of(obj)
        access.require("kinds", acting_kind(obj, topic))
        access.require("projects", self.project_of(obj))
        if subscription := getattr(obj.spec, "subscription", ""):
            access.require_pubsub("subscriptions", subscription, self.project_of(obj))
        else:
            access.require_pubsub("topics", topic, self.project_of(obj))

    def pin_defaults[C: CloudResource](self, report: Report[C]) -> None:
        """Settle the project and identity, so that no later change of defaults moves the object."""
        obj = report.object
        identity = obj.status.identity or obj.spec.identity()
        if not obj.status.identity and identity == Identity() and not source_of(obj):
            identity = self.auth.get().of(obj.metadata.namespace).identity()
        report.set(project_id=self.project_of(obj), identity=identity)

    def new_tracker(self) -> Tracker:
        return Tracker(self.cache, self.options.tracker_lease_seconds)

    def builder[M: Managed](
        self, kind: type[M], before_resync: Callable[[], None] = lambda: None, spread: bool = False
    ) -> Builder:
        """A builder for that kind, to which its controller adds what else it watches."""
        builder = Builder(self.cache, kind.api.kind.lower()).for_(kind, where=intent_changed)
        return builder.resync(self.options.resync_seconds, before_resync, spread)

    def build[M: Managed](
        self, builder: Builder, kind: type[M], steps: Steps[M], patience: float = 0
    ) -> Controller:
        def report_ready(obj: M, seconds: float) -> None:
            self.stats.report_ready(kind.api.kind, *obj.key, seconds)

        lifecycle = Lifecycle(kind, steps, self.cache, self.recorder, report_ready, patience)
        controller = builder.build(lifecycle, self.options.workers)
        self.configs.subscribe(controller.resync)
        self.ready_gauge.informers.append(self.cache.informer(kind))
        return controller


@asynccontextmanager
async def new_base(
    manager: Manager, options: Options, stats: StatsReporter | None = None
) -> AsyncIterator[Base]:
    """The `Base` of a process. Tests may pass their own `stats`."""
    credentials = Credentials()
    kube, cache, recorder = manager.client, manager.cache, manager.recorder
    configs = ConfigWatcher(cache, recorder, options.system_namespace)
    manager.registry.register(ready_gauge := ReadyGauge())
    if stats is None:
        stats = OpenCensusReporter()
        manager.registry.register(stats)
    async with (
        Channel("pubsub", credentials) as channel,
        Channel("iam", credentials) as iam,
        AsyncExitStack() as closing,
    ):
        yield Base(
            options=options,
            cluster=(await kube.get(Namespace, Key("", "kube-system"))).metadata.uid,
            project=options.project or await _project_of(credentials),
            kube=kube,
            cache=cache,
            recorder=recorder,
            stats=stats,
            ready_gauge=ready_gauge,
            logger=loguru.logger,
            credentials=credentials,
            closing=closing,
            pubsub=PubSub(channel),
            account_policies=Policies(iam, "google.iam.admin.v1.IAM", Quota(600)),
            cures=Cures(credentials),
            configs=configs,
            auth=configs.watch("config-gcp-auth", AuthConfig.parse),
            access=configs.watch("config-access", AccessConfig.parse),
            residency=configs.watch("config-dataresidency", Residency.parse),
            log_levels=configs.watch("config-logging", LogLevels.parse),
        )


async def _project_of(credentials: Credentials) -> str:
    try:
        if project := await credentials.project():
            return project
        cause = "the Google credentials name none"
    except GoogleError as error:
        cause = error.message
    raise Misconfigured(f"Set PROJECT_ID to the default Google Cloud project: {cause}")
