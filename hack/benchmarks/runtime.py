"""Widgets exist before a controller starts. For each it keeps a ConfigMap, and then sets status.

The peer is kopf, which is installed from PyPI into the user's cache unless --peer names a `kopf`.
Each controller is a process with an API server of its own, and its start counts. Ours has its
defaults, and so also watches the ConfigMaps, holds a Lease and keeps metrics. kopf does none of
that, and logs no line for a Widget. Each is then restarted, with one new Widget to show it at work.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks import isolation
from benchmarks.controllers import Entry, Requests, free_leases, log_in, until_idle
from benchmarks.processes import command_for, measured
from benchmarks.report import Failed, Figures, in_turns
from benchmarks.runtime_headwater import Widget, WidgetSpec, WidgetStatus
from headwater.kube.client import Client, connect
from headwater.kube.config import from_kubeconfig
from headwater.kube.kinds import ConfigMap
from headwater.kube.objects import Metadata, Scope
from headwater.local import binaries
from headwater.local.cache import cache_directory
from headwater.local.control_plane import ControlPlane
from headwater.testing import install_crds

KOPF_VERSION = "1.45.2"
_OURS = Path(__file__).with_name("runtime_headwater.py")
_THEIRS = Path(__file__).with_name("runtime_kopf.py")
_NAMESPACE, _ACCOUNT, _LATECOMER = "default", "widgets", "latecomer"
_MOST = 20_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--count", type=int, default=2000, help=f"Widgets, up to {_MOST:,} (%(default)s)")
    add("--runs", type=int, default=1, help="report the medians of this many (%(default)s)")
    add("--kubeconfig", action="store_true", help="log in with a kubeconfig, not as a pod does")
    add("--alone", action="store_true", help="leave kopf out")


async def run(options: argparse.Namespace) -> dict[str, Figures]:
    if not 1 <= options.count <= _MOST or options.runs < 1:
        raise Failed(f"--count goes from 1 to {_MOST:,}, and --runs from 1")
    kopf = None if options.alone else options.peer or _kopf()
    if kopf:
        await binaries.find("etcd")  # Nothing can be downloaded in the namespace.
        isolation.enter_loopback_namespace()
    return await in_turns(options.runs, partial(_measure, options), headwater=_OURS, peer=kopf)


def _kopf() -> Path:
    home = cache_directory() / f"kopf-{KOPF_VERSION}-{sys.implementation.cache_tag}"
    if not (complete := home / "complete").exists():
        print(f"Installing kopf {KOPF_VERSION} in {home}", file=sys.stderr)
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        command = [home / "bin/pip", "install", "--quiet", f"kopf[uvloop]=={KOPF_VERSION}"]
        if (pip := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise Failed(f"cannot install kopf; name one with --peer, or use --alone\n{pip.stderr}")
        complete.touch()
    return home / "bin/kopf"


class _Progress:
    """What the controller does from now on."""

    def __init__(self, plane: ControlPlane) -> None:
        self.requests = Requests(plane, _NAMESPACE, _ACCOUNT, self._take)
        self.counts = self.requests.counts
        self._finished: set[str] = set()

    def finished(self) -> set[str]:
        """The Widgets whose status it has written."""
        self.requests.catch_up()
        return self._finished

    def _take(self, entry: Entry) -> None:
        target = entry.get("objectRef", {})
        if target.get("subresource") == "status":
            self._finished.add(target["name"])
        if target.get("name") == _LATECOMER:  # It is new work, and no cost of the restart.
            self.counts["reads" if entry["verb"] == "get" else "writes"] -= 1


async def _measure(options: argparse.Namespace, program: Path) -> Figures:
    count, patience = options.count, 120 + options.count / 10
    command: Sequence[str | Path] = (
        command_for(program)
        if program == _OURS
        else [program, "run", "--all-namespaces", "--standalone", "--quiet", _THEIRS]
    )
    with tempfile.TemporaryDirectory() as folder:
        async with (
            ControlPlane(Path(folder), controller_manager=False, audit="all") as plane,
            connect("bench", from_kubeconfig(plane.kubeconfig)) as kube,
        ):
            env = await log_in(plane, kube, _NAMESPACE, _ACCOUNT, options.kubeconfig)
            await install_crds(kube, Widget)
            names = (f"widget-{n}" for n in range(count))
            await asyncio.gather(*(_create(kube, names) for _ in range(16)))

            first, began = _Progress(plane), time.monotonic()
            async with measured(command, env) as process:
                await process.until(lambda: len(first.finished()) == count, "statuses", patience)
                wall = time.monotonic() - began
                await until_idle(process, first.requests, patience)
                cpu, rss = process.cpu_s, process.peak_rss_mib
            await _verify(kube, count)

            await free_leases(kube, _NAMESPACE)
            await _create(kube, iter([_LATECOMER]))
            second = _Progress(plane)
            async with measured(command, env) as process:
                await process.until(lambda: _LATECOMER in second.finished(), "a restart", patience)
                await until_idle(process, second.requests, patience)
                restart_cpu = process.cpu_s
            await _verify(kube, count + 1)
    return {
        "items": count,
        "wall_s": wall,
        "cpu_s": cpu,
        "rss_mib": rss,
        "writes_each": first.counts["writes"] / count,
        "reads_each": first.counts["reads"] / count,
        "lease_requests": first.counts["leases"],
        "restart_cpu_s": restart_cpu,
        "restart_writes": second.counts["writes"],
        "restart_reads": second.counts["reads"],
        "restart_list_pages": second.counts["lists"],
        "restart_lease_requests": second.counts["leases"],
    }


async def _create(kube: Client, names: Iterator[str]) -> None:
    for name in names:
        await kube.create(Widget(metadata=Metadata(name, _NAMESPACE), spec=WidgetSpec(len(name))))


async def _verify(kube: Client, count: int) -> None:
    children = {obj.key: obj for obj in (await kube.list(ConfigMap, Scope(_NAMESPACE))).items}
    right = sum(
        widget.status == WidgetStatus(widget.metadata.name, widget.metadata.generation)
        and (child := children.get(widget.key)) is not None
        and widget.controls(child)
        and child.data == {"size": str(widget.spec.size)}
        for widget in (await kube.list(Widget)).items
    )
    if right != count:
        raise Failed(f"only {right} of {count} Widgets have their ConfigMap and status")
