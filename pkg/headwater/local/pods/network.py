"""Turns the cluster's names and made-up addresses into the loopback ports behind them."""

import asyncio
import random
from collections.abc import Mapping

from headwater.kube.kinds import Service
from headwater.kube.objects import Key
from headwater.local.pods.launcher import NO_SUCH_SERVICE, NOT_A_SERVICE
from headwater.local.pods.proxy import Handler
from headwater.local.pods.sandbox import Sandbox
from headwater.runtime.store import Store

_DOMAINS = (".svc.cluster.local", ".svc.cluster", ".svc")


class Network:
    def __init__(self, services: Store[Service], sandboxes: Mapping[Key, Sandbox]) -> None:
        self._services = services
        self._by_ip = services.index(lambda service: [service.spec.cluster_ip])
        self._sandboxes = sandboxes

    def route(self, host: str, port: int, namespace: str = "default") -> list[int] | None:
        """The ports of the ready pods there, shuffled. None if the cluster has no such host."""
        if service := self._service(host, namespace):
            ports = self._endpoints(service, port)
            return random.sample(ports, len(ports))
        for sandbox in self._sandboxes.values():
            if sandbox.ip == host:
                return [sandbox.ports[port]] if port in sandbox.ports else []
        return None

    def name_server(self, closed_port: int) -> Handler:
        """Answers the launcher. A Service with no ready pod refuses connections, as it would."""

        async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            namespace, port, host = (await reader.readline()).decode().strip().split(" ", 2)
            if (ports := self.route(host, int(port), namespace)) is not None:
                answer = " ".join(map(str, ports or [closed_port]))
            elif _normal(host).endswith((*_DOMAINS, ".cluster.local")):
                answer = NO_SUCH_SERVICE
            else:
                answer = NOT_A_SERVICE
            writer.write(f"{answer}\n".encode())

        return handle

    def _service(self, host: str, namespace: str) -> Service | None:
        host = _normal(host)
        short = next((host.removesuffix(end) for end in _DOMAINS if host.endswith(end)), host)
        name, _, written_namespace = short.partition(".")
        named = self._services.get(Key(written_namespace or namespace, name))
        return named or next(iter(self._by_ip[host]), None)

    def _endpoints(self, service: Service, port: int) -> list[int]:
        target = next((p.target_port for p in service.spec.ports if p.port == port), None)
        return [
            sandbox.ports[target]
            for key, sandbox in self._sandboxes.items()
            if key.namespace == service.metadata.namespace
            and service.spec.selector
            and service.spec.selector.items() <= sandbox.pod.metadata.labels.items()
            and sandbox.ready
            and target in sandbox.ports
        ]


def _normal(host: str) -> str:
    return host.lower().rstrip(".")
