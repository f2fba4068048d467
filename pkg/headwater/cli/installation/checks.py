"""What must hold of a cluster before Headwater is installed in it, or removed from it."""

import re
from contextlib import suppress

import click
import msgspec

from headwater import shipped
from headwater.declarative import Manifest
from headwater.declarative.live import Live, ref_of
from headwater.declarative.manifests import dig
from headwater.declarative.pruning import why_kept
from headwater.declarative.survey import PART_OF
from headwater.kube.client import Client
from headwater.kube.errors import NotFound
from headwater.kube.kinds import ConfigMap, Deployment
from headwater.kube.objects import Key

_OLDEST_KUBERNETES = 1, 30
RECORD = Key(shipped.NAMESPACE, "headwater-migration")
"""The ConfigMap that a migration keeps."""


async def kubernetes_version(kube: Client) -> tuple[int, ...]:
    """Major and minor."""
    version = msgspec.json.decode(await kube.request("GET", "/version"))["gitVersion"]
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


async def require_recent_kubernetes(kube: Client) -> None:
    if (version := await kubernetes_version(kube)) < _OLDEST_KUBERNETES:
        oldest, this = (".".join(map(str, each)) for each in (_OLDEST_KUBERNETES, version))
        raise click.ClickException(f"Headwater needs Kubernetes {oldest}, and this is {this}")


async def require_ours(kube: Client, present: list[Live]) -> None:
    """`present` is whatever the cluster has under the names of Headwater's objects."""
    with suppress(NotFound):
        if "finished" not in (await kube.get(ConfigMap, RECORD)).data:
            raise click.ClickException(
                "a migration from knative-gcp has begun. Finish it: headwater migrate --image REF"
            )
    if theirs := next(filter(_is_knative_gcp, present), None):
        raise click.ClickException(
            f"{ref_of(theirs)} is knative-gcp's, so nothing was changed. To take over its sources"
            " without losing an event: headwater migrate --image REF"
        )
    ours = shipped.installation(kube).id
    if taken := [obj for obj in present if obj.metadata.labels.get(PART_OF, ours) != ours]:
        # What holds data has no owner reference, and so cannot say whose it is.
        obj = next((obj for obj in taken if obj.metadata.controller), taken[0])
        owner = obj.metadata.controller
        whose = f"{owner.kind} {owner.name}" if owner else "another ApplySet"
        raise click.ClickException(f"{ref_of(obj)} is managed by {whose}: change it there")


def may_delete(obj: Live, manifest: Manifest) -> bool:
    """A ServiceAccount `controller`, for one, may be somebody else's, or marked to be kept."""
    labelled = manifest["metadata"].get("labels", {}).items() <= obj.metadata.labels.items()
    return labelled and not why_kept(ref_of(obj), obj.metadata.annotations, data=True)


def _is_knative_gcp(obj: Live) -> bool:
    if obj.api == Deployment.api:
        return obj.metadata.labels.get("app.kubernetes.io/name") != "headwater"
    return bool(dig(obj.content, "spec", "conversion", "strategy") == "Webhook")
