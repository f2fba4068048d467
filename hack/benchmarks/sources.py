"""Time from creating many sources at once until all are Ready, and what a restart then costs.

Each Google call takes 20 ms. Headwater runs in the local cluster, where Ready waits for a real
adapter to pull. A restart looks at Google as a resync does, and has no memory to help it.
The peer is knative-gcp's controller, built with only its CloudPubSubSource and
PullSubscription controllers and run unthrottled. Its Deployments are marked available at once.
"""

import argparse
import asyncio
import os
import signal
import tempfile
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import yaml
from loguru import logger

from benchmarks.controllers import AuditTail
from benchmarks.report import Failed, Figures
from headwater.apis.pubsub import CloudPubSubSource
from headwater.apis.sources import (
    CloudAuditLogsSource,
    CloudBuildSource,
    CloudSchedulerSource,
    CloudStorageSource,
)
from headwater.kube.client import Client, connect
from headwater.kube.config import from_kubeconfig
from headwater.kube.kinds import ConfigMap, Deployment, Namespace
from headwater.kube.objects import Api, Key, Metadata
from headwater.local import install
from headwater.local.cloud import Cloud, Code
from headwater.local.cluster import Cluster
from headwater.local.control_plane import ControlPlane
from headwater.local.process import Process, last_words
from headwater.runtime.builder import Builder
from headwater.runtime.cache import Cache
from headwater.runtime.lifecycle import Managed
from headwater.runtime.manager import Manager

_SYSTEM = "cloud-run-events"
_KEY = {"name": "google-cloud-key", "key": "key.json"}
_LATENCY = 0.02
_QUIET_SECONDS = 3
_STALL_SECONDS = 40
_KINDS = {
    "pubsub": (CloudPubSubSource, lambda n: {"topic": "orders"}),
    "storage": (CloudStorageSource, lambda n: {"bucket": f"bucket-{n % _BUCKETS}"}),
    "scheduler": (
        CloudSchedulerSource,
        lambda n: {"location": "us-central1", "schedule": "0 0 1 1 *", "data": "tick"},
    ),
    "auditlogs": (CloudAuditLogsSource, lambda n: {"serviceName": "shop", "methodName": f"Buy{n}"}),
    "build": (CloudBuildSource, lambda n: {}),
}
_BUCKETS = 200
_BYSTANDERS = ("bench", "kube", "pod-runner")  # user agents


@dataclass
class Subject:
    """A controller under test, and its surroundings."""

    plane: ControlPlane
    cloud: Cloud
    log: Path
    pid: Callable[[], int]
    restart: Callable[[], Awaitable[None]]
    defaults: Mapping[str, object] = field(default_factory=dict)
    """What its webhook would add to each spec."""

    def __post_init__(self) -> None:
        self._audit, self._writes = AuditTail(self.plane), 0

    def writes(self) -> int:
        self._writes += sum(
            not entry["userAgent"].startswith(_BYSTANDERS)
            and entry.get("objectRef", {}).get("resource") != "leases"
            for entry in self._audit.entries()
        )
        return self._writes

    def calls(self, kind: str) -> int:
        return self.cloud.calls.count(kind=kind)

    def cpu_s(self) -> float:
        return sum(psutil.Process(self.pid()).cpu_times()[:2])

    def plane_cpu_s(self) -> float:
        pids = (self.plane.processes[name].pid for name in ("kube-apiserver", "etcd"))
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)

    def peak_rss_mib(self) -> float:
        status = Path(f"/proc/{self.pid()}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    async def restarted(self) -> float:
        """Says when it was stopped, once the new process has begun to look at Google."""
        self.cloud.calls.clear()
        began = time.monotonic()
        await self.restart()
        await self.reaches(1, lambda: self.calls("read"), "reads after the restart")
        return began

    async def rested(self) -> float:
        """When the first second began in which it used under a twentieth of a core."""
        recent = deque([(time.monotonic(), self.cpu_s())], maxlen=11)
        while len(recent) < 11 or recent[-1][1] - recent[0][1] > 0.05:
            await asyncio.sleep(0.1)
            recent.append((time.monotonic(), self.cpu_s()))
        return recent[0][0]

    async def reaches(self, goal: int, progress: Callable[[], int], what: str) -> None:
        reached, since = 0, time.monotonic()
        while (now := progress()) < goal:
            if now > reached:
                reached, since = now, time.monotonic()
            if time.monotonic() - since > _STALL_SECONDS + goal / 10:
                raise Failed(f"stalled at {now} of {goal} {what}. {last_words(self.log)}")
            await asyncio.sleep(0.02)

    async def quiet(self) -> None:
        """Wait until it has stopped writing and calling."""
        before = None
        while before != (now := (self.writes(), self.calls("read"), self.calls("write"))):
            before = now
            await asyncio.sleep(_QUIET_SECONDS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    crds = Path(__file__).resolve().parents[3] / "shared/data/knative-gcp-crds"
    add = parser.add_argument
    add("--count", type=int, default=300, help="sources (%(default)s)")
    add("--kind", choices=_KINDS, default="pubsub", help="(%(default)s; the peer has no other)")
    add("--namespaces", type=int, default=1, help="to spread them over (%(default)s)")
    add("--hollow", action="store_true", help="adapters open no streams, to spare a small machine")
    add("--peer-crds", type=Path, default=crds, metavar="FOLDER", help="knative-gcp's CRDs")


async def run(options: argparse.Namespace) -> dict[str, Figures]:
    if options.peer and options.kind != "pubsub":
        raise Failed("the peer can only be measured with --kind pubsub")
    logger.disable("headwater")
    results = {}
    for name, start in {"headwater": _headwater, "peer": _peer}.items():
        if name == "headwater" or options.peer:
            with tempfile.TemporaryDirectory() as folder:
                async with start(Path(folder), options) as subject:
                    results[name] = await _measure(subject, options)
    return results


async def _measure(subject: Subject, options: argparse.Namespace) -> Figures:
    count, cloud = options.count, subject.cloud
    keys = [Key(f"team-{n % options.namespaces}", f"source-{n}") for n in range(count)]
    kind, spec_of = _KINDS[options.kind]
    ready: set[Key] = set()
    async with _client(subject.plane) as kube:
        for namespace in {key.namespace for key in keys}:
            await kube.create(Namespace(metadata=Metadata(namespace)))
        for topic in ("orders", "cloud-builds"):
            cloud.pubsub.create_topic(f"projects/{cloud.project}/topics/{topic}")
        for n in range(_BUCKETS):
            cloud.storage.create_bucket(f"bucket-{n}")
        cloud.faults.latency = _LATENCY
        cache = Cache(kube)
        cache.informer(kind).subscribe(
            lambda change: change.latest.ready.status == "True" and ready.add(change.latest.key)
        )
        async with _running(Manager(cache, [])):
            await subject.quiet()
            cloud.calls.clear()
            writes, cpu, plane_cpu = subject.writes(), subject.cpu_s(), subject.plane_cpu_s()
            began = time.monotonic()
            unsent = ((key, spec_of(n) | subject.defaults) for n, key in enumerate(keys))
            await asyncio.gather(*(_create(kube, kind.api, unsent) for _ in range(16)))
            await subject.reaches(count, lambda: len(ready), "sources Ready")
            wall, plane_cpu = time.monotonic() - began, subject.plane_cpu_s() - plane_cpu
            await subject.quiet()
    figures = {
        "items": count,
        "wall_s": wall,
        "cpu_s": subject.cpu_s() - cpu,
        "rss_mib": subject.peak_rss_mib(),
        "api_server_and_etcd_cpu_s": plane_cpu,
        "writes_each": (subject.writes() - writes) / count,
        "google_calls_each": (subject.calls("read") + subject.calls("write")) / count,
        "quota_refusals": cloud.calls.count(code=Code.RESOURCE_EXHAUSTED),
    }
    writes, began = subject.writes(), await subject.restarted()
    idle_at = await subject.rested()
    await subject.quiet()
    figures |= {
        "restart_s": idle_at - began,
        "restart_writes": subject.writes() - writes,
        "restart_google_reads": subject.calls("read"),
        "restart_google_writes": subject.calls("write"),
        "restart_cpu_s": subject.cpu_s(),
        "restart_rss_mib": subject.peak_rss_mib(),
    }
    newcomer = Key(keys[0].namespace, "newcomer"), spec_of(count) | subject.defaults
    return figures | {"newcomer_s": await _ready_during_resync(subject, kind, *newcomer)}


async def _ready_during_resync(
    subject: Subject, kind: type[Managed], key: Key, spec: dict[str, object]
) -> float:
    """Every other source has just been queued, and Google has to be listed again."""
    async with _client(subject.plane) as kube:
        await subject.restarted()
        began = time.monotonic()
        await _create(kube, kind.api, iter([(key, spec)]))
        while (await kube.get(kind, key)).ready.status != "True":
            if time.monotonic() - began > _STALL_SECONDS:
                raise Failed(f"{key} did not become Ready. {last_words(subject.log)}")
            await asyncio.sleep(0.05)
        return time.monotonic() - began


async def _create(kube: Client, api: Api, specs: Iterator[tuple[Key, dict[str, object]]]) -> None:
    for key, spec in specs:
        source = {"apiVersion": api.api_version, "kind": api.kind, "metadata": {"name": key.name}}
        sink = {"uri": "http://127.0.0.1:1/"}
        await kube.request(
            "POST", api.path(key.namespace), source | {"spec": spec | {"sink": sink}}
        )


@asynccontextmanager
async def _headwater(folder: Path, options: argparse.Namespace) -> AsyncIterator[Subject]:
    hollow = {
        "programs": {"headwater-adapter": "benchmarks.hollow:main"},
        "pod_env": {"PYTHONPATH": str(Path(__file__).parents[1])},
    }
    async with Cluster(folder, audit=True, **hollow if options.hollow else {}) as cluster:
        (pod,) = cluster.pods(_SYSTEM)

        async def restart() -> None:
            os.kill(pod.pid, signal.SIGTERM)

        yield Subject(cluster.control_plane, cluster.cloud, pod.log, lambda: pod.pid, restart)


@asynccontextmanager
async def _peer(folder: Path, options: argparse.Namespace) -> AsyncIterator[Subject]:
    if not options.peer_crds.is_dir():
        raise Failed("name the folder of knative-gcp's CRDs with --peer-crds")
    async with (
        ControlPlane(folder / "plane", controller_manager=False, audit=True) as plane,
        Cloud(folder / "cloud") as cloud,
        _client(plane) as kube,
        AsyncExitStack() as life,
    ):
        await _install_peer(kube, options.peer_crds)
        command = [options.peer, "--disable-ha", f"--kubeconfig={plane.kubeconfig}"]
        command += ["--kube-api-qps=10000", "--kube-api-burst=10000"]
        env = cloud.emulator_env | {
            "PROJECT_ID": cloud.project,
            "SYSTEM_NAMESPACE": _SYSTEM,
            "PUBSUB_RA_IMAGE": "adapter",
            "METRICS_DOMAIN": "cloud.google.com/events",
        }

        log, lives = folder / "peer.log", []

        async def restart() -> None:
            await life.aclose()
            lives.append(Process(command, env={**os.environ, **env}, log=log, cwd=folder))
            life.push_async_callback(lives[-1].stop)

        cache = Cache(kube)
        deployments = Builder(cache, "available").for_(Deployment).build(_Available(cache))
        async with _running(Manager(cache, [deployments])):
            await restart()
            yield Subject(plane, cloud, log, lambda: lives[-1].pid, restart, {"secret": _KEY})


async def _install_peer(kube: Client, folder: Path) -> None:
    crds = [yaml.safe_load(path.read_text()) for path in folder.glob("*.yaml")]
    for crd in crds:
        del crd["spec"]["conversion"]  # Its webhook does not run.
        await kube.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
    await install.crds_established(kube, crds)
    await kube.create(Namespace(metadata=Metadata(_SYSTEM)))
    for name, data in {
        "config-gcp-auth": {"default-auth-config": "clusterDefaults: {}"},
        "config-observability": {"metrics.backend-destination": "prometheus"},
        "config-logging": {},
        "config-tracing": {},
    }.items():
        await kube.create(ConfigMap(metadata=Metadata(name, _SYSTEM), data=data))


class _Available:
    """Says of each Deployment that its pod runs."""

    def __init__(self, cache: Cache) -> None:
        self._kube, self._deployments = cache.client, cache.informer(Deployment)

    async def reconcile(self, key: Key) -> None:
        deployment = self._deployments.get(key)
        if deployment and not deployment.status.conditions:
            status = {"conditions": [{"type": "Available", "status": "True"}]}
            await self._kube.patch(deployment, {"status": status}, "status")


def _client(plane: ControlPlane) -> AbstractAsyncContextManager[Client]:
    return connect("bench", from_kubeconfig(plane.kubeconfig))


@asynccontextmanager
async def _running(manager: Manager) -> AsyncIterator[None]:
    stop = asyncio.Event()
    running = asyncio.create_task(manager.run(stop))
    try:
        await manager.ready.wait()
        yield
    finally:
        stop.set()
        await running
