"""One installation's life, in both forms, under their own Kubernetes and Google roles.

It is one test, as each controller that starts and each CRD that is installed costs seconds.
"""

import asyncio
import json
import re

import pytest
import yaml

from headwater import shipped
from headwater.apis.channel import Channel
from headwater.apis.definitions import KINDS
from headwater.apis.pubsub import CloudPubSubSource, PullSubscription
from headwater.apis.topic import Topic
from headwater.kube.errors import Forbidden
from headwater.kube.kinds import ConfigMap, Deployment, Pod, Secret, ServiceAccount
from headwater.kube.objects import Metadata
from headwater.testing import eventually
from tests.install import others, succession
from tests.install.site import MANUAL
from tests.tenant import PROJECT

OVERLAY = yaml.safe_load(re.search(r"(?s)```kustomization\n(.*?)```", MANUAL)[1])
IMAGE = "{newName}:{newTag}".format(**OVERLAY["images"][0])
INSTALL = "install", f"--image={IMAGE}"
ONE_KIND = "cloudpubsubsource-controller", "pullsubscription-controller"
SOURCES = [kind for kind in KINDS if kind not in (PullSubscription, Topic, Channel)]
LINK = {"iam.gke.io/gcp-service-account": "events@shop.iam.gserviceaccount.com"}


@pytest.mark.timeout(600)
async def test_from_a_first_install_through_both_forms_to_removal(site, sink, tmp_path):
    await install_one_kind(site)
    source = await site.shop.ready(await site.shop.source(sink={"uri": sink.url}))
    await upgrade(site)
    await site.delivers(sink)

    [adapter] = [pod.pid for pod in site.cluster.pods("shop")]
    await add_the_other_kinds_with_kustomize(site, sink, tmp_path)
    assert not site.refusals()
    await require_least_privilege(site)
    await require_a_fit_successor(site)
    for change in (to_compact, back_to_split):
        await change(site)
        await site.shop.delete(await site.shop.ready(await site.shop.source("new")))
        await site.delivers(sink)
    assert [pod.pid for pod in site.cluster.pods("shop")] == [adapter]

    await uninstall(site, source)


async def install_one_kind(site):
    first = "install", "--image=hw:1", "--kind=CloudPubSubSource"
    plan = await site.headwater(*first, "--dry-run")
    assert f"Deployment cloud-run-events/{ONE_KIND[0]} created (dry run)" in plan
    assert site.writes() == []

    await site.headwater(*first)
    assert await site.controllers() == dict.fromkeys(ONE_KIND, 2)
    assert site.writes()
    await site.headwater("install", "--image=hw:1")
    assert site.writes() == []


async def upgrade(site):
    """Over what an administrator has set, and what an older version shipped."""
    system, quiet = site.system, {"data": {"loglevel.controller": "warn"}}
    settings = await site.kube.patch(await system.find(ConfigMap, "config-logging"), quiet)
    account = await system.find(ServiceAccount, ONE_KIND[0])
    await site.kube.patch(account, {"metadata": {"annotations": LINK}})
    site.kubectl("scale", "deployment", "--all", "--replicas=1")
    retired = ServiceAccount(metadata=Metadata("retired", shipped.NAMESPACE))
    site.kube.name = "headwater"
    await shipped.installation(site.kube).apply([retired.manifest()], prune=None)

    assert "ServiceAccount cloud-run-events/retired pruned" in await site.headwater(*INSTALL)
    assert await site.controllers() == dict.fromkeys(ONE_KIND, 1)
    assert await system.find(ConfigMap, "config-logging") == settings
    account = await system.find(ServiceAccount, ONE_KIND[0])
    assert LINK.items() <= account.metadata.annotations.items()

    def images():
        return [each.pod.spec.containers[0].image for each in site.cluster.pods("shop")]

    await eventually(images, until=lambda found: found == [IMAGE])
    await eventually(lambda: len(site.cluster.pods(shipped.NAMESPACE)) == len(ONE_KIND))


async def add_the_other_kinds_with_kustomize(site, sink, folder):
    shop, running = site.shop, {pod.pid for pod in site.cluster.pods()}
    (folder / "headwater").mkdir()
    (folder / "headwater" / "config").symlink_to(shipped.CONFIG)
    one = "- {op: replace, path: /spec/replicas, value: 1}"
    overlay = OVERLAY | {"patches": [{"target": {"kind": "Deployment"}, "patch": one}]}

    def apply(overlay):
        (folder / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
        return site.cluster.kubectl("apply", "-k", folder)

    assert " created" not in apply(overlay)  # The manual's overlay is that one kind too.
    apply(overlay | {"resources": ["headwater/config"]})
    site.kubectl("wait", "--for=condition=Established", "crd", "--all")
    site.cluster.kubectl("-n=shop", "create", "service", "clusterip", "web", "--tcp=80")
    web = {"ref": {"apiVersion": "v1", "kind": "Service", "name": "web"}}
    subscribers = [{"uid": "a", "subscriberUri": sink.url, "subscriberAudience": "pricing"}]
    spec = {"subscribers": subscribers, "delivery": {"deadLetterSink": web}}
    made = [
        *[await shop.source(kind.api.kind.lower(), kind, sink=web) for kind in SOURCES],
        await shop.create(Topic, "own", spec={"topic": "own", "propagationPolicy": "CreateDelete"}),
        channel := await shop.create(Channel, "orders", spec=spec),
    ]
    for obj in made:
        await shop.ready(obj)
    await shop.until(channel, lambda c: [s.ready for s in c.status.subscribers] == ["True"])
    assert len(await site.controllers()) == len(KINDS)
    assert running <= {pod.pid for pod in site.cluster.pods()}

    await asyncio.gather(*map(shop.delete, made))
    cloud = site.cluster.cloud
    assert set(cloud.pubsub.topics) == {shop.topic_name, f"projects/{PROJECT}/topics/cloud-builds"}
    assert len(cloud.pubsub.subscriptions) == 1
    assert not (cloud.scheduler.jobs or cloud.logging.sinks)
    await eventually(lambda: len(site.cluster.pods(name="headwater-")) == 1)


async def require_least_privilege(site):
    def acting_as(kind):
        return site.kube.acting_as(f"system:serviceaccount:{shipped.NAMESPACE}:{kind}-controller")

    for kind in KINDS:
        with pytest.raises(Forbidden):
            await acting_as(kind.api.kind.lower()).list(Secret)
    with pytest.raises(Forbidden):
        await acting_as("cloudpubsubsource").list(Topic)
    with pytest.raises(Forbidden):
        await acting_as("cloudstoragesource").list(Pod)
    with pytest.raises(Forbidden, match="cannot create"):
        await acting_as("channel").request("POST", Topic.api.path("shop"), {})
    with pytest.raises(Forbidden, match="PodSecurity"):
        await site.system.create(Pod, "loose", spec={"containers": [{"name": "a", "image": "a"}]})


async def require_a_fit_successor(site):
    site.writes()
    said = await site.headwater(*INSTALL, "--compact", code=1)
    assert f"{ONE_KIND[0]} acts as events@shop" in said
    assert "create serviceaccount controller -n cloud-run-events && kubectl annotate" in said
    assert site.writes() == []
    await succession.roles_of_the_service_account_itself(site)
    await succession.roles_of_a_google_account(site)
    await succession.variables_of_the_deployment(site)


async def to_compact(site):
    """The old form goes only once the new one is ready."""
    split = await site.controllers()
    broken = await site.system.create(ConfigMap, "config-controller", data={"RESYNC_SECONDS": "x"})
    said = await site.headwater(*INSTALL, "--compact", "--force", code=1)
    assert "keeps crashing" in said
    assert "RESYNC_SECONDS must be a number" in said
    assert await site.controllers() == split | {"controller": 0}

    site.kubectl("scale", "deployment/controller", "--replicas=1")
    await site.kube.delete(broken)
    assert "choose with --compact or --split" in await site.headwater(*INSTALL, code=1)
    await site.kube.patch(
        await site.system.find(ServiceAccount, ONE_KIND[0]),
        {"metadata": {"annotations": dict.fromkeys(LINK)}},
    )
    assert "Google account is not known" in await site.headwater(*INSTALL, "--compact")
    assert await site.controllers() == {"controller": 1}
    ends = tuple(mark + name for name in split for mark in ":/")
    assert not [name for name in site.leftovers() if name.endswith(ends)]
    assert not site.refusals()


async def back_to_split(site):
    # Or it would start sixteen controllers.
    unused = [k.api.resource for k in KINDS if k not in (CloudPubSubSource, PullSubscription)]
    site.kubectl("delete", "crd", *unused)
    await site.headwater(*INSTALL, "--split")
    assert await site.controllers() == dict.fromkeys(ONE_KIND, 2)
    assert not [name for name in site.leftovers() if name.endswith(":controller")]
    assert not await site.system.find(ServiceAccount, "controller")


async def uninstall(site, source):
    site.writes()
    refusal = await site.headwater("uninstall", code=1)
    assert refusal.splitlines()[1:] == ["  CloudPubSubSource shop/orders"]
    await site.shop.delete(source)
    assert "deleted (dry run)" in await site.headwater("uninstall", "--dry-run")
    assert site.writes() == []

    await site.system.create(Secret, "mine")
    await site.system.create(ServiceAccount, "controller")
    site.kubectl("annotate", "service/controller", "headwater.dev/prune=false")
    await site.headwater("uninstall")
    users = "configmap/config-logging secret/mine serviceaccount/controller service/controller"
    assert site.leftovers() == set(users.split())
    assert not await site.shop.all(Deployment)
    assert "not installed" in await site.headwater("uninstall")


@pytest.mark.parametrize(
    ("found", "command", "answer"),
    [
        (others.upstream_controller, "install --image=hw:1", "headwater migrate"),
        (others.upstream_crd, "uninstall", "headwater migrate"),
        (others.unfinished_migration, "install --image=hw:1", "headwater migrate"),
        (others.part_of_another_set, "uninstall", "managed by another ApplySet"),
    ],
)
async def test_what_is_somebody_else_s_is_left_alone(site, found, command, answer):
    site.kubectl("apply", "-f", shipped.CONFIG / "core" / "100-namespace.yaml")
    site.kubectl("create", "-f-", input=json.dumps(found()))
    said = await site.headwater(*command.split(), code=1)
    site.kubectl("delete", "-f-", input=json.dumps(found()))
    assert answer in said
    assert site.writes() == []
