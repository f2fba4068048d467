import asyncio
import itertools
import json
import os
import signal
import time
from pathlib import Path

import aiohttp
import psutil
import pytest

from headwater.kube.client import connect
from headwater.kube.config import from_kubeconfig
from headwater.kube.kinds import Pod
from headwater.kube.objects import Key
from headwater.local.errors import LocalClusterError
from headwater.local.pods.environment import expand
from headwater.local.pods.inputs import Inputs
from headwater.local.pods.objects import TokenProjection
from headwater.testing import eventually
from tests.local.processes import alive

IMPORTABLE = {"name": "PYTHONPATH", "value": str(Path(__file__).parents[2])}
_numbers = itertools.count()


def probe(path):
    return {"httpGet": {"path": path, "port": "http"}, "periodSeconds": 1, "failureThreshold": 1}


class Namespace:
    def __init__(self, cluster):
        self.cluster = cluster
        self.name = f"pods-{next(_numbers)}"
        cluster.kubectl("create", "namespace", self.name)
        self.apply("ServiceAccount", "default")

    def kubectl(self, *args, **options):
        return self.cluster.kubectl("-n", self.name, *args, **options)

    def apply(self, kind, name, labels=None, **fields):
        metadata = {"name": name, "labels": labels}
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}
        self.kubectl("apply", "--server-side", "-f-", input=json.dumps(manifest))

    def create(self, name="a", *, env=(), spec=None, **container):
        container = {
            "name": "main",
            "image": "anything",
            "command": ["/usr/bin/puppet"],
            "env": [IMPORTABLE, *env],
            "ports": [{"name": "http", "containerPort": 8080}],
            "readinessProbe": probe("/ready"),
            **container,
        }
        self.apply("Pod", name, {"app": "puppet"}, spec={"containers": [container], **(spec or {})})

    def expose(self):
        ports = [{"port": 80, "targetPort": "http"}]
        self.apply("Service", "web", spec={"selector": {"app": "puppet"}, "ports": ports})

    async def ready(self, name="a"):
        return await eventually(
            lambda: next((p for p in self.cluster.pods(self.name, name=name) if p.ready), None)
        )

    def status(self, name="a"):
        return json.loads(self.kubectl("get", "pod", name, "-o=json"))["status"]

    async def container(self, check, name="a"):
        return await eventually(
            lambda: next((c for c in self.status(name).get("containerStatuses", ()) if check(c)), 0)
        )

    async def waiting(self, reason, name="a"):
        def explained(container):
            waiting = container["state"].get("waiting", {})
            return waiting.get("reason") == reason and "message" in waiting

        return (await self.container(explained, name))["state"]["waiting"]["message"]


async def call(pod, function, *arguments):
    url = f"http://127.0.0.1:{pod.ports['http']}/{function}"
    async with aiohttp.request("POST", url, json=arguments) as response:
        return json.loads(await response.read())


@pytest.fixture(scope="module")
def bare(start_cluster):
    with start_cluster(bare=True, audit=True, programs={"puppet": "tests.local.puppet:main"}) as c:
        yield c


@pytest.fixture
def here(bare):
    return Namespace(bare)


async def test_a_pod_gets_its_variables_and_none_of_ours(here):
    here.apply("Secret", "s", stringData={"word": "hush"})
    here.apply("ConfigMap", "c", data={"colour": "blue"})
    here.create(
        env=[
            {"name": "NS", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
            {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "s", "key": "word"}}},
            {"name": "HUE", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "colour"}}},
            {
                "name": "ABSENT",
                "valueFrom": {"secretKeyRef": {"name": "s", "key": "no", "optional": True}},
            },
            {"name": "BOTH", "value": "$(WORD)-$(HUE)"},
            {"name": "METRICS_PORT", "value": "9090"},
        ],
        envFrom=[{"prefix": "C_", "configMapRef": {"name": "c"}}],
        args=["--hue=$(HUE)"],
        ports=[{"name": "http", "containerPort": 8080}, {"name": "metrics", "containerPort": 9090}],
    )
    pod = await here.ready()
    seen = await call(pod, "describe")
    env = seen["env"]
    assert seen["argv"] == ["puppet", "--hue=blue"]
    assert (env["NS"], env["BOTH"], env["C_colour"]) == (here.name, "hush-blue", "blue")
    assert (env["PORT"], env["METRICS_PORT"]) == (str(pod.ports[8080]), str(pod.ports[9090]))
    assert not env.keys() & {"ABSENT", "KUBECONFIG", "PUBSUB_EMULATOR_HOST", "PYTEST_VERSION"}
    assert env["NO_GCE_CHECK"] == "true"
    assert env["GCE_METADATA_IP"] == env["GCE_METADATA_HOST"]
    assert env["GCE_METADATA_IP"].startswith("127.0.0.1:")


@pytest.mark.parametrize(
    ("text", "expanded"), [("$(A)$(B)", "1$(B)"), ("$$(A)", "$(A)"), ("$A $(", "$A $(")]
)
def test_references_expand_as_in_kubernetes(text, expanded):
    assert expand(text, {"A": "1"}) == expanded


async def test_volumes_follow_their_sources_and_scratch_space_outlives_a_restart(here):
    here.apply("ConfigMap", "c", data={"one": "1", "two": "2"})
    sources = {
        "config": {"configMap": {"name": "c"}},
        "late": {"secret": {"secretName": "late", "optional": True}},
        "scratch": {"emptyDir": {}},
    }
    here.create(
        spec={"volumes": [{"name": name, **source} for name, source in sources.items()]},
        volumeMounts=[{"name": name, "mountPath": f"/mnt/{name}"} for name in sources],
        env=[{"name": name, "value": f"/mnt/{name}"} for name in (*sources, "configure")],
        args=["/mnt/config/one", "--file=/mnt/config/two"],
    )
    pod = await here.ready()
    seen = await call(pod, "describe")
    assert seen["env"]["configure"] == "/mnt/configure"
    assert [Path(word.removeprefix("--file=")).read_text() for word in seen["argv"][1:]] == [*"12"]
    assert await call(pod, "read", "late", "key") is None

    here.apply("ConfigMap", "c", data={"one": "uno"})
    here.apply("Secret", "late", stringData={"key": "here"})
    assert await eventually(lambda: call(pod, "read", "late", "key")) == "here"
    await eventually(lambda: not Path(seen["env"]["config"], "two").exists())
    assert await call(pod, "read", "config", "one") == "uno"

    await call(pod, "write", "scratch", "note", "kept")
    os.kill(pod.pid, signal.SIGKILL)
    restarted = await here.container(lambda c: c["restartCount"] == 1 and c["ready"])
    assert restarted["lastState"]["terminated"]["exitCode"] == 137
    assert restarted["containerID"] == f"process://{pod.pid}"
    assert await call(pod, "read", "scratch", "note") == "kept"


async def test_a_pod_waits_for_what_it_requires_and_says_what(here):
    here.create(
        spec={"volumes": [{"name": "key", "secret": {"secretName": "s"}}]},
        env=[{"name": "X", "valueFrom": {"secretKeyRef": {"name": "s", "key": "x"}}}],
    )
    assert 'secret "s" not found' in await here.waiting("ContainerCreating")
    here.apply("Secret", "s", stringData={"y": "1"})
    assert 'secret "s" has no key "x"' in await here.waiting("CreateContainerConfigError")
    assert here.status()["phase"] == "Pending"
    here.apply("Secret", "s", stringData={"x": "1"})
    here.kubectl("wait", "--for=condition=Ready", "pod/a")


async def test_pods_that_cannot_run_say_why_and_stop_no_other(here):
    here.create("foreign", image="nginx:1", command=["nginx"])
    here.create("nul", env=[{"name": "BAD", "value": "a\0b"}])
    here.create("nfs", spec={"volumes": [{"name": "v", "hostPath": {"path": "/mnt"}}]})
    here.create("good")
    assert "cannot run the image nginx:1" in await here.waiting("UnsupportedImage", "foreign")
    assert "null byte" in await here.waiting("RunContainerError", "nul")
    assert 'volume "v"' in await here.waiting("ContainerCreating", "nfs")
    assert here.status("foreign")["phase"] == "Pending"
    await here.ready("good")
    here.kubectl("delete", "pods", "--all", "--timeout=10s")


async def test_the_restart_policy_decides_what_follows_an_exit(here):
    here.create("looping", args=["exit", "3"])
    here.create("done", args=["exit", "0"], spec={"restartPolicy": "OnFailure"})
    here.create("failed", args=["exit", "3"], spec={"restartPolicy": "Never"})
    assert "back-off" in await here.waiting("CrashLoopBackOff", "looping")
    await eventually(lambda: here.status("done")["phase"] == "Succeeded")
    await eventually(lambda: here.status("failed")["phase"] == "Failed")
    assert here.kubectl("logs", "failed") == "leaving at once\n"
    here.kubectl("delete", "pods", "--all", "--timeout=10s")


async def test_probes_take_a_pod_out_of_service_and_restart_it(here):
    here.create(livenessProbe=probe("/alive"))
    pod = await here.ready()
    first = pod.pid
    await call(pod, "fail", "/ready")
    here.kubectl("wait", "--for=condition=Ready=false", "pod/a")
    await eventually(lambda: not pod.ready)
    await call(pod, "fail")
    await eventually(lambda: pod.ready)
    assert pod.pid == first
    await call(pod, "fail", "/alive")
    await here.container(lambda c: c["restartCount"] == 1 and c["ready"])


async def test_deletion_sends_sigterm_and_kills_after_the_grace_period(here):
    here.create("polite", spec={"terminationGracePeriodSeconds": 600})
    here.create("deaf", spec={"terminationGracePeriodSeconds": 2})
    here.create("forced", spec={"terminationGracePeriodSeconds": 600})
    pods = polite, deaf, forced = [await here.ready(name) for name in ("polite", "deaf", "forced")]
    processes = [psutil.Process(pod.pid) for pod in pods]
    for pod in (deaf, forced):
        await call(pod, "on_sigterm", "linger")
    here.kubectl("delete", "pods", "--all", "--wait=false")
    await eventually(lambda: all("got SIGTERM" in pod.log.read_text() for pod in pods))
    await eventually(lambda: here.kubectl("get", "pods", "-o=name") == "pod/forced\n")
    assert alive(processes) == processes[2:]
    here.kubectl("delete", "pod", "forced", "--force")
    await eventually(lambda: not alive(processes) and not forced.directory.exists())
    assert not polite.directory.exists()


async def test_service_names_reach_ready_pods_only(here):
    here.create("a")
    here.create("b")
    here.expose()
    a, b = await here.ready("a"), await here.ready("b")
    for tail in ("", f".{here.name}", f".{here.name}.svc", f".{here.name}.svc.cluster.local."):
        found = await call(a, "resolve", f"web{tail}", 80)
        assert sorted(found) == sorted(["127.0.0.1", pod.ports[8080]] for pod in (a, b))
    assert "gaierror" in await call(a, "resolve", f"nothing.{here.name}.svc.cluster.local", 80)
    assert await call(a, "resolve", "127.0.0.1", 81) == [["127.0.0.1", 81]]
    assert "refused" in await call(a, "fetch", "http://web:81")
    await call(a, "fail", "/ready")
    await eventually(lambda: not a.ready)
    assert {await call(a, "fetch", "http://web") for _ in range(8)} == {"b"}


async def test_the_proxy_reaches_services_and_nothing_else(here):
    here.create()
    here.expose()
    pod = await here.ready()
    proxy = here.cluster.env["HEADWATER_DEV_PROXY"]
    async with aiohttp.ClientSession(proxy=proxy) as session:

        async def get(url):
            async with session.get(url) as response:
                return response.status, await response.text()

        assert await get(f"http://web.{here.name}.svc.cluster.local/?q=1") == (200, "a")
        assert (await get(f"http://web.{here.name}:81"))[0] == 503
        assert (await get(f"http://127.0.0.1:{pod.ports[8080]}"))[0] == 502
    async with aiohttp.request("GET", proxy) as response:
        assert response.status == 400


async def test_the_api_server_reaches_pods_without_dialling_their_addresses(here):
    here.create()
    await here.ready()
    here.kubectl("wait", "--for=condition=Ready", "pod/a")
    assert here.kubectl("get", "--raw", f"/api/v1/namespaces/{here.name}/pods/a:8080/proxy/") == "a"


async def test_the_display_image_prints_events(here):
    image = "gcr.io/knative-releases/knative.dev/eventing/cmd/event_display@sha256:" + "0" * 64
    here.apply("Pod", "a", spec={"containers": [{"name": "main", "image": image}]})
    url = f"http://127.0.0.1:{(await here.ready()).ports[8080]}/any/path"
    headers = {"ce-specversion": "1.0", "ce-id": "7", "ce-type": "t", "ce-source": "s"}
    async with aiohttp.request("POST", url, headers=headers, data="hello") as response:
        assert response.status == 202
    async with aiohttp.request("POST", url, data="hello") as response:
        assert response.status == 400
    await here.container(lambda c: c["ready"])
    assert here.kubectl("logs", "a", "--tail=3") == "Data,\n  hello\n\n"


async def test_a_pod_has_the_kubernetes_rights_of_its_service_account(here):
    here.create()
    pod = await here.ready()
    refusal = await call(pod, "list_config_maps")
    assert f'User "system:serviceaccount:{here.name}:default" cannot list' in refusal
    here.kubectl("create", "role", "r", "--verb=list", "--resource=configmaps")
    here.kubectl("create", "rolebinding", "r", "--role=r", f"--serviceaccount={here.name}:default")

    async def allowed():
        return await call(pod, "list_config_maps") == ["kube-root-ca.crt"]

    await eventually(allowed)


async def test_tokens_are_replaced_before_they_expire(here):
    here.create(image="other", command=["other"])
    now = time.time()
    async with connect("test", from_kubeconfig(here.cluster.control_plane.kubeconfig)) as client:
        pod = await client.get(Pod, Key(here.name, "a"))
        inputs = Inputs(pod, "", client, tracker=None, clock=lambda: now)
        wanted = TokenProjection("token", expiration_seconds=1000)
        first = await inputs.token(wanted)
        now += 790
        assert await inputs.token(wanted) == first
        now += 20
        assert await inputs.token(wanted) != first


async def test_a_pod_has_google_roles_of_its_own_and_a_revocation_sticks(here):
    from google.pubsub_v1 import PublisherClient

    cluster = here.cluster
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PUBSUB_EMULATOR_HOST", cluster.env["PUBSUB_EMULATOR_HOST"])
        with PublisherClient() as client:
            client.create_topic(name=client.topic_path(cluster.cloud.project, "news"))
    cluster.call(cluster.principals.revoke, f"{here.name}/barred", "roles/pubsub.publisher")
    here.apply("ServiceAccount", "barred")
    here.create("a")
    here.create("b", spec={"serviceAccountName": "barred"})
    pods = await here.ready("a"), await here.ready("b")
    allowed, barred = await asyncio.gather(*(call(pod, "publish", "news") for pod in pods))
    assert allowed == 1
    assert barred.startswith("PermissionDenied")


async def test_pods_run_and_restart_while_the_api_server_is_down(here):
    here.create()
    here.expose()
    pod, plane = await here.ready(), here.cluster.control_plane
    first = pod.pid
    here.cluster.call(plane.stop_api_server)
    try:
        with pytest.raises(LocalClusterError, match="refused"):
            here.status()
        os.kill(first, signal.SIGKILL)
        await eventually(lambda: pod.pid not in (None, first) and pod.ready)
        assert await call(pod, "fetch", "http://web") == "a"
    finally:
        here.cluster.call(plane.start_api_server)
    await here.container(lambda c: c["restartCount"] == 1 and c["ready"])
