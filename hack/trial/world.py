"""The cluster under trial, with two replicas of each part, and relays in the pods' way."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp

from headwater.kube import AlreadyExists, ApiError, Invalid, NotFound, connect
from headwater.kube.config import from_kubeconfig
from headwater.local.cluster import Cluster
from headwater.local.pods.proxy import serving
from headwater.local.pods.sandbox import Sandbox
from trial.flows import Flow, Json
from trial.relay import Relay
from trial.sinks import Sinks

NAMESPACES = "alone", "paired"
RESYNC_SECONDS = 6
LEASE_SECONDS = 10
_SETTINGS = {
    "config-leader-election": {
        "leaseDuration": f"{LEASE_SECONDS}s",
        "renewDeadline": "8s",
        "retryPeriod": "3s",
        "buckets": "2",
    },
    "config-dataplane": {
        "dataplane-config": "namespaceDefaults: {paired: {adapter: {replicas: 2}}}"
    },
}


def now() -> float:
    return asyncio.get_running_loop().time()


async def until(holds: Callable[[], Awaitable[object] | object], seconds: float) -> bool:
    deadline = now() + seconds
    while not (await found if isinstance(found := holds(), Awaitable) else found):
        if now() > deadline:
            return False
        await asyncio.sleep(0.25)
    return True


class World:
    def __init__(self) -> None:
        self.flows: dict[str, Flow] = {}
        self.sinks = Sinks(self.flows)
        self.to_api = Relay(lambda: self.plane.port)
        self.to_pubsub = Relay(lambda: int(self.cloud.tls_env["PUBSUB_ENDPOINT"].split(":")[1]))

    @asynccontextmanager
    async def running(self, folder: Path, programs: Mapping[str, str]) -> AsyncIterator[None]:
        async with AsyncExitStack() as parts:
            start = parts.enter_async_context
            self.sink_url = await start(self.sinks.serving())
            pod_env = {
                "KUBERNETES_SERVICE_PORT": str(await start(serving(self.to_api.carry))),
                "PUBSUB_ENDPOINT": f"127.0.0.1:{await start(serving(self.to_pubsub.carry))}",
                "PYTHONPATH": str(Path(__file__).parents[1]),
            }
            self.cluster = Cluster(
                folder,
                resync=RESYNC_SECONDS,
                audit=True,
                replicas=2,
                programs=programs,
                settings=_SETTINGS,
                pod_env=pod_env,
            )
            await start(self.cluster)
            self._kube = await start(connect("trial", from_kubeconfig(self.plane.kubeconfig), 10))
            proxy, patience = self.cluster.env["HEADWATER_DEV_PROXY"], aiohttp.ClientTimeout(5)
            self.http = await start(aiohttp.ClientSession(proxy=proxy, timeout=patience))
            for namespace in NAMESPACES:
                await self.ask("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
            self.cloud.pubsub.create_topic(f"projects/{self.cloud.project}/topics/cloud-builds")
            yield

    @property
    def cloud(self) -> Any:
        return self.cluster.cloud

    @property
    def plane(self) -> Any:
        return self.cluster.control_plane

    @property
    def flowing(self) -> list[Flow]:
        return [flow for flow in self.flows.values() if flow.flowing]

    def pods(self, program: str = "") -> list[Sandbox]:
        """Those that run now."""
        return [
            pod
            for pod in sorted(self.cluster.pods(), key=lambda pod: pod.pod.key)
            if pod.pid and program in pod.containers[0].spec.command[0]
        ]

    async def ask(self, method: str, path: str, body: Json | None = None) -> Json:
        """Asks the API server until it answers. What is not there is empty."""
        type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        while True:
            try:
                return json.loads(await self._kube.request(method, path, body, content_type=type))
            except AlreadyExists:
                return {}
            except NotFound as error:
                if "404 page" not in str(error):  # That comes from a server which is starting.
                    return {}
            except Invalid:
                raise
            except ApiError:
                pass
            await asyncio.sleep(0.3)

    async def trouble_of(self, flow: Flow) -> str:
        """Why it is not Ready, or nothing."""
        found = await self.ask("GET", flow.path)
        status = found.get("status", {})
        if status.get("observedGeneration") != found.get("metadata", {}).get("generation", 0):
            return "its spec has not been seen"
        ready = next(c for c in status["conditions"] if c["type"] == "Ready")
        return "" if ready["status"] == "True" else f"{ready.get('reason')}: {ready.get('message')}"
