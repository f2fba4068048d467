"""What a change from the split form to the compact one checks, given a Ready CloudPubSubSource."""

import os
from unittest.mock import patch

import click

from headwater import shipped
from headwater.cli.installation.succession import require_fit
from headwater.cli.place import Place
from headwater.kube.kinds import ConfigMap, Deployment, ServiceAccount
from tests.tenant import PROJECT

POOL = "principal://iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/pool"
EDITOR = "roles/pubsub.editor"


async def objection(site, variables=()):
    def deployments(folder, added=()):
        manifests = shipped.of_kind(shipped.load(folder), "Deployment")
        shipped.containers(manifests)[0]["env"] += added
        return [Deployment.from_manifest(each) for each in manifests]

    old = deployments(shipped.SPLIT / "split" / "pullsubscription", variables)
    try:
        with patch.dict(os.environ, site.cluster.cloud.emulator_env):
            await require_fit(Place(site.kube, "default"), old, deployments(shipped.COMPACT))
    except click.ClickException as error:
        return error.message
    return ""


async def roles_of_the_service_account_itself(site):
    iam, call = site.cluster.cloud.iam, site.cluster.call
    for subject in ("ns/cloud-run-events/sa/", "system:serviceaccount:cloud-run-events:"):
        old, new = (f"{POOL}/subject/{subject}{n}controller" for n in ("pullsubscription-", ""))
        call(iam.grant, old, EDITOR)
        assert f"--member={new} --role={EDITOR}" in await objection(site)
        call(iam.grant, new, EDITOR)
        assert not await objection(site)
        for member in (old, new):
            call(iam.revoke, member, EDITOR)


async def roles_of_a_google_account(site):
    iam, call = site.cluster.cloud.iam, site.cluster.call
    email = f"heir@{PROJECT}.iam.gserviceaccount.com"
    call(iam.create_account, email)
    account = await site.system.create(ServiceAccount, "controller")
    link = {"metadata": {"annotations": {"iam.gke.io/gcp-service-account": email}}}
    await site.kube.patch(account, link)
    said = await objection(site)
    assert f"nothing lets ServiceAccount cloud-run-events/controller act as {email}" in said
    assert "lacks pubsub.subscriptions" in said
    pods = f"serviceAccount:{PROJECT}.svc.id.goog[cloud-run-events/controller]"
    call(iam.grant, pods, "roles/iam.workloadIdentityUser", f"projects/-/serviceAccounts/{email}")
    call(iam.grant, f"serviceAccount:{email}", EDITOR)
    assert not await objection(site)
    await site.kube.delete(account)


async def variables_of_the_deployment(site):
    added = [{"name": "PROJECT_ID", "value": PROJECT}]
    assert "PROJECT_ID is set on Deployment" in await objection(site, added)
    moved = await site.system.create(ConfigMap, "config-controller", data={"PROJECT_ID": PROJECT})
    assert not await objection(site, added)
    await site.kube.delete(moved)
