"""The reconciler, against a real API server."""

import asyncio
import math
import os
import re
import sys
from contextlib import asynccontextmanager, chdir
from functools import partial
from pathlib import Path

import pytest
from prometheus_client import generate_latest

from headwater.declarative import CREATE_ONLY, ApplySet, Options, Outcome, Prune, installer
from headwater.declarative.pruning import IGNORE, PRUNE
from headwater.declarative.rendering import MIN_OPERATOR_VERSION
from headwater.declarative.survey import PART_OF
from headwater.kube.errors import NotFound
from headwater.kube.kinds import ConfigMap
from headwater.kube.objects import Key, Metadata, Scope
from headwater.local.process import free_port
from headwater.runtime import NotReady
from headwater.testing import eventually, install_crds
from tests.declarative.samples import (
    BLOCK,
    FOUR,
    Site,
    cluster_role,
    config_map,
    crd,
    deployment,
    find,
    manifest,
    site,
    text,
    write,
)


class Lab:
    """One Site, whose package is `files`."""

    def __init__(self, kube, managers, namespace):
        self.kube, self.managers, self.namespace = kube, managers, namespace
        self.key, self.files, self.runs, self.requests = Key(namespace, "mine"), {}, [], []

    @asynccontextmanager
    async def running(self, **options):
        def setup(manager):
            usual = Options(load=lambda _: self.files, after_status=[self.runs.append])
            manager.add(installer(manager, Site, usual, options))
            manager.client.observe_requests(lambda url, method, *_: self.requests.append(method))

        async with self.managers.running(setup, crds=[Site]) as self.manager:
            yield

    async def install(self, *objects, phase="Current"):
        """Change the package and the Site, and wait for that phase."""
        self.files = {"a.yaml": objects[0] if isinstance(objects[0], str) else text(*objects)}
        asked = await self.kube.apply(site(self.namespace, version=os.urandom(4).hex()))
        return await self.reaches(phase, asked.metadata.generation)

    async def reaches(self, phase, generation=0):
        async def status():
            found = (await self.kube.get(Site, self.key)).status
            assert (found.phase, found.observed_generation >= generation) == (phase, True), found
            return found

        return await eventually(status)

    async def once_more(self):
        """The outcome of a pass that nothing called for."""
        count = len(self.runs)
        self.manager.parts[-1].impl.enqueue_key(self.key)
        await eventually(lambda: len(self.runs) > count)
        return self.runs[-1].outcome

    def find(self, manifest):
        return find(self.kube, manifest, self.namespace)

    def metric(self, name, kind, object_name):
        where = self.namespace
        labels = {"group_version_kind": kind, "namespace": where, "name": object_name}
        return self.manager.registry.get_sample_value(f"declarative_reconciler_{name}", labels)

    def watched(self):
        exported = generate_latest(self.manager.registry).decode()
        return set(re.findall(r'informer_watch_age_seconds{resource="(\w+)', exported))

    async def gone(self, *manifests):
        async def check():
            return not any([await self.find(each) for each in manifests])

        await eventually(check)


@pytest.fixture
def lab(kube, managers, namespace):
    return Lab(kube, managers, namespace)


async def test_a_package_is_installed_left_alone_repaired_and_removed(lab, kube, namespace):
    settings, role = config_map("settings", {"namespace": "x"}, a="1"), cluster_role(namespace)
    secret = manifest("Secret", "secret", stringData={"a": "b"})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}}
    claim = manifest("PersistentVolumeClaim", "claim", spec=claim)
    async with lab.running():
        status = await lab.install(settings, secret, role, claim, phase="InProgress")
        assert (status.healthy, status.condition("Ready").reason) == (False, "ManifestsNotReady")
        assert status.unready == (
            f"PersistentVolumeClaim {namespace}/claim: InProgress: it is not bound",
        )
        status = await lab.install(settings, secret, role)
        assert (status.healthy, status.condition("Ready").reason) == (True, "Normal")
        await eventually(lambda: "persistentvolumeclaims" not in lab.watched())

    settings = config_map("settings")
    lab.requests.clear()
    async with lab.running():
        await lab.once_more()
        assert set(lab.requests) == {"GET"}

        async def idle():
            lab.requests.clear()
            outcome = await lab.once_more()
            return [step.action for step in outcome] == ["unchanged"] * 3 and not lab.requests

        await eventually(idle, 10)  # The watches may still be opening.

        live = await lab.find(settings)
        assert live.metadata.controller.kind == "Site"
        await kube.patch(live, {"data": {"a": "2", "theirs": "3"}})
        await kube.delete(await lab.find(role))
        await kube.patch(await lab.find(secret), {"metadata": {"labels": None}})
        repaired = {"a": "1", "theirs": "3"}
        await eventually(lambda: lab.find(settings), until=lambda o: o.content["data"] == repaired)
        await eventually(lambda: lab.find(role))
        await eventually(lambda: lab.find(secret), until=lambda o: o.metadata.labels)

        await kube.delete(await kube.get(Site, lab.key))
        await lab.gone(settings, secret, role, manifest("Site", "mine", Site.api.api_version))
        assert not (await lab.find(claim)).deleting
        await eventually(lambda: lab.watched() == {"sites"})


async def test_every_separator_is_seen_and_a_bad_package_changes_nothing(lab, kube, namespace):
    async def config_maps():
        listing = await kube.list(ConfigMap, Scope(namespace, {PART_OF: None}))
        return {obj.metadata.name: obj for obj in listing.items}

    needy = config_map("a", {"annotations": {MIN_OPERATOR_VERSION: "2.0.0"}})
    async with lab.running(operator_version="1.0.0", validate=True):
        await lab.install(FOUR)
        before = await config_maps()
        assert (list(before), before["a"].data) == (list("abcd"), {"text": BLOCK})
        for package, phase, complaint in (
            (text(config_map("e")) + "\n---\nkind: [", "InternalError", "a.yaml:"),
            ("# nothing", "InternalError", "holds no objects"),
            (text(needy), "VersionMismatch", "needs operator 2.0.0"),
            (text(config_map("e"), config_map("Not_A_Name")), "Applying", "Not_A_Name"),
        ):
            status = await lab.install(package, phase=phase)
            assert status.healthy is False
            assert complaint in status.errors[0]
            assert await config_maps() == before
        assert lab.metric("reconcile_failure_count", "declarative.example.com/v1/Site", "mine") >= 4
        assert not (await lab.install(FOUR)).errors


async def test_a_crd_may_follow_its_object(lab, kube, namespace):
    group = f"{namespace}.example.com"
    widget, definition = manifest("Widget", "w1", f"{group}/v1"), crd(group)
    clock, established, early = asyncio.get_running_loop().time, math.inf, []

    async def slow(request, method, path, *args, **options):
        """For 2 s after the CRD is written, it is not established and its kind is not served."""
        nonlocal established
        if "/widgets" in path and "/apis/apiextensions" not in path and clock() < established:
            early.append(method)
            raise NotFound("the server could not find the requested resource", 404)
        reply = await request(method, path, *args, **options)
        if method == "PATCH" and path.endswith(f"/widgets.{group}"):
            established = min(established, clock() + 2)
        return reply.replace(b'"Established"', b'"Pending"') if clock() < established else reply

    async with lab.running():
        lab.manager.client.request = partial(slow, lab.manager.client.request)
        await lab.install(widget, definition)
        assert established <= clock()
        assert "PATCH" not in early
        assert not any(run.error or run.outcome.failures for run in lab.runs)
        assert not (await lab.find(definition)).metadata.owner_references
        await kube.delete(first := await lab.find(widget))
        again = await eventually(lambda: lab.find(widget))
        assert again.metadata.uid != first.metadata.uid
    await kube.delete(await lab.find(definition))


async def test_a_refresh_upgrades_and_prunes_but_not_what_is_ignored(lab, kube):
    old, ignored, new = config_map("old"), config_map("ignored", a="1"), deployment("new")
    async with lab.running(
        refresh=0.1, forget_after=20, prune=lambda _: Prune(None, False, "Background")
    ):
        await lab.install(old, ignored)
        assert lab.metric("managed_objects_record", "v1/ConfigMap", "old") == 1
        mine = {"metadata": {"annotations": {IGNORE: "true"}}, "data": {"a": "mine"}}
        await kube.patch(await lab.find(ignored), mine)
        await eventually(lambda: "ignored" in [step.action for step in lab.runs[-1].outcome])
        lab.files = {"a.yaml": text(new)}
        await eventually(lambda: lab.metric("managed_objects_record", "v1/ConfigMap", "old") == 0)
        await lab.gone(old)
        await lab.reaches("Current")
        await eventually(
            lambda: lab.metric("managed_objects_record", "v1/ConfigMap", "old") is None
        )
        assert lab.metric("reconcile_count", "declarative.example.com/v1/Site", "mine") > 20
        kept = await lab.find(ignored)
        assert (kept.content["data"], kept.metadata.owner_references) == ({"a": "mine"}, ())


async def test_what_comes_to_be_kept_is_out_of_the_garbage_collectors_reach(lab, kube):
    async def owned():
        listing = await kube.list(ConfigMap, Scope(lab.namespace, {PART_OF: None}))
        return {obj.metadata.name for obj in listing.items if obj.metadata.owner_references}

    async def annotate(ignore, prune):
        for which, notes in (ignored, {IGNORE: ignore}), (precious, {PRUNE: prune}):
            await kube.patch(await lab.find(which), {"metadata": {"annotations": notes}})

    ignored, precious = config_map("ignored"), config_map("precious")
    once = config_map("once", {"annotations": {CREATE_ONLY: "true"}})
    async with lab.running():
        await lab.install(ignored, precious, config_map("once"))
        assert len(await owned()) == 3
        await annotate("", "false")
        await lab.install(ignored, precious, once)
        await eventually(owned, until=lambda names: not names)
        await annotate(None, None)
        await eventually(owned, until=lambda names: names == {"ignored", "precious"})
        await kube.delete(await kube.get(Site, lab.key))
        await lab.gone(ignored, precious, manifest("Site", "mine", Site.api.api_version))
    assert not (await lab.find(once)).deleting


@pytest.mark.parametrize("cascade", ["Background", "Orphan"])
async def test_a_busy_operator_knows_how_a_resource_was_deleted(lab, kube, namespace, cascade):
    role, busy, free = cluster_role(namespace), asyncio.Event(), asyncio.Event()

    async def wait(run):
        if "hold" in run.resource.metadata.annotations:
            busy.set()
            await free.wait()

    async with lab.running(preflight=[wait]):
        await lab.install(role)
        await kube.patch(await kube.get(Site, lab.key), {"metadata": {"annotations": {"hold": ""}}})
        await busy.wait()
        await kube.delete(mine := await kube.get(Site, lab.key), propagation=cascade)
        # As the garbage collector does, once it has found the kind.
        mine = await kube.patch(mine, {"metadata": {"finalizers": [Site.api.resource]}})
        await eventually(lambda: lab.manager.cache.informer(Site).get(lab.key) == mine)
        free.set()
        await lab.gone(manifest("Site", "mine", Site.api.api_version))
    assert bool(await lab.find(role)) == (cascade == "Orphan")


async def test_an_operator_that_missed_the_deletion_asks_rather_than_guesses(lab, kube, namespace):
    async with lab.running():
        await lab.install(role := cluster_role(namespace))
    await kube.delete(await kube.get(Site, lab.key))
    async with lab.running():
        held = await eventually(
            lambda: kube.get(Site, lab.key), until=lambda s: s.ready.reason == "CleanupFailed"
        )
        assert "--cascade=foreground" in held.ready.message
        assert await lab.find(role)
        await kube.delete(held, propagation="Foreground")
        await lab.gone(role)
        await eventually(lambda: lab.watched() == {"sites"})


async def test_a_forbidden_watch_is_not_opened_anew_for_each_pass(lab, kube, namespace):
    rbac, verbs = "rbac.authorization.k8s.io", ["get", "list", "create", "patch"]
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}]
    role = {"apiGroup": rbac, "kind": "Role", "name": "blind"}
    subjects = [{"kind": "User", "name": namespace}]
    await ApplySet(kube, ConfigMap(metadata=Metadata("rights", namespace))).apply(
        [
            manifest("Role", "blind", f"{rbac}/v1", rules=rules),
            manifest("RoleBinding", "blind", f"{rbac}/v1", roleRef=role, subjects=subjects),
        ]
    )
    async with lab.running(user=lambda _: namespace, owner=lambda _: None):
        await lab.install(config_map("a"))
        (installation,) = lab.manager.parts[-2]._installations.values()
        (loan,) = installation.watches._loans.values()
        await eventually(lambda: loan.informer.error)
        for _ in range(3):
            assert [step.action for step in await lab.once_more()] == ["unchanged"]
        assert list(installation.watches._loans.values()) == [loan]
        await kube.delete(await kube.get(Site, lab.key))
        await lab.gone(manifest("Site", "mine", Site.api.api_version))


async def test_pruning_ownership_and_the_namespace_are_optional(lab, kube, namespace):
    old, away = config_map("old"), config_map(namespace, {"namespace": "default"})
    async with lab.running(prune=lambda _: None, owner=lambda _: None, preserve_namespace=True):
        await lab.install(old)
        await lab.install(away)
        await kube.delete(await kube.get(Site, lab.key))
        await lab.gone(manifest("Site", "mine", Site.api.api_version))
    assert not (await lab.find(old)).metadata.owner_references
    await kube.delete(await lab.find(away))


async def test_hooks_run_in_order_around_the_applier(lab):
    heard, licensed = [], asyncio.Event()

    def preflight(run):
        if not licensed.is_set():
            raise NotReady("there is no licence", "Unlicensed", retry=0.05)

    class Rehearsal:
        def __init__(self, usual):
            self.usual = usual

        async def apply(self, objects, **options) -> Outcome:
            heard.append("apply")
            return await self.usual.apply(objects, **options)

    hooks = "before_apply", "after_apply", "before_status", "after_status"
    options = {name: [lambda run, name=name: heard.append(name)] for name in hooks}
    async with lab.running(preflight=[preflight], applier=Rehearsal, **options):
        status = await lab.install(config_map("a"), phase="InternalError")
        assert status.condition("Ready").reason == "Unlicensed"
        assert "apply" not in heard
        licensed.set()
        await lab.reaches("Current")
        await lab.once_more()
    assert heard[heard.index("before_apply") :][:5] == [hooks[0], "apply", *hooks[1:]]


async def test_the_operator_in_the_manual(kube, control_plane, namespace, tmp_path):
    page = (Path(__file__).parents[2] / "docs/declarative.md").read_text()
    program = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert len(program.splitlines()) <= 15
    package = {"stable": "manifests: [{version: 1.0.0}]", "packages/guestbook/1.0.0/a.yaml": FOUR}
    write(tmp_path / "channels", package)
    with chdir(tmp_path):
        exec(program, module := {"__name__": "guestbook"})
    await install_crds(kube, kind := module["Guestbook"])
    await kube.create(kind(metadata=Metadata("mine", namespace)))
    env = {"KUBECONFIG": str(control_plane.kubeconfig), "METRICS_PORT": str(free_port())}
    env |= {"POD_NAMESPACE": namespace}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, cwd=tmp_path, env=os.environ | env
    )
    try:
        await eventually(
            lambda: kube.get(kind, Key(namespace, "mine")), until=lambda g: g.status.healthy
        )
    finally:
        process.terminate()
        await process.wait()
    assert (await kube.get(ConfigMap, Key(namespace, "a"))).data == {"text": BLOCK}
