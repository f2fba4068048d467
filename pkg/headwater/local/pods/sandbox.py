"""One pod on this machine: its folder, its containers and its status."""

import asyncio
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from headwater.kube.kinds import Condition, Truth, Waiting
from headwater.kube.kinds.pods import Pod, PodStatus
from headwater.local.pods import environment, launcher, programs
from headwater.local.pods.container import Container, Launch
from headwater.local.pods.inputs import Inputs, Unmet
from headwater.local.pods.objects import now
from headwater.local.pods.volumes import Volumes
from headwater.local.process import LOOPBACK

_SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"


@dataclass(frozen=True)
class Host:
    """What the machine gives every pod. A pod's spec overrides `defaults`, and never `fixed`."""

    directory: Path
    programs: Mapping[str, str]
    defaults: Mapping[str, str]
    fixed: Mapping[str, str]
    google_key: Callable[[str], str]  # of "NAMESPACE/SERVICEACCOUNT"
    shared: Path  # a folder that keeps its path in every pod, even below a mount such as /tmp


class Sandbox:
    def __init__(
        self, inputs: Inputs, host: Host, tasks: asyncio.TaskGroup, changed: Callable[[], None]
    ) -> None:
        pod = inputs.pod
        self.ip = inputs.ip
        self.directory = host.directory / "homes" / pod.metadata.uid
        logs = host.directory.joinpath("logs", *pod.key)
        self.containers = [
            Container(
                programs.with_image_defaults(spec), pod.spec, logs / f"{spec.name}.log", changed
            )
            for spec in pod.spec.containers
        ]
        self._inputs = inputs
        self._host = host
        self._volumes = Volumes(self.directory / "volumes")
        self._started_at = now()
        self._grace: float | None = None

        # Where Google's libraries look when GOOGLE_APPLICATION_CREDENTIALS is not set.
        self._gcloud = self.directory / "gcloud"
        self._gcloud.mkdir(parents=True, exist_ok=True)
        key = host.google_key(f"{pod.metadata.namespace}/{pod.spec.service_account_name}")
        (self._gcloud / "application_default_credentials.json").write_text(key)

        self._tasks = [tasks.create_task(container.run()) for container in self.containers]
        for task in self._tasks:
            task.add_done_callback(lambda _: changed())

    @property
    def pod(self) -> Pod:
        return self._inputs.pod

    @property
    def ready(self) -> bool:
        return all(container.status.ready for container in self.containers)

    @property
    def finished(self) -> bool:
        return all(task.done() for task in self._tasks)

    @property
    def pid(self) -> int | None:
        """The process of the first container, while it runs."""
        return self.containers[0].pid

    @property
    def log(self) -> Path:
        """The output of the first container, across its restarts."""
        return self.containers[0].log

    @property
    def ports(self) -> dict[int | str, int]:
        """The loopback port behind each declared one, by number and by name."""
        return {k: v for container in self.containers for k, v in container.ports.items()}

    async def sync(self, pod: Pod) -> None:
        """Refresh the volumes, and how each container will next be started."""
        self._inputs.pod = pod
        unmounted = None
        try:
            await self._volumes.sync(self._inputs)
        except Unmet as problem:
            unmounted = Waiting("ContainerCreating", str(problem))
        for container in self.containers:
            container.plan(unmounted or await self._plan(container))

    def terminate(self, grace: float) -> None:
        """Send SIGTERM, and SIGKILL after `grace`. Asked again with less time, kill at once."""
        if self._grace is None or grace < self._grace:
            self._grace = grace
            for container, task in zip(self.containers, self._tasks, strict=True):
                container.grace = grace
                task.cancel()

    async def remove(self) -> None:
        self.terminate(0)
        await asyncio.wait(self._tasks)
        shutil.rmtree(self.directory, ignore_errors=True)

    def status(self, old: PodStatus) -> PodStatus:
        statuses = tuple(container.status for container in self.containers)
        if self.finished:
            ends = (status.state.terminated for status in statuses)
            phase = "Succeeded" if all(end and not end.exit_code for end in ends) else "Failed"
        else:
            phase = "Running" if all(status.container_id for status in statuses) else "Pending"

        def condition(kind: str, holds: bool) -> Condition:
            truth: Truth = "True" if holds else "False"
            if (before := old.condition(kind)).status == truth:
                return before
            reason = "" if holds else "ContainersNotReady"
            return Condition(kind, truth, reason=reason, last_transition_time=now())

        ours = {"Initialized": True, "ContainersReady": self.ready, "Ready": self.ready}
        others = [other for other in old.conditions if other.type not in ours]
        return replace(
            old,
            phase=phase,
            host_ip=LOOPBACK,
            pod_ip=self.ip,
            start_time=self._started_at,
            conditions=(*others, *(condition(*pair) for pair in ours.items())),
            container_statuses=statuses,
        )

    async def _plan(self, container: Container) -> Launch | Waiting:
        spec = container.spec
        if self.pod.spec.init_containers:
            return Waiting("Unsupported", "the local cluster runs no init containers")
        try:
            program = programs.command(spec, self._host.programs)
        except Unmet as problem:
            return Waiting("UnsupportedImage", str(problem))
        try:
            declared = await environment.declared(spec, self._inputs)
        except Unmet as problem:
            return Waiting("CreateContainerConfigError", str(problem))

        def locate(value: str) -> str:
            shared = Path(value).is_relative_to(self._host.shared)
            return value if shared else self._volumes.locate(value, spec.volume_mounts)

        def argument(word: str) -> str:
            word = environment.expand(word, declared)
            flag, equals, value = word.partition("=")
            return flag + equals + locate(value) if flag.startswith("-") else locate(word)

        ports = {
            "METRICS_PORT" if port.name == "metrics" else "PORT": str(
                container.ports[port.container_port]
            )
            for port in reversed(spec.ports)
        }
        if "webhook" in container.ports:
            ports["WEBHOOK_PORT"] = str(container.ports["webhook"])
        env = {
            **self._host.defaults,
            "HOME": str(self.directory),
            "HOSTNAME": self.pod.metadata.name,
            "TMPDIR": locate("/tmp"),
            **{name: locate(value) for name, value in declared.items()},
            **self._host.fixed,
            "SERVICE_ACCOUNT_DIR": locate(_SERVICE_ACCOUNT_DIR),
            "CLOUDSDK_CONFIG": str(self._gcloud),
            "METRICS_PORT": "0",  # undeclared, it must still not collide with another pod's
            **ports,
            launcher.NAMESPACE: self.pod.metadata.namespace,
        }
        arguments = map(argument, (*spec.command[1:], *spec.args))
        return Launch([*program, *arguments], env, self.directory)
