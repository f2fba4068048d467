"""Describing a namespace, and `config`."""

from collections.abc import Iterable
from typing import ClassVar

import click

from headwater.cli.hns.trees import Atlas, require, told
from headwater.cli.place import Place
from headwater.hierarchy import names
from headwater.hierarchy.apis import HNCConfiguration, ResourceStatus
from headwater.kube.objects import Api, Key, Resource, Scope, Struct

_RECENT = 20


class _Regarded(Struct, frozen=True):
    kind: str = ""
    name: str = ""


class _Event(Resource, frozen=True, kw_only=True):
    api: ClassVar[Api] = Api("v1", "Event", "events")
    involved_object: _Regarded = _Regarded()
    reason: str = ""
    message: str = ""

    def __str__(self) -> str:
        about = self.involved_object
        return f"{self.reason}: {about.kind} {about.name}: {self.message}"


async def namespace(here: Place, name: str) -> None:
    await require(here.kube, name)
    found = await (atlas := Atlas()).read(here.kube, name)
    ours = Scope(name, fields={"reportingComponent": names.GROUP})
    events = (await here.kube.list(_Event, ours)).items
    events.sort(key=lambda event: str(event.metadata.creation_timestamp), reverse=True)
    click.echo(f"Namespace: {name}\nParent: {found.spec.parent or 'none'}")
    click.echo(f"Allows cascading deletion: {str(found.spec.allow_cascading_deletion).lower()}")
    _section("Children", (atlas.marked(name, child) for child in found.status.children))
    _section("Conditions", map(told, found.status.conditions))
    _section("Recent Events", list(dict.fromkeys(map(str, events)))[:_RECENT])


async def config(here: Place) -> None:
    status = (await here.kube.get(HNCConfiguration, Key("", names.CONFIG))).status
    _section("Resources", map(_summary, status.resources))
    _section("Conditions", map(told, status.conditions))


def _summary(status: ResourceStatus) -> str:
    name = names.of_resource(status.resource, status.group)
    counts = {"sources": status.num_source_objects, "copies": status.num_propagated_objects}
    known = (f"{what}: {count}" for what, count in counts.items() if count is not None)
    return ", ".join([f"{name} ({status.version}): {status.mode}", *known])


def _section(title: str, lines: Iterable[str]) -> None:
    click.echo(f"{title}:" + ("".join(f"\n  {line}" for line in lines) or " none"))
