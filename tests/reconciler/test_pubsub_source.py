from contextlib import suppress

from headwater.apis.health import Problem
from headwater.apis.pubsub import CloudPubSubSource, PullSubscription
from headwater.kube.errors import NotFound
from headwater.kube.kinds import (
    ConfigMap,
    Deployment,
    Pod,
    Role,
    RoleBinding,
    Service,
    ServiceAccount,
)
from headwater.local.cloud import Code
from headwater.local.principals import SYSTEM_ROLES
from headwater.testing import eventually
from tests.fixtures.controllers import CONTROLLER
from tests.tenant import PROJECT

OURS = {"events.cloud.google.com/controller": None}
PENDING = "AuthenticationCheckPending"
PORTS = {"ports": [{"port": 80}]}


def subscription(cloud, source):
    return cloud.pubsub.subscriptions[name_of(source)]


def name_of(source):
    return f"projects/{PROJECT}/subscriptions/{source.status.subscription_id}"


async def test_a_source_looks_as_it_does_under_knative_gcp(base, tenant, cloud):
    spec = {"ackDeadline": "45s", "retentionDuration": "1h", "retainAckedMessages": True}
    source = await tenant.ready(await tenant.source(annotations={"team": "shop"}, **spec))
    (child,) = await tenant.all(PullSubscription)

    assert source.metadata.finalizers == ("cloudpubsubsources.events.cloud.google.com",)
    assert [c.type for c in source.status.conditions] == [
        "Delivering",
        "PullSubscriptionReady",
        "Ready",
    ]
    assert (
        source.status.subscription_id == f"cre-src_{tenant.namespace}_orders_{child.metadata.uid}"
    )
    assert (source.status.project_id, source.status.topic_id) == (PROJECT, tenant.topic)
    assert source.status.sink_uri == "http://127.0.0.1:1/"
    assert source.status.ce_attributes[0].source == f"//pubsub.googleapis.com/{tenant.topic_name}"

    assert source.controls(child)
    assert child.metadata.finalizers == ("pullsubscriptions.internal.events.cloud.google.com",)
    assert child.metadata.labels == {
        "receive-adapter": "cloudpubsubsource.events.cloud.google.com",
        "events.cloud.google.com/source-name": "orders",
    }
    assert child.metadata.annotations["team"] == "shop"
    assert [(c.type, c.status, c.severity) for c in child.status.conditions] == [
        ("Delivering", "True", "Info"),
        ("Deployed", "True", ""),
        ("Ready", "True", ""),
        ("SinkProvided", "True", ""),
        ("Subscribed", "True", ""),
        ("TransformerProvided", "False", "Info"),
    ]

    live = subscription(cloud, source)
    assert (live.ack_deadline_seconds, live.message_retention_duration.seconds) == (45, 3600)
    assert live.retain_acked_messages
    assert not live.expiration_policy.HasField("ttl")
    assert live.retry_policy.minimum_backoff.seconds == 1
    assert live.retry_policy.maximum_backoff.seconds == 600
    assert live.labels["headwater-uid"] == child.metadata.uid
    assert live.labels["headwater-cluster"] == base.cluster
    await tenant.event("CloudPubSubSourceReconciled")


async def test_a_restart_and_a_resync_write_and_report_nothing(controllers, tenant, cloud):
    async with controllers.running():
        await tenant.ready(await tenant.source())
        await tenant.stuck(
            await tenant.source("lost", topic="absent"), "SubscriptionReconcileFailed"
        )
        await tenant.stuck(await tenant.source("anon", serviceAccountName="absent"), PENDING)
        await tenant.event("CloudPubSubSourceReconciled")
    assert sorted(controllers.readied) == [
        ("CloudPubSubSource", "orders"),
        ("PullSubscription", "orders"),
    ]
    controllers.writes.clear()
    cloud.calls.clear()

    async with controllers.running(resync=0.1):
        await eventually(lambda: cloud.calls.count("ListSubscriptions") > 12)

    assert controllers.writes == []
    assert cloud.calls.count(kind="write", code=Code.OK) == 0
    assert len(controllers.readied) == 2


async def test_deleting_the_last_source_removes_all_that_was_made(base, tenant, cloud):
    first, second = [await tenant.ready(await tenant.source(name)) for name in ("a", "b")]
    kinds = Deployment, ConfigMap, Role, RoleBinding, ServiceAccount
    made = [obj for kind in kinds for obj in await tenant.all(kind, **OURS)]
    assert [type(obj) for obj in made] == list(kinds)
    assert all(o.metadata.annotations["propagate.hnc.x-k8s.io/none"] == "true" for o in made)

    await tenant.delete(first)
    assert list(cloud.pubsub.subscriptions) == [name_of(second)]
    assert (await tenant.all(Deployment))[0].metadata.generation == 1

    (pod,) = await tenant.all(Pod)
    await tenant.kube.patch(pod, {"metadata": {"finalizers": ["example.com/stopping"]}})
    await tenant.delete(second)
    assert not cloud.pubsub.subscriptions
    assert tenant.topic_name in cloud.pubsub.topics
    await tenant.until(pod, lambda found: found.deleting)
    assert await tenant.all(Role) and await tenant.all(RoleBinding)
    await tenant.kube.patch(pod, {"metadata": {"finalizers": None}})
    for obj in made:
        await tenant.gone(obj)


async def test_each_identity_and_each_dedicated_source_has_its_own_adapter(base, tenant):
    await tenant.create(ServiceAccount, "reader")
    specs = {
        "ambient": {},
        "also-ambient": {"secret": {}},
        "keyed": {"secret": {"name": "key", "key": "key.json"}},
        "named": {"serviceAccountName": "reader"},
        "own." + "long" * 30: {"annotations": {"headwater.dev/adapter": "dedicated"}},
        "keda": {"annotations": {"autoscaling.knative.dev/class": "keda.autoscaling.knative.dev"}},
    }
    sources = [await tenant.source(name, **spec) for name, spec in specs.items()]
    for source in sources:
        await tenant.ready(source)
    served_by = [(await tenant.find(PullSubscription, name)).status.adapter for name in specs]
    pods = [(await tenant.find(Deployment, name)).spec.template.spec for name in served_by]

    assert served_by[0] == served_by[1] == "headwater-adapter"
    assert len(set(served_by)) == 5
    accounts = [pod.service_account_name for pod in pods]
    assert accounts == [*served_by[:3], "reader", served_by[0], served_by[0]]

    dedicated = await tenant.find(Deployment, served_by[4])
    await tenant.edit(sources[4], annotations={"headwater.dev/adapter": None})
    await tenant.gone(dedicated)
    await tenant.delete(sources[3])
    assert (await tenant.find(ServiceAccount, "reader")).metadata.labels == {}


async def test_an_edited_adapter_is_put_back_and_its_replicas_are_kept(base, tenant):
    await tenant.ready(await tenant.source())
    (adapter,) = await tenant.all(Deployment)
    edit = {"replicas": 2, "template": {"spec": {"serviceAccountName": "default"}}}
    await tenant.kube.patch(adapter, {"spec": edit})

    mended = await tenant.until(adapter, lambda d: d.spec.template == adapter.spec.template)
    assert mended.spec.replicas == 2


async def test_what_people_add_to_or_copy_from_an_adapter_is_left(controllers, tenant, cloud):
    async with controllers.running():
        await tenant.ready(await tenant.source())
        await tenant.event("CloudPubSubSourceReconciled")
    (adapter,) = await tenant.all(Deployment)
    about = {"labels": adapter.metadata.labels, "annotations": adapter.metadata.annotations}
    copy = await tenant.create(ConfigMap, "headwater-adapter-debug", about)
    add = [
        {"op": "add", "path": "/spec/template/spec/containers/0/env/0", "value": {"name": "MINE"}}
    ]
    path, json_patch = Deployment.api.path(*adapter.key), "application/json-patch+json"
    await tenant.kube.request("PATCH", path, add, content_type=json_patch)
    controllers.writes.clear()

    async with controllers.running(resync=0.1):
        await eventually(lambda: cloud.calls.count("ListSubscriptions") > 9)

    assert [path for _, path in controllers.writes if "deployments" in path] == []
    assert await tenant.find(ConfigMap, copy.metadata.name) == copy


async def test_a_refused_dedicated_adapter_stops_no_other(base, tenant):
    own = await tenant.ready(await tenant.source("aaa"))
    name = f"headwater-aaa-{(await tenant.find(PullSubscription, 'aaa')).metadata.uid[:8]}"
    spec = (await tenant.all(Deployment))[0].manifest()["spec"]
    await tenant.create(Deployment, name, spec={**spec, "replicas": 0})
    await tenant.edit(own, annotations={"headwater.dev/adapter": "dedicated"})

    assert "is not Headwater's" in await tenant.stuck(own, "NameTaken")
    await tenant.ready(await tenant.source("shared"))


async def test_deleting_only_the_child_keeps_the_backlog(controllers, tenant, cloud):
    async with controllers.running():
        source = await tenant.ready(await tenant.source())
        cloud.pubsub.publish(tenant.topic_name, b"kept")
        await tenant.delete(await tenant.find(PullSubscription, "orders"))
        child = await tenant.ready(
            await eventually(lambda: tenant.find(PullSubscription, "orders"))
        )

        assert list(cloud.pubsub.subscriptions) == [name_of(source)] == [name_of(child)]
        assert cloud.pubsub.backlog(name_of(source)) == 1
        assert subscription(cloud, source).labels["headwater-uid"] == child.metadata.uid

    # As if the controller had died between letting that child go and making the next.
    await tenant.kube.delete(await tenant.kube.patch(child, {"metadata": {"finalizers": None}}))
    await tenant.kube.delete(source)
    async with controllers.running():
        await tenant.gone(source)
    assert not cloud.pubsub.subscriptions


async def test_a_source_takes_up_the_child_that_its_namesake_left(base, tenant, cloud):
    first = await tenant.ready(await tenant.source())
    orphaning = {"propagationPolicy": "Orphan"}
    await tenant.kube.request("DELETE", first.api.path(*first.key), orphaning)
    await tenant.kube.patch(
        await tenant.find(PullSubscription, "orders"), {"metadata": {"ownerReferences": None}}
    )
    # The garbage collector would do both, but only once it has noticed the CRDs.
    with suppress(NotFound):
        await tenant.kube.patch(first, {"metadata": {"finalizers": None}})
    await tenant.gone(first)

    second = await tenant.ready(await tenant.source())
    assert list(cloud.pubsub.subscriptions) == [name_of(first)] == [name_of(second)]


async def test_a_subscription_remade_on_another_topic_is_not_pulled(controllers, tenant, cloud):
    async with controllers.running():
        source = await tenant.ready(await tenant.source())
    cloud.pubsub.delete_subscription(name_of(source))
    cloud.pubsub.create_subscription(name_of(source), f"projects/{PROJECT}/topics/cloud-builds")
    async with controllers.running():
        assert "another topic" in await tenant.stuck(source, "SubscriptionMismatch")
        assert (await tenant.find(PullSubscription, "orders")).status.adapter == ""


async def test_a_successor_gets_what_the_new_topic_has_retained(controllers, tenant, cloud):
    async with controllers.running():
        source = await tenant.ready(await tenant.source())
    cloud.pubsub.delete_topic(tenant.topic_name)
    cloud.pubsub.create_topic(tenant.topic_name, message_retention_duration={"seconds": 3600})
    cloud.pubsub.publish(tenant.topic_name, b"before anyone noticed")
    async with controllers.running():
        source = await tenant.until(source, lambda s: s.status.subscription_id.endswith("_2"))
    assert cloud.pubsub.backlog(name_of(source)) == 1


async def test_a_users_object_under_the_adapters_name_is_left_alone(base, tenant):
    theirs = await tenant.create(ConfigMap, "headwater-adapter", data={"mine": "yes"})
    source = await tenant.source()

    assert "is not Headwater's" in await tenant.stuck(source, "NameTaken")
    assert await tenant.find(ConfigMap, "headwater-adapter") == theirs
    await tenant.delete(theirs)
    await tenant.ready(source)


async def test_a_missing_topic_shows_its_cure_and_clears(base, tenant, cloud):
    source = await tenant.source(topic="late")
    message = await tenant.stuck(source, "SubscriptionReconcileFailed")
    assert "gcloud pubsub topics create late --project=test-project" in message
    assert await tenant.event("SubscriptionReconcileFailed") == message

    cloud.pubsub.create_topic(f"projects/{PROJECT}/topics/late")
    await tenant.ready(source)


async def test_a_denied_controller_shows_its_cure_and_clears(base, tenant, cloud):
    for role in SYSTEM_ROLES:
        cloud.iam.revoke(f"serviceAccount:{CONTROLLER}", role)
    source = await tenant.source()
    message = await tenant.stuck(source, "SubscriptionReconcileFailed")
    assert f"--member=serviceAccount:{CONTROLLER} --role=roles/pubsub.editor" in message

    cloud.iam.grant(f"serviceAccount:{CONTROLLER}", "roles/pubsub.editor")
    await tenant.ready(source)


async def test_a_missing_service_account_shows_its_cure_and_clears(base, tenant):
    source = await tenant.source(serviceAccountName="late")
    assert "kubectl create serviceaccount late" in await tenant.stuck(source, PENDING)
    await tenant.create(ServiceAccount, "late")
    await tenant.ready(source)


async def test_a_missing_sink_keeps_its_events_until_it_comes(base, tenant, cloud):
    ref = {"apiVersion": "v1", "kind": "Service", "name": "late"}
    source = await tenant.source(sink={"ref": ref, "uri": "/in?a=b"})
    assert f"Service {tenant.namespace}/late does not exist" in await tenant.stuck(
        source, "InvalidSink"
    )
    cloud.pubsub.publish(tenant.topic_name, b"early")

    await tenant.create(Service, "late", spec=PORTS)
    source = await tenant.ready(source)

    assert source.status.sink_uri == f"http://late.{tenant.namespace}.svc.cluster.local/in?a=b"
    assert cloud.pubsub.backlog(name_of(source)) == 1


async def test_an_addressable_is_followed_from_before_its_kind_exists(base, tenant):
    group, kube = f"{tenant.namespace}.example.com", tenant.kube
    ref = {"apiVersion": f"{group}/v1", "kind": "Mouse", "name": "m"}
    source = await tenant.source(sink={"ref": ref, "uri": "x"})

    async def says(words):
        await tenant.until(source, lambda found: words in found.ready.message)

    await says("serves no kind Mouse")
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": anything},
    }
    names = {"kind": "Mouse", "plural": "mice"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    crd = {"metadata": {"name": f"mice.{group}"}, "spec": spec}
    await kube.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
    await says("duck.knative.dev/addressable")
    role = {
        "metadata": {"name": group, "labels": {"duck.knative.dev/addressable": "true"}},
        "rules": [{"apiGroups": [group], "resources": ["mice"], "verbs": ["list", "watch"]}],
    }
    await kube.request("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", role)
    kind = ConfigMap.served_at(await kube.discover(f"{group}/v1", "Mouse"))
    mouse = await tenant.create(kind, "m")
    await says("has no status.address.url")

    await kube.patch(mouse, {"status": {"address": {"url": "http://one/a/b"}}})
    await tenant.until(source, lambda found: found.status.sink_uri == "http://one/a/x")
    await kube.patch(mouse, {"status": {"addresses": [{"url": "https://two"}]}})
    await tenant.until(source, lambda found: found.status.sink_uri == "https://two/x")


async def test_ready_follows_what_the_adapter_says(base, tenant, adapters, controllers):
    source = await tenant.ready(await tenant.source())
    adapters.report(Problem("PermissionDenied", "denied", "puller@p.iam.gserviceaccount.com"))
    message = await tenant.stuck(source, "PermissionDenied")
    assert "--member=serviceAccount:puller@p.iam.gserviceaccount.com" in message

    adapters.report(None)
    await tenant.ready(source)
    assert controllers.readied.count(("CloudPubSubSource", "orders")) == 1


async def test_the_word_of_a_pod_that_is_gone_counts_for_nothing(base, tenant, adapters):
    source = await tenant.ready(await tenant.source())
    (health,) = await tenant.all(ConfigMap, **OURS)
    await tenant.kube.patch(health, {"data": {"ghost": next(iter(health.data.values()))}})
    adapters.report(Problem("PubSubUnreachable", "no route"))

    assert "no route" in await tenant.stuck(source, "PubSubUnreachable")
    await tenant.until(health, lambda found: "ghost" not in found.data)


async def test_edits_and_removals_reach_the_child_and_the_cloud(base, tenant, cloud):
    overrides = {"extensions": {"a": "1", "b": "2"}}
    source = await tenant.ready(await tenant.source(ceOverrides=overrides, annotations={"x": "1"}))
    cloud.pubsub.publish(tenant.topic_name, b"kept")

    edit = {"ceOverrides": {"extensions": {"a": None}}, "annotations": {"x": None, "y": "2"}}
    await tenant.ready(
        await tenant.edit(source, ackDeadline="2m", retentionDuration="744h", **edit)
    )

    (child,) = await tenant.all(PullSubscription)
    assert child.spec.ce_overrides.extensions == {"b": "2"}
    assert {"x", "y"} & child.metadata.annotations.keys() == {"y"}
    live = subscription(cloud, source)
    assert (live.ack_deadline_seconds, live.message_retention_duration.seconds) == (120, 2_678_400)
    assert cloud.pubsub.backlog(name_of(source)) == 1


async def test_a_name_clash_is_reported_and_touches_nothing(base, tenant, cloud):
    theirs = await tenant.ready(await tenant.source(kind=PullSubscription))
    assert theirs.status.subscription_id.startswith("cre-ps_")
    source = await tenant.source(kind=CloudPubSubSource)

    assert "Give this source another name" in await tenant.stuck(source, "NameTaken")
    await tenant.delete(source)
    assert await tenant.find(PullSubscription, "orders") == theirs
    assert name_of(theirs) in cloud.pubsub.subscriptions


async def test_a_forged_status_reaches_no_other_subscription(base, tenant, cloud):
    victim = f"projects/{PROJECT}/subscriptions/victim"
    cloud.pubsub.create_subscription(victim, tenant.topic_name)
    ps = await tenant.ready(await tenant.source(kind=PullSubscription))
    draining = [{"subscriptionId": "victim", "until": "2999-01-01T00:00:00Z"}]
    forged = {"status": {"subscriptionId": "victim", "draining": draining}}

    await tenant.kube.patch(ps, forged, "status")
    mended = await tenant.ready(await tenant.edit(ps, ackDeadline="1m"))
    assert (mended.status.subscription_id, mended.status.draining) == (
        ps.status.subscription_id,
        (),
    )
    await tenant.kube.patch(ps, forged, "status")
    await tenant.delete(ps)

    assert list(cloud.pubsub.subscriptions) == [victim]
    assert cloud.pubsub.subscriptions[victim].ack_deadline_seconds == 10
