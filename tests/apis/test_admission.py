"""What the API server refuses, with no webhook."""

import asyncio
import dataclasses
import itertools
import json
import re
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from headwater.apis.definitions import definitions
from headwater.apis.pubsub import CloudPubSubSource, PullSubscription
from headwater.apis.sources import CloudAuditLogsSource, CloudSchedulerSource, CloudStorageSource
from headwater.kube.crd import definition
from headwater.kube.errors import Forbidden, Invalid, NotFound
from headwater.kube.kinds import Role, RoleBinding
from headwater.testing import eventually
from tests.tenant import NOWHERE, Tenant

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
SERVICE = {"apiVersion": "v1", "kind": "Service", "name": "display"}
SECRET = {"name": "google-cloud-key", "key": "key.json"}
KEDA = {"autoscaling.knative.dev/class": "keda.autoscaling.knative.dev"}


@pytest.mark.parametrize("kind", [CloudPubSubSource, PullSubscription])
async def test_a_mistake_is_refused_with_its_field_and_reason(tenant, kind):
    mistakes = [
        ({"topic": None}, r"spec\.topic.*either topic or subscription"),
        ({"topic": ""}, r"spec\.topic.*3 to 255"),
        ({"topic": "google-things"}, r"spec\.topic.*goog"),
        ({"topic": "topics/orders"}, r"spec\.topic.*projects/PROJECT/topics/ID"),
        ({"topic": "orders", "subscription": "mine"}, "either topic or subscription"),
        ({"subscription": "mine", "filter": "attributes:a"}, r"spec\.filter.*keeps its own"),
        ({"eventFormat": "other"}, r"spec\.eventFormat.*eventarc"),
        ({"delivery": {"retry": -1}}, r"spec\.delivery\.retry"),
        ({"delivery": {"backoffPolicy": "cubic"}}, r"backoffPolicy.*linear"),
        ({"delivery": {"backoffDelay": "1s"}}, r"backoffDelay.*ISO 8601"),
        ({"delivery": {"backoffDelay": "PT"}}, r"backoffDelay.*ISO 8601"),
        ({"delivery": {"timeout": "PT0S"}}, r"timeout.*above zero"),
        ({"delivery": {"maxRate": 0}}, r"spec\.delivery\.maxRate"),
        ({"delivery": {"maxConcurrency": 0}}, r"spec\.delivery\.maxConcurrency"),
        ({"delivery": {"deadLetterSink": {"uri": "pubsub://"}}}, r"deadLetterSink\.uri"),
        ({"sink": {"uri": "pubsub://orders"}}, r"spec\.sink\.uri"),
        ({"filters": [{}]}, r"filters\[0\].*exactly one"),
        ({"filters": [{"exact": {"Type": "a"}}]}, r"filters\[0\]\.exact.*a-z"),
        ({"sink": None}, r"spec\.sink: Required"),
        ({"sink": {}}, r"spec\.sink.*give ref, uri or both"),
        ({"sink": {"uri": "/path"}}, r"spec\.sink\.uri.*needs http"),
        ({"sink": {"uri": "display:8080"}}, r"spec\.sink\.uri.*needs http"),
        ({"sink": {"uri": "http://a b/"}}, r"spec\.sink\.uri.*needs http"),
        ({"sink": {"ref": SERVICE, "uri": "http://x/"}}, r"spec\.sink\.uri.*relative"),
        ({"sink": {"ref": {**SERVICE, "name": ""}}}, r"spec\.sink\.ref\.name"),
        ({"ackDeadline": "5s"}, r"spec\.ackDeadline.*between 10s and 10m"),
        ({"ackDeadline": "11m"}, r"spec\.ackDeadline.*between 10s and 10m"),
        ({"ackDeadline": "30"}, r"spec\.ackDeadline.*must be a duration"),
        ({"retentionDuration": "7d"}, r"spec\.retentionDuration.*no unit for days"),
        ({"retentionDuration": "9m"}, r"spec\.retentionDuration.*between 10m"),
        ({"ceOverrides": {"extensions": {"Type": "x"}}}, r"extensions.*cannot be set"),
        ({"ceOverrides": {"extensions": {"cost-center": "x"}}}, r"extensions.*letters and digits"),
        ({"secret": {"name": "key"}}, r"spec\.secret.*both name and key"),
        ({"secret": SECRET, "serviceAccountName": "a"}, "not both"),
        ({"serviceAccountName": "-a"}, r"spec\.serviceAccountName"),
        ({"project": "a/topics/b"}, r"spec\.project"),
        ({"annotations": {"autoscaling.knative.dev/class": "hpa"}}, "must be keda"),
        ({"annotations": {**KEDA, "autoscaling.knative.dev/maxScale": "0"}}, "maxScale.*least 1"),
        ({"annotations": {**KEDA, "autoscaling.knative.dev/minScale": "x"}}, "minScale.*whole"),
        ({"annotations": {**KEDA, "autoscaling.knative.dev/minScale": "2"}}, "least minScale"),
        ({"annotations": {"headwater.dev/adapter": "own"}}, "shared or dedicated"),
        ({"annotations": {"headwater.dev/deletion-policy": "keep"}}, "delete or abandon"),
    ]
    for fields, complaint in mistakes:
        with pytest.raises(Invalid, match=complaint):
            await tenant.source(kind=kind, **fields)


async def test_what_knative_gcp_accepts_and_can_work_is_accepted(tenant):
    specs = [
        {"ackDeadline": "0", "retentionDuration": "1h30.5m"},
        {"secret": {}, "serviceAccountName": "reader", "project": "example.com:shop"},
        {"sink": {"ref": {**SERVICE, "namespace": "other"}, "uri": "/a?b=c"}},
        {"sink": {"uri": "https://[::1]:8443"}, "topic": "a.b_c~d+e%f-G"},
        {"ceOverrides": {"extensions": {"CostCenter": "42"}}, "annotations": KEDA},
        {"annotations": {"autoscaling.knative.dev/minScale": "ignored without the class"}},
    ]
    made = [await tenant.source(f"s{n}", **spec) for n, spec in enumerate(specs)]

    assert (made[0].spec.ack_deadline_seconds, made[0].spec.retention_seconds) == (10, 5430)
    assert (made[1].spec.ack_deadline, made[1].spec.retention_duration) == ("30s", "168h0m0s")


async def test_an_author_names_only_identities_that_are_open_to_them(tenant, pytestconfig):
    author = Tenant(tenant.kube.acting_as("author"), tenant.namespace)

    async def allow(name, *rules):
        await tenant.create(Role, name, rules=rules)
        subjects = [{"kind": "User", "name": "author"}]
        ref = {"kind": "Role", "name": name}
        await tenant.create(RoleBinding, name, roleRef=ref, subjects=subjects)

    async def admitted(name, **spec):
        with suppress(Forbidden):
            return await author.source(name, **spec)

    await allow(
        "sources", {"apiGroups": ["*"], "resources": ["cloudpubsubsources"], "verbs": ["*"]}
    )
    await eventually(lambda: admitted("defaults"))
    await author.edit(await tenant.source("given", secret=SECRET), suspend=True)
    with pytest.raises(Forbidden, match='"use" on secrets/google-cloud-key'):
        await author.source(secret=SECRET)

    manual = (pytestconfig.rootpath / "docs/sources.md").read_text()
    role = yaml.safe_load(re.search(r"```yaml\n(apiVersion: rbac.*?)```", manual, re.DOTALL)[1])
    await allow("identities", *role["rules"])
    await eventually(lambda: admitted("keyed", secret=SECRET))
    await author.source("named", serviceAccountName="reader")
    with pytest.raises(Forbidden, match='"use" on serviceaccounts/other'):
        await author.source(serviceAccountName="other")

    await allow("reads", {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]})
    await eventually(lambda: admitted("read", secret=SECRET | {"name": "other"}))
    await allow("pods", {"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]})
    await eventually(lambda: admitted("any", serviceAccountName="other"))


async def test_what_cannot_change_is_refused_with_why(tenant):
    source = await tenant.source(secret=SECRET, annotations={"cluster-name": "a"})
    edits = [
        {"topic": "another"},
        {"project": "another"},
        {"ordered": True},
        {"filter": "attributes:a"},
        {"secret": None},
        {"secret": {"key": "other.json"}},
        {"annotations": KEDA},
        {"annotations": {"cluster-name": None}},
    ]
    for edit in edits:
        with pytest.raises(Invalid, match="Immutable fields changed"):
            await tenant.edit(source, **edit)
    edited = await tenant.edit(source, ackDeadline="1m", sink={"uri": "http://elsewhere/"})
    assert edited.metadata.generation == 2


async def test_the_other_sources_mistakes_are_refused(tenant):
    mistakes = [
        (CloudStorageSource, {"bucket": "gs://photos"}, r"spec\.bucket.*without gs://"),
        (CloudStorageSource, {"eventTypes": ["finalized"]}, r"eventTypes\[0\].*v1\.finalized"),
        (CloudStorageSource, {"eventFormat": "cloudevent"}, r"spec\.eventFormat"),
        (CloudSchedulerSource, {"data": ""}, r"spec\.data"),
        (CloudSchedulerSource, {"location": "a/jobs/b"}, r"spec\.location"),
        (CloudAuditLogsSource, {"methodName": "Buy\n"}, r"spec\.methodName.*one line"),
        (
            CloudAuditLogsSource,
            {"annotations": {**KEDA, "autoscaling.knative.dev/maxScale": "x"}},
            "maxScale",
        ),
    ]
    for kind, fields, complaint in mistakes:
        with pytest.raises(Invalid, match=complaint):
            await tenant.source(kind=kind, **fields)
    for kind, field in [(CloudStorageSource, "bucket"), (CloudSchedulerSource, "location")]:
        with pytest.raises(Invalid, match=f"Immutable fields changed: {field} cannot change, as"):
            await tenant.edit(await tenant.source(kind=kind), **{field: "another"})


async def test_an_ignored_field_of_v1beta1_gets_a_warning(tenant, installed):
    manifest = {
        "apiVersion": "internal.events.cloud.google.com/v1beta1",
        "kind": "PullSubscription",
        "metadata": {"name": "old", "namespace": tenant.namespace},
        "spec": {"topic": "orders", "sink": NOWHERE, "mode": "PushCompatible"},
    }
    kubectl = [installed.kubectl, "--kubeconfig", installed.kubeconfig, "apply", "-f-"]
    said = await asyncio.to_thread(
        subprocess.run, kubectl, input=json.dumps(manifest), capture_output=True, text=True
    )

    assert "spec.mode is ignored" in said.stderr
    assert (await tenant.find(PullSubscription, "old")).spec.topic == "orders"


async def test_values_stored_under_looser_rules_do_not_block_other_edits(tenant):
    """On a copy of the kind, whose rules tighten as they do when moving from knative-gcp."""
    api = dataclasses.replace(CloudPubSubSource.api, api_version="upgraded.example.com/v1")
    kind, path = CloudPubSubSource.served_at(api), f"{CRDS}/{api.resource}"
    strict, loose = definition(kind), definition(kind)
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    loose["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": anything}
    apply = {"query": {"fieldManager": "test"}, "content_type": "application/apply-patch+yaml"}
    spec = {"topic": "abc", "sink": NOWHERE, "ackDeadline": "5s", "retentionDuration": "1m"}
    spec["ceOverrides"] = {"extensions": {"not-valid": "x"}}
    names = (f"s{n}" for n in itertools.count())

    async def attempt(outcome):
        try:
            made = await tenant.create(kind, next(names), {"finalizers": ["a.b/c"]}, spec=spec)
        except (Invalid, NotFound) as error:
            return isinstance(error, outcome)
        return outcome is kind and made

    await tenant.kube.request("PATCH", path, loose, **apply)
    stored = await eventually(lambda: attempt(kind))
    await tenant.kube.request("PATCH", path, strict, **apply)
    await eventually(lambda: attempt(Invalid))

    await tenant.edit(stored, sink={"uri": "http://elsewhere/"})
    await tenant.kube.patch(stored, {"status": {"sinkUri": "x"}}, "status")
    await tenant.kube.delete(stored)
    await tenant.kube.patch(stored, {"metadata": {"finalizers": None}})
    await tenant.gone(stored)


def test_the_crds_keep_all_that_knative_gcps_declare(reference_data):
    def paths(schema, prefix=""):
        for name, inner in schema.get("items", schema).get("properties", {}).items():
            yield f"{prefix}.{name}"
            yield from paths(inner, f"{prefix}.{name}")

    for ours in definitions():
        name = ours["spec"]["names"]["kind"].lower()
        theirs = yaml.safe_load((reference_data / f"knative-gcp-crds/{name}.yaml").read_text())
        assert ours["metadata"]["name"] == theirs["metadata"]["name"]
        assert ours["metadata"]["labels"] == theirs["metadata"]["labels"]
        assert ours["spec"]["names"] | {"singular": name} == theirs["spec"]["names"] | {
            "singular": name
        }
        for mine, old in zip(ours["spec"]["versions"], theirs["spec"]["versions"], strict=True):
            assert (mine["name"], mine["storage"]) == (old["name"], old["storage"])
            assert mine["additionalPrinterColumns"] == old["additionalPrinterColumns"]
            schemas = (set(paths(v["schema"]["openAPIV3Schema"])) for v in (old, mine))
            assert next(schemas) - next(schemas) == set()


def test_the_generated_files_are_fresh(pytestconfig):
    check = [sys.executable, pytestconfig.rootpath / "hack/generate", "--check"]
    result = subprocess.run(check, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
