"""`headwater install`: a first installation, an upgrade, or a change of form."""

from collections.abc import Mapping
from dataclasses import dataclass

import click

from headwater import shipped
from headwater.cli.installation import checks, forms
from headwater.cli.installation.applying import apply, existing, prune, remove, wait_ready
from headwater.cli.installation.forms import FORMS, Form
from headwater.cli.place import Place
from headwater.declarative import Manifest, Ref
from headwater.declarative.live import Live, ref_of
from headwater.kube.kinds import Deployment
lazy from headwater.cli.installation.succession import require_fit


@dataclass(frozen=True)
class Wish:
    """What is left open stays as it is installed."""

    image: str
    form: Form | None
    kinds: frozenset[str]
    force: bool


async def bring_about(place: Place, wish: Wish, dry_run: bool, timeout: int) -> None:
    kube = place.kube
    await checks.require_recent_kubernetes(kube)
    whole = {form: forms.manifests(form, forms.kinds(), wish.image) for form in FORMS}
    known = {Ref.of(manifest): manifest for each in whole.values() for manifest in each}
    present = {ref_of(obj): obj for obj in await existing(kube, known.values())}
    await checks.require_ours(kube, list(present.values()))

    running = [form for form in FORMS if _controllers(whole[form]) & present.keys()]
    form = _form(wish, running)
    # Deployments come last, so one that runs shows that no CRD is missing by accident.
    kinds = forms.defined(present) | wish.kinds if running or wish.kinds else set()
    chosen = forms.manifests(form, forms.with_parts(kinds) or forms.kinds(), wish.image)
    manifests = [_with_live_replicas(manifest, present) for manifest in chosen]
    # Found by name, as kubectl may have installed them.
    wanted = {Ref.of(manifest) for manifest in manifests}
    replaced = [
        obj
        for ref, obj in present.items()
        if ref not in wanted and checks.may_delete(obj, known[ref])
    ]

    if not wish.force and (old := _deployments([obj.manifest() for obj in replaced])):
        await require_fit(place, old, _deployments(manifests))

    await apply(kube, manifests, click.echo, dry_run)
    if not dry_run:
        await wait_ready(kube, manifests, click.echo, timeout)
    await remove(kube, replaced, click.echo, dry_run, timeout)
    # A dry run has deleted nothing, and would name the other form's objects again.
    spared = [known[ref_of(obj)] for obj in replaced] if dry_run else []
    await prune(kube, [*manifests, *spared], click.echo, dry_run)

    if dry_run:
        click.echo(f"Nothing was changed. This would run {wish.image} in the {form} form.")
    else:
        click.echo(f"Headwater is ready, in the {form} form, running {wish.image}.")
    if new := sorted(ref.name for ref in _controllers(manifests) - present.keys()):
        click.echo(
            f"New ServiceAccounts in {shipped.NAMESPACE}: {', '.join(new)}. Give them their Google"
            " roles or the Secret google-cloud-key (docs/install.md), then run: headwater doctor"
        )


def _form(wish: Wish, running: list[Form]) -> Form:
    if not wish.form and len(running) > 1:
        raise click.ClickException("both forms are installed: choose with --compact or --split")
    form = wish.form or (running[0] if running else "split")
    if form == "compact" and wish.kinds:
        raise click.ClickException("the compact form has every kind: --kind is for the split one")
    return form


def _controllers(manifests: list[Manifest]) -> set[Ref]:
    return {Ref.of(each) for each in shipped.of_kind(manifests, "Deployment")}


def _deployments(manifests: list[Manifest]) -> list[Deployment]:
    return [Deployment.from_manifest(each) for each in shipped.of_kind(manifests, "Deployment")]


def _with_live_replicas(manifest: Manifest, present: Mapping[Ref, Live]) -> Manifest:
    live = present.get(Ref.of(manifest))
    if live and live.api == Deployment.api and (replicas := live.content["spec"]["replicas"]):
        return {**manifest, "spec": {**manifest["spec"], "replicas": replicas}}
    return manifest
