"""Which containers can run here, and as what."""

import sys
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import PurePosixPath

from msgspec.structs import replace

from headwater.kube.kinds.containers import Container, ContainerPort, Probe, TcpSocket
from headwater.local.pods import launcher
from headwater.local.pods.inputs import Unmet

_DISPLAY = "event_display"
_DISPLAY_PORT = ContainerPort(8080)


def installed() -> dict[str, str]:
    """The entry point of each command that Headwater ships, and of the display sink."""
    scripts = distribution("headwater").entry_points.select(group="console_scripts")
    display = {_DISPLAY: "headwater.local.pods.display:main"}
    return {script.name: script.value for script in scripts} | display


def with_image_defaults(container: Container) -> Container:
    """Fill in what the event_display image would bring. Any other container names its command."""
    image = PurePosixPath(container.image.partition("@")[0]).name.partition(":")[0]
    if image != _DISPLAY or container.command:
        return container
    ports = container.ports or (_DISPLAY_PORT,)
    # The real one listens at once, so its manifests have no probe. Ours takes a moment.
    listening = Probe(
        tcp_socket=TcpSocket(ports[0].container_port),
        period_seconds=10,
        timeout_seconds=1,
        failure_threshold=3,
    )
    readiness = container.readiness_probe or listening
    return replace(container, command=(_DISPLAY,), ports=ports, readiness_probe=readiness)


def command(container: Container, programs: Mapping[str, str]) -> list[str]:
    """What runs in place of the first word of the container's command."""
    name = PurePosixPath(container.command[0]).name if container.command else ""
    if name not in programs:
        raise Unmet(
            f"the local cluster cannot run the image {container.image}: it runs only containers "
            "whose command is one of Headwater's, and Knative's event_display"
        )
    return [sys.executable, "-u", "-P", "-m", launcher.__name__, name, programs[name]]
