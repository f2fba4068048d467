"""Binds every pod to this machine's Node, and keeps it running until it is deleted."""

import asyncio
import itertools
from contextlib import suppress

from msgspec.structs import replace

from headwater.kube.client import Client
from headwater.kube.errors import NotFound
from headwater.kube.kinds import Pod, Service
from headwater.kube.objects import Key, Metadata
from headwater.local.control_plane import POD_NETWORK
from headwater.local.pods.inputs import Inputs
from headwater.local.pods.network import Network
from headwater.local.pods.objects import Node, now
from headwater.local.pods.sandbox import Host, Sandbox
from headwater.local.process import LOOPBACK
from headwater.runtime.builder import Builder
from headwater.runtime.cache import Cache
from headwater.runtime.controller import Requeue
from headwater.runtime.manager import Manager
from headwater.runtime.tracker import Tracker

NODE = "headwater-local"
_RESYNC_SECONDS = 60  # tokens are rotated then, when due


class PodRunner:
    def __init__(self, client: Client) -> None:
        self.sandboxes: dict[Key, Sandbox] = {}
        self._client = client
        self._cache = Cache(client)
        self._pods = self._cache.informer(Pod)
        self._tracker = Tracker(self._cache, lease=3 * _RESYNC_SECONDS)
        self._addresses = itertools.cycle(range(2, POD_NETWORK.num_addresses - 1))
        self._containers = asyncio.TaskGroup()
        self.network = Network(self._cache.informer(Service), self.sandboxes)
        self._controller = (
            Builder(self._cache, "pods")
            .for_(Pod)
            .tracks(self._tracker)
            .resync(_RESYNC_SECONDS)
            .build(self)
        )

    async def register(self, logs_port: int) -> None:
        """Create the Node. It stays Ready, as the controller that would doubt it is off."""
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
        status = {
            "conditions": [ready | {"lastTransitionTime": now().isoformat()}],
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": logs_port}},
        }
        metadata = Metadata(NODE, labels={"kubernetes.io/hostname": NODE})
        await self._client.create(Node(metadata=metadata, status=status))

    async def run(self, host: Host) -> None:
        """Run pods until cancelled, then kill them."""
        self._host = host
        async with self._containers:
            await Manager(self._cache, [self._controller]).run(asyncio.Event())

    async def reconcile(self, key: Key) -> Requeue | None:
        pod, sandbox = self._pods.get(key), self.sandboxes.get(key)
        if sandbox and (not pod or pod.metadata.uid != sandbox.pod.metadata.uid):
            await self.sandboxes.pop(key).remove()
            return Requeue(after=0)
        with suppress(NotFound):  # it is gone, and the watch will say so
            if pod and pod.spec.node_name == NODE:
                await self._keep(pod, sandbox or self._admit(pod))
            elif pod and not pod.spec.node_name and not pod.deleting:
                await self._bind(pod)
        return None

    async def _bind(self, pod: Pod) -> None:
        binding = {
            "metadata": {"name": pod.metadata.name, "uid": pod.metadata.uid},
            "target": {"kind": "Node", "name": NODE},
        }
        await self._client.request("POST", f"{Pod.api.path(*pod.key)}/binding", binding)

    def _admit(self, pod: Pod) -> Sandbox:
        ip = str(POD_NETWORK[next(self._addresses)])
        self.sandboxes[pod.key] = Sandbox(
            Inputs(pod, ip, self._client, self._tracker),
            self._host,
            self._containers,
            changed=lambda: self._controller.impl.enqueue_key(pod.key),
        )
        return self.sandboxes[pod.key]

    async def _keep(self, pod: Pod, sandbox: Sandbox) -> None:
        if pod.deleting:
            sandbox.terminate(pod.metadata.deletion_grace_period_seconds or 0)
        else:
            await sandbox.sync(pod)
        finished = sandbox.finished
        await self._client.update(pod, replace(pod, status=sandbox.status(pod.status)), "status")
        if finished and pod.metadata.deletion_grace_period_seconds:
            await self._client.delete(pod, grace_seconds=0)
