"""The commands that write."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import click
from msgspec.structs import replace

from headwater.cli.place import Place
from headwater.hierarchy import names
from headwater.hierarchy.apis import (
    ConfigSpec,
    HierarchyConfiguration,
    HNCConfiguration,
    ResourceSpec,
    SubnamespaceAnchor,
)
from headwater.hierarchy.names import Mode
from headwater.kube.errors import AlreadyExists, Conflict, NotFound
from headwater.kube.objects import Key, Metadata

_PATIENCE_SECONDS = 30
_ATTEMPTS = 5


async def create(here: Place, child: str) -> None:
    """Waits for the namespace, so that the next command can use it."""
    anchor = await here.kube.create(SubnamespaceAnchor(metadata=Metadata(child, here.namespace)))
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while anchor.status.status in ("", "Missing"):
                await asyncio.sleep(0.05)
                anchor = await here.kube.get(SubnamespaceAnchor, anchor.key)
    if (state := anchor.status.status) != "Ok":
        look = here.command("kubectl", "hns", "describe", here.namespace)
        raise click.ClickException(f"the anchor is made, but is {state or 'unseen'}. Run: {look}")
    click.echo(f"Created {child}, a subnamespace of {here.namespace}")


async def delete(here: Place, child: str, cascade: bool) -> None:
    if not (anchor := await here.find(SubnamespaceAnchor, child)):
        raise NotFound(f"{here.namespace} has no subnamespace {child}: name its parent with -n")
    # Unless it is Ok, the namespace of that name is somebody else's.
    if cascade and anchor.status.status == "Ok":
        await _configure(here, child, {"allowCascadingDeletion": True})
    await here.kube.delete(anchor)
    click.echo(f"Deleting the anchor {child} of {here.namespace}")


async def set_hierarchy(here: Place, name: str, spec: Mapping[str, object]) -> None:
    now = (await _configure(here, name, spec)).spec
    if "parent" in spec:
        click.echo(f"{name} is a child of {now.parent}" if now.parent else f"{name} is a root")
    if "allowCascadingDeletion" in spec:
        allowed = "allows" if now.allow_cascading_deletion else "does not itself allow"
        click.echo(f"{name} {allowed} cascading deletion")


async def _configure(here: Place, name: str, spec: Mapping[str, object]) -> HierarchyConfiguration:
    given = {field: value for field, value in spec.items() if value}
    metadata = {"name": names.HIERARCHY, "namespace": name}
    config = HierarchyConfiguration.from_manifest({"metadata": metadata, "spec": given})
    with suppress(NotFound):
        return await here.kube.patch(config, {"spec": spec})
    with suppress(AlreadyExists):
        return await here.kube.create(config)
    return await here.kube.patch(config, {"spec": spec})


async def set_resource(
    here: Place, resource: str, group: str, mode: str | None, force: bool
) -> None:
    """With no mode, the entry is dropped."""
    if not group:
        resource, _, group = resource.partition(".")
    name = names.of_resource(resource, group)
    for left in reversed(range(_ATTEMPTS)):
        config = await here.kube.get(HNCConfiguration, Key("", names.CONFIG))
        specs = list(config.spec.resources)
        places = [at for at, s in enumerate(specs) if (s.resource, s.group) == (resource, group)]
        if not places and not mode:
            raise click.ClickException(f"config does not list {name}")
        ignored = places and Mode.of(specs[places[0]].mode) == Mode.IGNORE
        if ignored and mode and Mode.of(mode).propagates and not force:
            raise click.ClickException(
                f"{name} is ignored, so its copies may have been edited, and would be overwritten. "
                "Set --mode Remove first, or give --force"
            )
        at = places[0] if places else len(specs)
        specs[at : at + 1] = [ResourceSpec(resource, group, mode)] if mode else []
        try:
            await here.kube.update(config, replace(config, spec=ConfigSpec(tuple(specs))))
            break
        except Conflict as error:  # The controller writes its counts to the same object.
            if not left or "denied the request" in str(error):
                raise
    click.echo(f"{name}: {mode or 'no longer listed; its copies stay'}")
