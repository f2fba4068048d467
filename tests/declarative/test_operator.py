"""`headwater-operator` as it is shipped, in a cluster of its own, with `render` and `diff`."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
from click.testing import CliRunner

from headwater import shipped
from headwater.cli.packages import render
from headwater.declarative import parse
from headwater.declarative.addon import OPERATOR, Addon, definition
from headwater.declarative.pruning import IGNORE
from headwater.kube.client import connect
from headwater.kube.config import from_kubeconfig
from headwater.kube.errors import Forbidden
from headwater.kube.kinds import ConfigMap
from headwater.kube.objects import Key, Scope
from headwater.testing import eventually
from tests.declarative.samples import cluster_role, config_map, find, manifest, text, write

PAGE = (Path(__file__).parents[2] / "docs/operator.md").read_text()
EXAMPLE, OVERLAY = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
HELLO = config_map("hello", greeting="hi")


def secret(password):
    return manifest("Secret", "login", stringData={"password": password, "user": "ada"})


@pytest.fixture(scope="module")
def cluster(start_cluster):
    with start_cluster(bare=True, addons=["operator"]) as running:
        yield running


@pytest.fixture
async def kube(cluster):
    async with connect("test", from_kubeconfig(cluster.control_plane.kubeconfig)) as client:
        yield client


def grant(cluster, account, *binding):
    cluster.kubectl("create", "serviceaccount", account, "-n", OPERATOR)
    cluster.kubectl("create", *binding, f"--serviceaccount={OPERATOR}:{account}")


async def settles(kube, name, phase, **spec):
    """Change the Addon's spec, and wait for that phase."""
    asked = await kube.patch(await kube.get(Addon, Key("", name)), {"spec": spec})

    async def status():
        found = (await kube.get(Addon, asked.key)).status
        assert (found.phase, found.observed_generation) == (phase, asked.metadata.generation), found
        return found

    return await eventually(status)


async def test_an_addon_has_only_the_rights_of_its_account(cluster, kube, tmp_path):
    versions = {
        "1.0.0": text(HELLO, secret("hunter2"), config_map("old")),
        "1.1.0": text(config_map("hello", more="yes"), secret("swordfish")),
        "2.0.0": text(HELLO, cluster_role("greedy")),
    }
    write(cluster.channels, {f"packages/hello/{v}/manifest.yaml": t for v, t in versions.items()})
    write(cluster.channels, {"stable": "manifests: [{name: hello, version: 1.0.0}]"})
    grant(cluster, "hello", "rolebinding", "hello", "-n", "default", "--clusterrole=edit")
    cluster.kubectl("apply", "-f", "-", input=EXAMPLE)
    refused = await settles(kube, "hello", "InternalError", source=str(tmp_path))
    assert "outside the roots" in refused.errors[0]

    assert (
        await settles(kube, "hello", "Current", source=str(cluster.channels))
    ).version == "1.0.0"
    greeting = await kube.get(ConfigMap, Key("default", "hello"))
    assert greeting.data == {"greeting": "good morning"}
    await kube.delete(greeting)
    await eventually(lambda: kube.get(ConfigMap, greeting.key))
    operator = kube.acting_as(f"system:serviceaccount:{OPERATOR}:operator")
    with pytest.raises(Forbidden):
        await operator.list(ConfigMap, Scope("default"))

    (tmp_path / "addon.yaml").write_text(EXAMPLE)
    same = await in_shell(
        cluster, "diff", str(cluster.channels), "-f", str(tmp_path / "addon.yaml")
    )
    assert same == (0, "")
    code, shown = await in_shell(cluster, "diff", "--addon", "hello", "--version", "1.1.0")
    assert code == 1
    assert [line for line in shown.splitlines() if re.match(r"[-+]  (more|pass|user)", line)] == [
        "+  more: 'yes'",
        "-  password: '*** (before)'",
        "+  password: '*** (after)'",
    ]
    assert "--- live/ConfigMap/default/old\n+++ /dev/null" in shown
    assert (await in_shell(cluster, "diff", "--addon", "absent"))[0] == 2
    assert (await kube.get(ConfigMap, greeting.key)).data == greeting.data

    status = await settles(kube, "hello", "Applying", version="2.0.0")
    assert f"{OPERATOR}:hello" in status.errors[0]
    assert status.version == "1.0.0"
    await settles(kube, "hello", "Current", version="1.1.0")
    await eventually(lambda: absent(kube, config_map("old")))

    login = await find(kube, secret(""), "default")
    await settles(kube, "hello", "Applying", serviceAccountName="nobody")
    await kube.patch(login, {"metadata": {"annotations": {IGNORE: ""}}})
    addon = await stays_when_deleted(kube, "hello")
    await kube.patch(addon, {"spec": {"serviceAccountName": "hello"}})
    await eventually(lambda: absent(kube, HELLO))
    assert not (await kube.get(type(login), login.key)).metadata.owner_references


async def test_the_garbage_collector_is_left_only_what_may_go(cluster, kube):
    write(cluster.channels, {"packages/brief/1.0.0/a.yaml": config_map("brief", a="1")})
    grant(cluster, "brief", "rolebinding", "brief", "-n", "default", "--clusterrole=edit")
    spec = {"source": str(cluster.channels), "version": "1.0.0", "serviceAccountName": "brief"}
    await kube.apply_manifest(Addon, manifest("Addon", "brief", Addon.api.api_version, spec=spec))
    await settles(kube, "brief", "Current")
    await kube.delete(made := await kube.get(ConfigMap, Key("default", "brief")))
    await eventually(lambda: kube.get(ConfigMap, made.key))  # So it is being watched.

    cluster.kubectl("delete", "rolebinding", "brief", "-n", "default")
    await kube.patch(made, {"metadata": {"annotations": {IGNORE: ""}}})
    await settles(kube, "brief", "Applying")
    await stays_when_deleted(kube, "brief")
    await kube.patch(made, {"metadata": {"annotations": {IGNORE: None}}})
    await eventually(lambda: absent(kube, manifest("Addon", "brief", Addon.api.api_version)))


async def stays_when_deleted(kube, name):
    await kube.delete(addon := await kube.get(Addon, Key("", name)))
    return await eventually(
        lambda: kube.get(Addon, addon.key), until=lambda a: "Grant that right" in a.ready.message
    )


async def test_it_manages_headwater_and_leaves_the_settings_to_the_user(cluster, kube):
    release = shipped.with_image(shipped.COMPACT, "example.com/headwater:1")
    for deployment in shipped.of_kind(release, "Deployment"):
        deployment["spec"]["replicas"] = 0
    files = {"packages/headwater/0.1.0/release.yaml": shipped.as_yaml(release)}
    source = str(write(cluster.channels, files))
    grant(cluster, "installer", "clusterrolebinding", "installer", "--clusterrole=cluster-admin")
    spec = {"source": source, "version": "0.1.0", "serviceAccountName": "installer"}
    await kube.apply_manifest(
        Addon, manifest("Addon", "headwater", Addon.api.api_version, spec=spec)
    )
    await settles(kube, "headwater", "Current")

    settings = await kube.get(ConfigMap, Key(shipped.NAMESPACE, "config-access"))
    await kube.patch(settings, {"data": {"mine": "kept"}})
    await settles(kube, "headwater", "Current", channel="beta")
    assert (await kube.get(ConfigMap, settings.key)).data["mine"] == "kept"
    assert await in_shell(cluster, "diff", "--addon", "headwater") == (0, "")


async def absent(kube, manifest):
    return not await find(kube, manifest, "default")


async def in_shell(cluster, *words):
    env = os.environ | {"KUBECONFIG": str(cluster.control_plane.kubeconfig)}
    program = Path(sys.executable).with_name("headwater")
    process = await asyncio.create_subprocess_exec(program, *words, env=env, stdout=PIPE)
    printed, _ = await process.communicate()
    return process.returncode, printed.decode()


def rendered(*words):
    return CliRunner().invoke(render, list(map(str, words)), catch_exceptions=False)


def test_render_hides_secrets_and_takes_a_namespace_and_patches(tmp_path):
    files = {"a/all.yaml": text(secret("hunter2"), HELLO, cluster_role("role"))}
    write(tmp_path, files | {"patch.yaml": config_map("hello", greeting="1e3")})
    printed = rendered(tmp_path / "a", "-n", "lab", "--patch", tmp_path / "patch.yaml").stdout
    assert parse({"printed": printed}) == [
        cluster_role("role"),
        config_map("hello", {"namespace": "lab"}, greeting="1e3"),
        manifest(
            "Secret", "login", "v1", {"namespace": "lab"}, data={"password": "***", "user": "***"}
        ),
    ]
    shown = rendered(tmp_path / "a/all.yaml", "--show-secrets", "-o", "json").stdout
    assert json.loads(shown)["items"][-1] == secret("hunter2")
    broken = rendered(write(tmp_path, {"b.yaml": "a: b\n\tc"}))
    assert (broken.exit_code, "b.yaml:2" in broken.stderr) == (1, True)


def test_the_manuals_overlay_gives_the_operator_its_roots(tmp_path):
    (tmp_path / "config").symlink_to(shipped.CONFIG)
    overlay = write(tmp_path / "mine", {"kustomization.yaml": OVERLAY})
    assert "--allow" in rendered(overlay).stderr
    objects = parse({"printed": rendered(overlay, "--allow", shipped.CONFIG).stdout})
    assert objects[0] == definition()
    [container] = shipped.containers(objects)
    assert container["args"] == ["--allow=https://example.com/channels"]
    assert container["image"] == "example.com/headwater:0.1.0"
