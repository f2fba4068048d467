"""`config-dataplane`, `config-tracing` and KEDA, with the controllers in this process."""

import asyncio
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from headwater.apis.health import Problem
from headwater.apis.keda import ScaledObject, TriggerAuthentication
from headwater.apis.pubsub import PullSubscription
from headwater.apis.topic import Topic
from headwater.kube import quantity
from headwater.kube.errors import Forbidden
from headwater.kube.kinds import (
    ConfigMap,
    CustomResourceDefinition,
    Deployment,
    Namespace,
    Pod,
    ServiceAccount,
)
from headwater.kube.kinds.common import ResourceRequirements
from headwater.kube.kinds.containers import Container
from headwater.kube.kinds.pods import PodSpec
from headwater.kube.objects import Key, Metadata
from headwater.reconciler.fleets import autoscaling, readiness
from headwater.reconciler.fleets.settings import DataplaneConfig
from headwater.reconciler.leadership import Leadership
from headwater.reconciler.settings import Observability, Tracing
from headwater.runtime.election import Lease
from headwater.testing import eventually, install_crds
from tests.fixtures.controllers import SYSTEM

DOCS = Path(__file__).parents[2] / "docs"
KEDA = {"autoscaling.knative.dev/class": "keda.autoscaling.knative.dev"}


def example(page, name):
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    return next(m for m in map(yaml.safe_load, blocks) if m["metadata"]["name"] == name)


async def both_programs(tenant):
    source = await tenant.source(secret={"name": "google", "key": "key.json"})
    topic = await tenant.create(Topic, "orders", spec={"topic": tenant.topic})
    for each in (source, topic):
        await tenant.ready(each)
    return sorted(await tenant.all(Deployment), key=lambda found: found.key)


async def test_a_namespace_has_its_own_settings_and_they_cost_nothing_at_rest(controllers, tenant):
    text = example("scaling.md", "config-dataplane")["data"]["dataplane-config"]
    text = text.replace("shop:", f"{tenant.namespace}:")
    await controllers.configure("config-dataplane", "dataplane-config", text)
    async with controllers.running():
        adapter, publisher = await both_programs(tenant)
        await tenant.until(adapter, lambda found: found.status.ready_replicas == 3)

    pod = adapter.spec.template
    assert (adapter.spec.replicas, publisher.spec.replicas) == (3, 2)
    assert pod.spec.containers[0].resources.requests == {"cpu": "500m", "memory": "256Mi"}
    assert publisher.spec.template.spec.containers[0].resources.limits == {"memory": "600Mi"}
    assert pod.spec.node_selector == {"pool": "events"}
    assert pod.spec.tolerations[0].key == "dedicated"
    assert pod.spec.topology_spread_constraints[0].label_selector == adapter.spec.selector
    assert pod.metadata.labels["team"] == "shop"
    assert pod.metadata.annotations == {"sidecar.istio.io/inject": "false"}

    controllers.writes.clear()
    async with controllers.running():
        await tenant.ready(
            await tenant.source("other", secret={"name": "google", "key": "key.json"})
        )
        assert not [path for _, path in controllers.writes if "/deployments" in path]

        await controllers.configure("config-dataplane", "dataplane-config", "")
        plain = await tenant.until(adapter, lambda found: found.spec.replicas == 1)
        assert not (plain.spec.template.spec.tolerations or plain.spec.template.spec.node_selector)


async def test_a_setting_that_kubernetes_refuses_is_named_in_the_status(controllers, tenant):
    wrong = "clusterDefaults: {adapter: {affinity: {nodeAfinity: {}}}}"
    await controllers.configure("config-dataplane", "dataplane-config", wrong)
    async with controllers.running():
        source = await tenant.source()
        assert "nodeAfinity" in await tenant.stuck(source, "ReceiveAdapterCreateFailed")
        await controllers.configure("config-dataplane", "dataplane-config", "")
        await tenant.ready(source)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("replica: 2", "unknown field `replica`"),
        ("replicas: 0", "replicas"),
        ("resources: {limits: {memory: 1GB}}", "'1GB' is not a quantity"),
        ("resources: {requests: {cpu: 2}, limits: {cpu: 500m}}", "cpu is above its limit"),
        ("tolerations: [{keys: a}]", "unknown field `keys`"),
        ("labels: {headwater.dev/deployment: a}", "is set by Headwater"),
        ("labels: {version: 1.10}", "Expected `str`"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        DataplaneConfig.parse({"dataplane-config": f"clusterDefaults: {{adapter: {{{settings}}}}}"})


async def test_quantities_are_written_as_the_server_writes_them(kube, namespace):
    numbers = "0", "0.0001", ".5", "1", "1.5", "1000", "1024", "2048", "3000"
    texts = [n + unit for n in numbers for unit in ("", "m", "k", "M", "Ki", "Mi", "Gi")]
    containers = tuple(
        Container(name=f"c{at}", image="x", resources=ResourceRequirements(limits={"cpu": text}))
        for at, text in enumerate(map(quantity.canonical, texts))
    )
    await eventually(lambda: kube.get(ServiceAccount, Key(namespace, "default")))
    pod = Pod(metadata=Metadata("a", namespace), spec=PodSpec(containers=containers))
    stored = await kube.create(pod, dry_run=True)
    assert [c.resources.limits for c in stored.spec.containers] == [
        c.resources.limits for c in containers
    ]


@given(st.decimals(0, 10**6, places=3), st.sampled_from(["", "m", "G", "Ki", "Gi"]))
def test_a_rewritten_quantity_is_as_much(number, unit):
    text = f"{abs(number)}{unit}"
    assert quantity.amount(quantity.canonical(text)) == quantity.amount(text)


async def test_adapters_and_publishers_meet_restricted_pod_security(base, tenant):
    namespace = await tenant.kube.get(Namespace, Key("", tenant.namespace))
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    await tenant.kube.patch(namespace, {"metadata": {"labels": restricted}})

    async def refuses_a_plain_pod():
        spec = PodSpec(containers=(Container(name="a", image="x"),))
        try:
            await tenant.kube.create(
                Pod(metadata=Metadata("a", tenant.namespace), spec=spec), dry_run=True
            )
        except Forbidden as refusal:
            return "PodSecurity" in str(refusal)

    await eventually(refuses_a_plain_pod)
    assert len(await both_programs(tenant)) == len(await tenant.all(Pod)) == 2


async def test_tracing_and_the_metrics_switch_reach_the_pods(base, controllers, tenant):
    deployments = await both_programs(tenant)
    config = await tenant.kube.get(ConfigMap, Key(SYSTEM, "config-tracing"))
    await tenant.kube.patch(config, {"data": example("monitoring.md", "config-tracing")["data"]})
    await controllers.configure("config-observability", "metrics.backend-destination", "none")

    def env(found):
        return {each.name: each.value for each in found.spec.template.spec.containers[0].env}

    for each in deployments:
        traced = await tenant.until(each, lambda found: "OTEL_TRACES_SAMPLER" in env(found))
        assert env(traced)["OTEL_TRACES_SAMPLER_ARG"] == "0.01"
        assert env(traced)["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"].endswith("/v1/traces")
        board = await tenant.find(ConfigMap, each.metadata.name)
        await tenant.until(
            board, lambda found: "headwater.dev/metrics" in found.metadata.annotations
        )


def test_the_settings_of_knative_gcp_are_read():
    zipkin = {"backend": "zipkin", "zipkin-endpoint": "http://zipkin:9411/api/v2/spans\n"}
    assert Tracing.parse(zipkin | {"_example": "x"}).environment == {
        "OTEL_EXPORTER_ZIPKIN_ENDPOINT": "http://zipkin:9411/api/v2/spans",
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "0.1",
    }
    assert "always_on" in Tracing.parse(zipkin | {"debug": "True"}).environment.values()
    assert Tracing.parse({"backend": "stackdriver"}) == Tracing.parse({})
    assert Observability.parse({"metrics.backend-destination": "stackdriver"}).metrics
    for key, wrong in {"sample-rate": "10", "zipkin-endpoint": "", "backend": "jaeger"}.items():
        with pytest.raises(ValueError, match=key):
            Tracing.parse(zipkin | {key: wrong})


def test_the_manuals_leader_election_is_read():
    chosen = Leadership.parse(example("configuration.md", "config-leader-election")["data"])
    assert (chosen.timing.duration, chosen.timing.renew_deadline, chosen.buckets) == (30, 20, 3)


@pytest.fixture
async def install_keda(kube, monkeypatch):
    """Only its kinds. Tests do what its operator would."""
    monkeypatch.setattr(autoscaling, "LOOK_AGAIN_SECONDS", 0.2)
    kinds = ScaledObject, TriggerAuthentication
    yield lambda: install_crds(kube, *kinds)

    async def removed():
        found = (await kube.list(CustomResourceDefinition)).items
        for crd in (ours := [crd for crd in found if crd.spec.group == "keda.sh"]):
            await kube.delete(crd)
        return not ours

    await eventually(removed)


async def keda_says(tenant, status, message="", paused="False"):
    (scaler,) = await eventually(lambda: tenant.all(ScaledObject))
    ready = {"type": "Ready", "status": status, "message": message}
    conditions = [ready, {"type": "Paused", "status": paused}]
    return await tenant.kube.patch(scaler, {"status": {"conditions": conditions}}, "status")


def renewed(minutes_ago):
    return {"renewTime": f"{datetime.now(UTC) - timedelta(minutes=minutes_ago):%FT%T.%fZ}"}


async def test_events_flow_without_keda_which_takes_over_when_it_comes(base, tenant, install_keda):
    manifest = example("scaling.md", "orders")
    annotations = manifest["metadata"]["annotations"] | {"autoscaling.knative.dev/minScale": "2"}
    secret = {"name": "google", "key": "key.json"}
    source = await tenant.ready(await tenant.source(annotations=annotations, secret=secret))
    assert (await tenant.condition(source, "Autoscaled", "False")).reason == "KedaNotInstalled"
    (adapter,) = await tenant.all(Deployment)
    await tenant.until(adapter, lambda found: found.spec.replicas == 2)

    await install_keda()
    scaler = await keda_says(tenant, "True")
    await tenant.condition(source, "Autoscaled", "True")

    spec, (access,) = scaler.spec, await tenant.all(TriggerAuthentication)
    (trigger,) = spec.triggers
    assert spec.scale_target_ref.name == adapter.metadata.name
    assert (spec.min_replica_count, spec.max_replica_count) == (2, 10)
    assert (spec.polling_interval, spec.cooldown_period) == (15, 120)
    assert (trigger.type, trigger.metadata["threshold"]) == ("prometheus", "50")
    assert "subscriptionSize" not in trigger.metadata
    assert f'subscription_id="{source.status.subscription_id}"' in trigger.metadata["query"]
    assert trigger.authentication_ref.name == access.metadata.name
    path = TriggerAuthentication.api.path(*access.key)
    stored = json.loads(await tenant.kube.request("GET", path))
    assert stored["spec"] == {"podIdentity": {"provider": "gcp"}}  # and never the tenant's Secret
    assert (await tenant.find(PullSubscription, "orders")).controls(scaler)

    vast = {f"autoscaling.knative.dev/{end}Scale": "1001" for end in ("min", "max")}
    await tenant.edit(source, vast)
    assert "at most 1000" in (await tenant.condition(source, "Autoscaled", "False")).message


async def test_a_source_at_zero_is_ready_for_as_long_as_keda_can_wake_it(
    install_keda, controllers, tenant, adapters, monkeypatch
):
    await install_keda()
    adapters.report(pull=Problem("PermissionDenied", principal="a@b.test"))
    async with controllers.running() as base:
        source = await tenant.source("n" * 60, annotations=KEDA)
        await tenant.stuck(source, "PermissionDenied")
        scaler = await keda_says(tenant, "True")
        assert scaler.spec.min_replica_count == 1
        assert len(f"keda-hpa-{scaler.metadata.name}") <= 63

        adapters.report()
        await tenant.until(scaler, lambda found: found.spec.min_replica_count == 0)
        await tenant.ready(source)
        (ps,), (adapter,) = await tenant.all(PullSubscription), await tenant.all(Deployment)
        await tenant.condition(source, "Autoscaled", "True")

        history = []
        base.cache.informer(PullSubscription).subscribe(history.append)
        for replicas, delivering in ((0, "Unknown"), (1, "True"), (0, "Unknown")):
            await tenant.kube.patch(adapter, {"spec": {"replicas": replicas}})
            await tenant.condition(ps, "Delivering", delivering)
        assert {change.new.ready.status for change in history} == {"True"}

        with monkeypatch.context() as hanging:
            hanging.setattr(readiness, "TIME_TO_WAKE", timedelta(0))
            hanging.setattr(adapters, "_act_as", lambda pod: asyncio.sleep(0))
            await tenant.kube.patch(adapter, {"spec": {"replicas": 1}})
            await tenant.stuck(source, "DeploymentUnavailable")
        adapters.report()
        await tenant.ready(source)

        await tenant.kube.patch(adapter, {"spec": {"replicas": 0}})
        await keda_says(tenant, "True", paused="True")
        await tenant.stuck(source, "ScaledToZero")
        await keda_says(tenant, "True")
        await tenant.kube.patch(adapter, {"spec": {"replicas": 1}})
        await tenant.until(scaler, lambda found: found.spec.min_replica_count == 0)
        await tenant.ready(source)

        # As when KEDA's operator was removed before its finalizer.
        await tenant.kube.patch(adapter, {"spec": {"replicas": 0}})
        await tenant.kube.patch(scaler, {"metadata": {"finalizers": ["finalizer.keda.sh"]}})
        await tenant.kube.delete(scaler)
        await tenant.until(adapter, lambda found: found.spec.replicas == 1)
        await tenant.kube.patch(scaler, {"metadata": {"finalizers": None}})
        await tenant.gone(scaler)
        scaler = await keda_says(tenant, "True")
        await tenant.condition(source, "Autoscaled", "True")

        # An operator that stops leaves the ScaledObject Ready.
        await tenant.kube.patch(adapter, {"spec": {"replicas": 0}})
        lease = await tenant.create(Lease, "operator.keda.sh", spec=renewed(minutes_ago=2))
        try:
            assert "Lease" in (await tenant.condition(source, "Autoscaled", "False")).message
            await tenant.until(adapter, lambda found: found.spec.replicas == 1)
            await tenant.kube.patch(lease, {"spec": renewed(minutes_ago=0)})
            await tenant.condition(source, "Autoscaled", "True")
        finally:
            await tenant.kube.delete(lease)
        await tenant.condition(source, "Autoscaled", "False")

    async with controllers.running():
        await tenant.condition(source, "Autoscaled", "True")
        await tenant.kube.patch(adapter, {"spec": {"replicas": 0}})
        await keda_says(tenant, "False", "no backlog to be had")
        failure = await tenant.condition(source, "Autoscaled", "False")
        assert "no backlog to be had" in failure.message
        await tenant.until(adapter, lambda found: found.spec.replicas == 1)

        await tenant.edit(source, suspend=True)
        await tenant.gone(scaler)
