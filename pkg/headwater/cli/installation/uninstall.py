"""`headwater uninstall`."""

from contextlib import suppress

import click

from headwater import shipped
from headwater.apis.definitions import KINDS
from headwater.apis.names import CHANNEL_LABEL, IDENTITY_LABEL
from headwater.cli.installation import checks
from headwater.cli.installation.applying import existing, line, listed, remove, until_nothing
from headwater.declarative import Manifest, Ref, Step
from headwater.declarative.live import Live, ref_of
from headwater.kube.client import Client
from headwater.kube.errors import NotFound
from headwater.kube.kinds import CustomResourceDefinition, Deployment, Namespace, ServiceAccount
from headwater.kube.objects import Resource, Scope
from headwater.runtime.election import Lease

_CLEANUP_SECONDS = 40  # An adapter's rights go after its pod, which has 30 s to end.


async def take_away(kube: Client, dry_run: bool, timeout: int) -> None:
    manifests = [*shipped.load(shipped.SPLIT), *shipped.load(shipped.COMPACT)]
    known = {Ref.of(manifest): manifest for manifest in manifests}
    present = await existing(kube, known.values())
    await checks.require_ours(kube, present)
    await _require_no_sources(kube)
    kept = [obj for obj in present if _stays(obj, known[ref_of(obj)])]
    going = [obj for obj in present if obj not in kept]
    crds = [obj for obj in going if obj.api == CustomResourceDefinition.api]
    rest = [obj for obj in going if obj.api != CustomResourceDefinition.api]

    # The CRDs go while the controllers run, so that no new source is left with its finalizer.
    await remove(kube, crds, click.echo, dry_run, timeout)
    if not dry_run:

        async def undeleted() -> list[str]:
            left = await existing(kube, (known[ref_of(crd)] for crd in crds))
            return ["the CRDs to go"] if left else []

        await until_nothing(undeleted, click.echo, timeout)
        if any(obj.api == Deployment.api for obj in rest):
            await _let_the_adapters_go(kube)
    await remove(kube, rest, click.echo, dry_run, timeout)
    await remove(kube, await _leases(kube), click.echo, dry_run, timeout)

    def of_other_versions(step: Step) -> None:
        if step.ref not in known and step.action == "pruned":
            click.echo(line(step.ref, "deleted", dry_run))

    outcome = await shipped.installation(kube, of_other_versions).delete(dry_run=dry_run)
    if failures := outcome.failures:
        raise click.ClickException(listed("some objects were not deleted:", map(str, failures)))

    if dry_run:
        click.echo("Nothing was changed.")
    else:
        click.echo("Headwater is removed." if going else "Headwater is not installed.")
    if kept:
        click.echo(f"Kept: {', '.join(str(ref_of(obj)) for obj in kept)}.")
        click.echo(f"To remove that too, with its Secrets: kubectl delete ns {shipped.NAMESPACE}")


def _stays(obj: Live, manifest: Manifest) -> bool:
    holds_data = obj.api == Namespace.api or obj.content.get("data")
    return bool(holds_data) or not checks.may_delete(obj, manifest)


async def _require_no_sources(kube: Client) -> None:
    async def objects(kind: type[Resource]) -> list[Resource]:
        with suppress(NotFound):
            return (await kube.list(kind.metadata_only())).items
        return []

    found = [obj for kind in KINDS for obj in await objects(kind)]
    if shown := [obj for obj in found if not _is_part(obj)] or found:
        names = (f"{ref_of(obj)}{' (being deleted)' if obj.deleting else ''}" for obj in shown)
        heading = "nothing was removed. Delete these first, so that their cloud resources go too:"
        raise click.ClickException(listed(heading, names))


def _is_part(obj: Resource) -> bool:
    return bool(obj.metadata.controller) or CHANNEL_LABEL in obj.metadata.labels


async def _let_the_adapters_go(kube: Client) -> None:
    """The controllers remove them a moment after the last source, and nobody else would."""

    async def left() -> list[str]:
        scope = Scope(labels={IDENTITY_LABEL: None})
        lists = [await kube.list(k.metadata_only(), scope) for k in (Deployment, ServiceAccount)]
        return [f"{ref_of(obj)} to go" for found in lists for obj in found.items]

    try:
        await until_nothing(left, click.echo, _CLEANUP_SECONDS)
    except click.ClickException:
        kinds = "deployments,rolebindings,roles,configmaps,serviceaccounts"
        click.echo(f"Some are left for you to delete: kubectl get {kinds} -A -l {IDENTITY_LABEL}")


async def _leases(kube: Client) -> list[Live]:
    leases = await kube.list(Live.served_at(Lease.api), Scope(shipped.NAMESPACE))
    return [lease for lease in leases.items if lease.metadata.name.startswith("headwater.")]
