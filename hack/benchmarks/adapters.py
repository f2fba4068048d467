"""The ways to run an adapter: alone, with routes from a file, or as a pod of the local cluster."""

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

import msgspec
from loguru import logger

from benchmarks.processes import Measured, command_for, measured
from benchmarks.report import Failed
from headwater.dataplane.route import Route
from headwater.local.process import free_port
lazy from headwater.local.cluster import Cluster
lazy from headwater.local.install import as_list

SUBSCRIPTION = "cre-src_default_orders_2b9e6a14-8c07-4f3d-b5a1-6d40c9e7f258"

_PROMETHEUS = {
    "Domain": "cloud.google.com/events",
    "Component": "source",
    "ConfigMap": {"metrics.backend-destination": "prometheus"},
}
_ENV = {
    "PROJECT_ID": "bench",
    "PUBSUB_TOPIC_ID": "orders",
    "PUBSUB_SUBSCRIPTION_ID": SUBSCRIPTION,
    "NAMESPACE": "default",
    "NAME": "orders",
    "METRICS_PORT": "0",
    "K_CE_EXTENSIONS": "e30=",
    "K_LOGGING_CONFIG": "{}",
    "K_TRACING_CONFIG": '{"Backend":"none"}',
    "K_METRICS_CONFIG": json.dumps(_PROMETHEUS),
}
_PATIENCE = 300


def alone(
    program: Path, env: Mapping[str, str], sink: str, conversion: str
) -> AbstractAsyncContextManager[Measured]:
    """Ours or the peer, which take the same variables."""
    own = {"SINK_URI": sink, "ADAPTER_TYPE": conversion}
    return measured([program], _ENV | own | {"METRICS_PROMETHEUS_PORT": str(free_port()), **env})


@asynccontextmanager
async def routed(routes: Iterable[Route], env: Mapping[str, str]) -> AsyncIterator[Measured]:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(msgspec.json.encode(list(routes)))
        command = [*command_for(Path(__file__).with_name("routed.py")), file.name]
        async with measured(command, {"METRICS_PORT": "0", **env}) as adapter:
            yield adapter


@asynccontextmanager
async def in_cluster(
    sources: int, sink: str, env: Mapping[str, str] = {}
) -> AsyncIterator[Measured]:
    """The pod of that many CloudPubSubSources, once all are Ready. Only it is given `env`."""
    logger.disable("headwater")
    programs = {"headwater-adapter": "benchmarks.diverted:main"}
    pod_env = {"PYTHONPATH": str(Path(__file__).parents[1]), "ADAPTER_ENV": json.dumps(env)}
    manifests = [
        {
            "apiVersion": "events.cloud.google.com/v1",
            "kind": "CloudPubSubSource",
            "metadata": {"name": f"source-{number}", "namespace": "default"},
            "spec": {"topic": "orders", "sink": {"uri": sink}},
        }
        for number in range(sources)
    ]
    with tempfile.TemporaryDirectory() as folder:
        async with Cluster(Path(folder), programs=programs, pod_env=pod_env) as cluster:
            cluster.cloud.pubsub.create_topic(f"projects/{cluster.cloud.project}/topics/orders")
            await cluster.kubectl("create", "-f-", input=as_list(manifests))
            await _all_ready(cluster, sources)
            (pod,) = cluster.pods("default", name="headwater-adapter")
            yield Measured(pod.pid, pod.log)


async def _all_ready(cluster: Cluster, sources: int) -> None:
    ready = '-ojsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}'
    for _ in range(_PATIENCE):
        if (await cluster.kubectl("get", "cloudpubsubsources", ready)).count("True") == sources:
            return
        await asyncio.sleep(1)
    raise Failed(f"not all became Ready:\n{await cluster.kubectl('get', 'cloudpubsubsources')}")
