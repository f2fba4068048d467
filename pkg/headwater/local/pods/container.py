"""One container: a process that is probed, and restarted when it ends."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from loguru import logger
from msgspec.structs import replace

from headwater.kube.kinds.containers import Container as ContainerSpec
from headwater.kube.kinds.containers import (
    ContainerState,
    ContainerStatus,
    Probe,
    Running,
    Terminated,
    Waiting,
)
from headwater.kube.kinds.pods import PodSpec
from headwater.local.pods.objects import now
from headwater.local.process import LOOPBACK, Process, free_port
from headwater.runtime.backoff import Backoff

# The kubelet's shape (the first restart at once, then doubling), at a pace for people who watch.
_BACKOFF = Backoff(1, 30)
_STABLE_SECONDS = 10


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    env: Mapping[str, str]
    cwd: Path


class Container:
    """`ports` maps each declared port, by number and by name, to its port on loopback."""

    def __init__(
        self, spec: ContainerSpec, pod: PodSpec, log: Path, changed: Callable[[], None]
    ) -> None:
        self.spec = spec
        self.log = log
        self.ports: dict[int | str, int] = {}
        for port in spec.ports:
            self.ports[port.container_port] = free_port()
            if port.name:
                self.ports[port.name] = self.ports[port.container_port]
        self.status = ContainerStatus(
            name=spec.name, image=spec.image, state=ContainerState(Waiting("ContainerCreating"))
        )
        self.grace: float = 0  # for the process to end in, once `run` is cancelled
        self._pod = pod
        self._changed = changed
        self._process: Process | None = None
        self._plan: Launch | Waiting = Waiting("ContainerCreating")
        self._replanned = asyncio.Event()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._process.running else None

    def plan(self, plan: Launch | Waiting) -> None:
        """Say how the process is to be started from now on, or why it cannot be."""
        self._plan = plan
        self._replanned.set()

    async def run(self) -> None:
        crashes = 0
        while True:
            process, began = await self._start(), time.monotonic()
            failed = await self._supervise(process) != 0
            policy = self._pod.restart_policy
            if policy == "Never" or (policy == "OnFailure" and not failed):
                return
            self._report(last_state=self.status.state)
            crashes = 0 if time.monotonic() - began > _STABLE_SECONDS else crashes
            if crashes:
                delay = _BACKOFF.delay(crashes)
                message = f"back-off {delay:.1f}s restarting failed container {self.spec.name}"
                self._report(state=ContainerState(Waiting("CrashLoopBackOff", message)))
                await asyncio.sleep(delay)
            crashes += 1

    async def _start(self) -> Process:
        while True:
            self._replanned.clear()
            if isinstance(plan := self._plan, Launch):
                try:
                    self.log.parent.mkdir(parents=True, exist_ok=True)
                    return Process(plan.command, env=plan.env, log=self.log, cwd=plan.cwd)
                except (OSError, ValueError) as error:
                    plan = Waiting("RunContainerError", str(error))
            self._report(state=ContainerState(plan))
            await self._replanned.wait()

    async def _supervise(self, process: Process) -> int:
        started_at = now()
        restarts = self.status.restart_count + (self._process is not None)
        self._process = process
        self._report(
            container_id=f"process://{process.pid}",
            restart_count=restarts,
            state=ContainerState(running=Running(started_at)),
        )
        probing = asyncio.create_task(self._probe(process))
        try:
            await process.wait()
        finally:
            probing.cancel()
            self._report(ready=False)
            code = await process.stop(self.grace)
            reason = "Error" if code else "Completed"
            ended = Terminated(code, reason, started_at=started_at, finished_at=now())
            self._report(state=ContainerState(terminated=ended))
        return code

    async def _probe(self, process: Process) -> None:
        async with asyncio.TaskGroup() as tasks:
            if not (probe := self.spec.startup_probe) or await self._started(probe):
                readiness = tasks.create_task(self._follow_readiness(self.spec.readiness_probe))
                if not (probe := self.spec.liveness_probe):
                    return
                await asyncio.sleep(probe.initial_delay_seconds)
                await self._until_failing(probe)
                readiness.cancel()
        logger.warning("Restarting a container that fails its probe", log=self.log)
        self._report(ready=False)
        await process.stop(self._pod.termination_grace_period_seconds or 0)

    async def _started(self, probe: Probe) -> bool:
        allowed = probe.initial_delay_seconds + probe.period_seconds * probe.failure_threshold
        try:
            await asyncio.wait_for(self._until_passing(probe), allowed)
        except TimeoutError:
            return False
        return True

    async def _follow_readiness(self, probe: Probe | None) -> None:
        while probe:
            await self._until_passing(probe)
            self._report(ready=True)
            await self._until_failing(probe)
            self._report(ready=False)
        self._report(ready=True)

    async def _until_passing(self, probe: Probe) -> None:
        """Asks often at first, to spare people and tests the wait."""
        pause = 0.05
        while not await self._passes(probe):
            await asyncio.sleep(pause)
            pause = min(pause * 1.03, probe.period_seconds)

    async def _until_failing(self, probe: Probe) -> None:
        failures = 0
        while failures < probe.failure_threshold:
            await asyncio.sleep(probe.period_seconds)
            failures = 0 if await self._passes(probe) else failures + 1

    async def _passes(self, probe: Probe) -> bool:
        if not (target := probe.http_get or probe.tcp_socket):
            return True
        if not (port := self.ports.get(target.port)):
            return False
        try:
            async with asyncio.timeout(probe.timeout_seconds):
                if not (get := probe.http_get):
                    (await asyncio.open_connection(LOOPBACK, port))[1].close()
                    return True
                url = f"{get.scheme.lower()}://{LOOPBACK}:{port}/{get.path.lstrip('/')}"
                async with aiohttp.request("GET", url, ssl=False, allow_redirects=False) as answer:
                    return answer.ok
        except OSError, aiohttp.ClientError:
            return False

    def _report(self, **changes: Any) -> None:
        if (status := replace(self.status, **changes)) != self.status:
            self.status = status
            self._changed()
