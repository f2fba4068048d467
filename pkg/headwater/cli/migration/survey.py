"""The cluster as it is now, from which each step works out what is left for it to do."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from headwater.apis import names
from headwater.apis.common import CloudResource, Source
from headwater.apis.definitions import KINDS
from headwater.cli.installation.checks import RECORD
from headwater.cli.migration import upstream
from headwater.cli.migration.record import Record
from headwater.kube.client import Client, Listing
from headwater.kube.errors import NotFound
from headwater.kube.kinds import ConfigMap, Deployment
from headwater.kube.objects import EVERYWHERE, Api, Key, Resource, Scope, Unstructured
from headwater.runtime.lifecycle import Managed
from headwater.shipped import NAMESPACE


def ref(obj: Resource) -> str:
    return f"{obj.api.kind} {obj.key}"


def has_resources(obj: Managed) -> bool:
    """Whether a controller got as far as the cloud with it. A Channel's status does not say."""
    subscribed = isinstance(obj, Source) and bool(obj.status.subscription_id)
    return subscribed or not isinstance(obj, CloudResource) or bool(obj.status.topic_id)


async def find[R: Resource](kube: Client, kind: type[R], key: Key) -> R | None:
    with suppress(NotFound):
        return await kube.get(kind, key)
    return None


async def listing[R: Resource](
    kube: Client, kind: type[R], scope: Scope = EVERYWHERE
) -> Listing[R]:
    """A kind that is not served has no objects."""
    with suppress(NotFound):
        return await kube.list(kind, scope)
    return Listing([], [], "")


async def labelled(kube: Client, apis: Iterable[Api], label: str = "") -> list[Resource]:
    """The metadata of a kind's objects, in whichever of these versions it is served."""
    scope = Scope(labels={label: None} if label else {})
    found = [(await listing(kube, Resource.served_at(api), scope)).items for api in apis]
    return next(filter(None, found), [])


async def present(kube: Client, named: Iterable[upstream.Named]) -> list[Resource]:
    found = await asyncio.gather(*(find(kube, Resource.served_at(api), key) for api, key in named))
    return [obj for obj in found if obj]


@dataclass(frozen=True)
class Survey:
    objects: Mapping[str, Managed]
    """Those of the event kinds, by uid."""
    unreadable: Sequence[str]
    configs: Mapping[str, ConfigMap]
    """Those of the system namespace, by name."""
    old_controller: Unstructured | None
    installed: bool
    """Whether the Deployment `controller` is ours."""

    @property
    def record(self) -> Record | None:
        stored = self.configs.get(RECORD.name)
        return Record.parse(stored.data) if stored else None

    def all[M: Managed](self, kind: type[M]) -> list[M]:
        """Those that are not being deleted."""
        return [obj for obj in self.objects.values() if isinstance(obj, kind) and not obj.deleting]

    def owner(self, child: Resource) -> Managed | None:
        reference = child.metadata.controller
        return self.objects.get(reference.uid) if reference else None

    def settings(self, name: str) -> Mapping[str, str]:
        data = self.configs[name].data if name in self.configs else {}
        return {key: value for key, value in data.items() if key != "_example"}


async def survey(kube: Client) -> Survey:
    configs, controller = await asyncio.gather(
        kube.list(ConfigMap, Scope(NAMESPACE)),
        find(kube, Unstructured.served_at(Deployment.api), upstream.CONTROLLER),
    )
    listings = await asyncio.gather(*(listing(kube, kind) for kind in KINDS))
    ours = controller is not None and controller.metadata.labels.get(names.APP_LABEL) == "headwater"
    return Survey(
        objects={obj.metadata.uid: obj for each in listings for obj in each.items},
        unreadable=[
            f"{kind.api.kind} {obj.key}: {obj.error}"
            for kind, each in zip(KINDS, listings, strict=True)
            for obj in each.unreadable
        ],
        configs={config.metadata.name: config for config in configs.items},
        old_controller=None if ours else controller,
        installed=ours,
    )
