"""Every `headwater` and `kubectl-hns` command as a whole process, beside the nearest kubectl one.

They run against one local cluster. A tenth each of its sources are Storage, Scheduler and audit
log ones, and the rest Pub/Sub. `migrate` is timed as it refuses, as there is no knative-gcp here.
`tail` is interrupted once it has subscribed. The CPU time of `dev up` leaves out the cluster's.
"""

import argparse
import json
import shlex
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import click

from benchmarks.report import Failed, Figures
from benchmarks.stopwatch import Stopwatch
from headwater.cli.hns.commands import hns
from headwater.cli.root import headwater

_ROOT = Path(__file__).resolve().parents[2]
_EVENTS = "events.cloud.google.com/v1"
_SOURCES = "cloudpubsubsources,cloudstoragesources,cloudschedulersources,cloudauditlogssources"
_SINK = {"apiVersion": "v1", "kind": "Service", "name": "display"}
_PACKAGE = "config/compact --allow=config"
_STALL_SECONDS = 90


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--count", type=int, default=100, help="sources (%(default)s)")
    add("--rounds", type=int, default=3, help="of each command that can be repeated (%(default)s)")


async def run(options: argparse.Namespace) -> dict[str, Figures]:
    if options.peer:
        raise Failed("this suite takes no --peer: the local cluster brings kubectl")
    if min(options.count, options.rounds) < 1:
        raise Failed("--count and --rounds must be 1 or more")
    watch = Stopwatch()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("tutorial").symlink_to(_ROOT / "docs/examples/tutorial")
        Path("config").symlink_to(_ROOT / "config")
        try:
            watch.time("headwater dev up", "--dir=. --with=hierarchy")
            exports = shlex.split(watch.run("headwater dev env --dir=."))[1::2]
            watch.env |= (export.split("=", 1) for export in exports)
            _populate(watch, options.count)
            for _ in range(options.rounds):
                _without_a_cluster(watch)
                _on_sources(watch)
                _on_the_cluster(watch)
                _on_namespaces(watch)
            watch.run(f"kubectl delete {_SOURCES} --all --wait=false")
            watch.run("kubectl delete topic orders --wait=false")
            _await_listed(watch, f"{_SOURCES},pullsubscriptions,topics", "{.kind}", 0)
            watch.time("headwater uninstall")
            watch.time("headwater install", "--image=headwater --compact")
        finally:
            watch.time("headwater dev down", "--dir=.")
        watch.time("headwater demo")
    commands = [*_commands("headwater", headwater), *_commands("kubectl-hns", hns)]
    if missed := [command for command in commands if not watch.has_timed(command)]:
        raise Failed(f"these commands were not timed: {', '.join(missed)}")
    return watch.results(options.count)


def _without_a_cluster(watch: Stopwatch) -> None:
    watch.time("headwater --help", beside="kubectl --help")
    watch.time("kubectl-hns version", beside="kubectl version --client")
    watch.time("headwater generate crds", "tutorial/pages.py")
    watch.time("headwater generate webhooks", "tutorial/app.py:webhooks -n pages")
    watch.time("headwater render", _PACKAGE, beside="kubectl kustomize config/compact")


def _on_sources(watch: Stopwatch) -> None:
    watch.time("headwater status", beside=f"kubectl get {_SOURCES}")
    watch.time("headwater status -o yaml", beside=f"kubectl get {_SOURCES} -o yaml")
    watch.time("headwater status source-0", beside="kubectl get cloudpubsubsource source-0")
    watch.time("headwater doctor")
    watch.time("headwater doctor source-0", beside="kubectl describe cloudpubsubsource source-0")
    watch.time("headwater orphans")
    watch.time("headwater send", "topic/orders --data=coffee")
    watch.time("headwater tail", "source-0", until="Showing")
    watch.time("headwater replay", "source-0 --since=1m")


def _on_the_cluster(watch: Stopwatch) -> None:
    server_side = "--server-side --force-conflicts -k config/compact"
    # The local cluster runs one replica where the manifests say two, so both find a difference.
    watch.time("headwater diff", _PACKAGE, beside=f"kubectl diff {server_side}", code=1)
    dry_run = f"kubectl apply --dry-run=server {server_side}"
    watch.time("headwater install --dry-run", "--image=headwater", beside=dry_run)
    watch.time("headwater migrate --dry-run", "--image=headwater", refusal="no knative-gcp")
    watch.time("headwater dev env", "--dir=.")
    logs = "kubectl logs -n cloud-run-events deployment/controller"
    watch.time("headwater dev logs", "--dir=. controller", beside=logs)
    watch.time("headwater dev key", "--dir=. reader")
    watch.time("headwater dev grant", "--dir=. reader roles/pubsub.viewer")
    watch.time("headwater dev revoke", "--dir=. reader roles/pubsub.viewer")


def _on_namespaces(watch: Stopwatch) -> None:
    watch.time("kubectl-hns create", "team -n default")
    watch.run("kubectl wait --for=create namespace/team")
    watch.time("kubectl-hns tree", "-A", beside="kubectl get namespaces")
    watch.time("kubectl-hns describe", "team", beside="kubectl describe namespace team")
    watch.time("kubectl-hns set", "team --allowCascadingDeletion")
    watch.time("kubectl-hns config set-resource", "limitranges --mode=Propagate")
    watch.time("kubectl-hns config describe", beside="kubectl get hncconfiguration config")
    watch.time("kubectl-hns config delete-type", "--resource=limitranges")
    watch.time("kubectl-hns delete", "team -n default")
    watch.run("kubectl wait --for=delete namespace/team --timeout=120s")


def _populate(watch: Stopwatch, count: int) -> None:
    topic = _manifest("Topic", "orders", {"topic": "orders"})
    topic["apiVersion"] = f"internal.{_EVENTS}"
    items = [topic]
    for n in range(count):
        kind, spec = _source(n)
        if "bucket" in spec:
            url = "{STORAGE_EMULATOR_HOST}/storage/v1/b?project={GOOGLE_CLOUD_PROJECT}"
            body = json.dumps({"name": spec["bucket"]}).encode()
            urllib.request.urlopen(url.format_map(watch.env), body).close()
        items.append(_manifest(kind, f"source-{n}", spec | {"sink": {"ref": _SINK}}))
    Path("sources.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    )
    display = "--image=event_display --port=8080"
    watch.run(f"kubectl create deployment display {display}")
    watch.run("kubectl expose deployment display --port=80 --target-port=8080")
    watch.run("kubectl create -f sources.json")
    ready = "{.status.conditions[?(@.type=='Ready')].status}"
    _await_listed(watch, _SOURCES, ready, count, "True")
    watch.run("kubectl wait --for=condition=Ready topic/orders --timeout=60s")


def _source(n: int) -> tuple[str, dict[str, object]]:
    match n % 10:
        case 1:
            return "CloudStorageSource", {"bucket": f"bucket-{n}"}
        case 2:
            yearly = {"location": "us-central1", "schedule": "0 0 1 1 *"}
            return "CloudSchedulerSource", {**yearly, "data": "tick"}
        case 3:
            return "CloudAuditLogsSource", {"serviceName": "shop", "methodName": f"Buy{n}"}
    return "CloudPubSubSource", {"topic": "orders", "retainAckedMessages": True}


def _manifest(kind: str, name: str, spec: dict[str, object]) -> dict[str, object]:
    return {"apiVersion": _EVENTS, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _await_listed(watch: Stopwatch, kinds: str, field: str, goal: int, value: str = "") -> None:
    """Until `goal` objects have a `field` that starts with `value`."""
    listing = f'kubectl get {kinds} -o "jsonpath={{range .items[*]}}{field} {{end}}"'
    reached, since = -1, time.monotonic()
    while (now := sum(each.startswith(value) for each in watch.run(listing).split())) != goal:
        if now != reached:
            reached, since = now, time.monotonic()
        if time.monotonic() - since > _STALL_SECONDS:
            raise Failed(f"stalled at {now} objects, not {goal}, in: {listing}")
        time.sleep(1)


def _commands(name: str, command: click.Command) -> Iterator[str]:
    if not isinstance(command, click.Group):
        yield name
        return
    for word, each in command.commands.items():
        yield from _commands(f"{name} {word}", each)
