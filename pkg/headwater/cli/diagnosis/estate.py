"""The event objects of a cluster, each with the parts that work for it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, cast

import click

from headwater.apis.channel import Channel
from headwater.apis.definitions import KINDS
from headwater.apis.names import CHANNEL_LABEL, channel_of
from headwater.apis.pubsub import PullSubscription
from headwater.apis.topic import Topic
from headwater.cli.output import printable
from headwater.cli.place import Place, split_kind
from headwater.cli.progress import progress
from headwater.kube.client import Client
from headwater.kube.errors import Forbidden, NotFound
from headwater.kube.objects import Resource, Scope
from headwater.kube.wire import Unreadable
from headwater.reconciler.access import source_of
from headwater.runtime.lifecycle import Managed


@dataclass(frozen=True)
class Chain:
    """What a user made, and what the controllers made for it. A lone part is its own head."""

    head: Managed
    topic: Topic | None
    pulls: tuple[PullSubscription, ...]

    @property
    def objects(self) -> list[Managed]:
        parts = [part for part in (self.topic, *self.pulls) if part and part is not self.head]
        return [self.head, *parts]

    def is_named(self, kind: str, name: str) -> bool:
        return any(
            obj.metadata.name == name and kind in ("", "source", obj.api.kind.lower())
            for obj in self.objects
        )


@dataclass
class Estate:
    objects: list[Any] = field(default_factory=list)
    unreadable: list[tuple[type[Resource], Unreadable]] = field(default_factory=list)
    absent: list[type[Resource]] = field(default_factory=list)
    """The kinds that the cluster does not serve."""
    hidden: dict[type[Resource], Forbidden] = field(default_factory=dict)

    async def add(self, kube: Client, kind: type[Resource], scope: Scope) -> None:
        try:
            listing = await kube.list(kind, scope)
        except NotFound:
            self.absent.append(kind)
        except Forbidden as error:
            self.hidden[kind] = error
        else:
            self.objects += listing.items
            self.unreadable += [(kind, each) for each in listing.unreadable]

    def gaps(self) -> list[str]:
        """Why there may be more objects than these."""
        return sorted(
            [
                f"{kind.api.kind} {bad.key} cannot be read: {bad.error}"
                for kind, bad in self.unreadable
            ]
            + [f"you may not list {kind.api.resource}" for kind in self.hidden]
        )

    def chains(self) -> list[Chain]:
        by_uid = {obj.metadata.uid: obj for obj in self.objects}
        families: defaultdict[str, list[Any]] = defaultdict(list)
        for obj in by_uid.values():
            owner = _owner_uid(obj)
            families[owner if owner in by_uid else obj.metadata.uid].append(obj)
        chains = [_chain(by_uid[uid], family) for uid, family in families.items()]
        return sorted(chains, key=lambda chain: (chain.head.key, chain.head.api.kind))


def _owner_uid(obj: Resource) -> str:
    if source := source_of(obj):
        return source.uid
    is_part = isinstance(obj, Topic | PullSubscription) and channel_of(obj)
    return obj.metadata.labels.get(CHANNEL_LABEL, "") if is_part else ""


def _chain(head: Managed, family: Iterable[Managed]) -> Chain:
    topic = next((part for part in family if isinstance(part, Topic)), None)
    return Chain(head, topic, tuple(part for part in family if isinstance(part, PullSubscription)))


async def survey(kube: Client, namespace: str = "", name: str = "") -> Estate:
    """One list of each kind, in a namespace or in all. A source's parts have its own `name`."""
    estate = Estate()
    kinds = cast(Iterable[type[Resource]], KINDS)
    await asyncio.gather(*(estate.add(kube, kind, Scope(namespace, name=name)) for kind in kinds))
    return estate


async def chosen(
    place: Place, source: str | None, everywhere: bool, system: str
) -> tuple[list[Chain], list[str]]:
    """The chains that a command line asks for, and why there may be more."""
    namespace = "" if everywhere else place.namespace
    asked = split_kind(source) if source else None
    with progress("Listing"):
        estate = await survey(place.kube, namespace, asked[1] if asked else "")
    if len(estate.absent) == len(KINDS):
        raise place.not_installed()
    if estate.hidden and len(estate.hidden) + len(estate.absent) == len(KINDS):
        raise min(estate.hidden.values(), key=str)
    covers_system = namespace in ("", system) and not asked
    if not covers_system and any(isinstance(obj, Channel) for obj in estate.objects):
        parts, scope = Estate(), Scope(system, {CHANNEL_LABEL: None})
        await asyncio.gather(*(parts.add(place.kube, k, scope) for k in (Topic, PullSubscription)))
        estate.objects += parts.objects
    chains = [c for c in estate.chains() if namespace in ("", c.head.metadata.namespace)]
    if asked and not (chains := [chain for chain in chains if chain.is_named(*asked)]):
        for kind in estate.absent:
            if kind.api.kind.lower() == asked[0]:
                raise place.not_installed(f"Headwater's kind {kind.api.kind}")
        why = "".join(f"; {printable(gap)}" for gap in estate.gaps())
        raise click.ClickException(f"there is no {source} in {where(place, everywhere)}{why}")
    return chains, estate.gaps()


def where(place: Place, everywhere: bool) -> str:
    return "any namespace" if everywhere else f"namespace {place.namespace}"
