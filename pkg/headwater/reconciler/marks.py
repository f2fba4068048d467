"""The owner mark on cloud resources, which says that one is ours to change and delete."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from headwater.apis.names import DELETION_POLICY_ANNOTATION, fitted
from headwater.gcp.inventory import Inventory
from headwater.kube.objects import Key, Resource

ABANDON = frozendict({DELETION_POLICY_ANNOTATION: "abandon"})
_PREFIX = "headwater-"


@dataclass(frozen=True)
class Mark:
    cluster: str
    owner: Resource

    @property
    def labels(self) -> dict[str, str]:
        """For topics and subscriptions."""
        about, key = self.owner.metadata, marked_key(self.owner)
        return {
            f"{_PREFIX}cluster": self.cluster,
            f"{_PREFIX}namespace": key.namespace,
            f"{_PREFIX}name": key.name,
            f"{_PREFIX}uid": about.uid,
        }

    @property
    def description(self) -> str:
        """For jobs and log sinks, which have no labels."""
        return " ".join(f"{name}={value}" for name, value in self.labels.items())

    def is_in(self, labels: Mapping[str, str]) -> bool:
        return labels.get(f"{_PREFIX}uid") == self.owner.metadata.uid

    def follows(self, labels: Mapping[str, str]) -> bool:
        """Whether they hold the mark of an earlier object of this cluster, namespace and name."""
        differing = [name for name, value in self.labels.items() if labels.get(name) != value]
        return differing == [f"{_PREFIX}uid"]

    async def dispose_of(self, inventory: Inventory[Any], name: str) -> None:
        """Delete a resource that is ours, unless its owner abandons it."""
        if abandons(self.owner):
            await self.take_off(inventory, name)
        else:
            await inventory.delete(name)

    async def take_off(self, inventory: Inventory[Any], name: str) -> None:
        """Leave a resource behind on purpose, so that nobody takes it for a leak."""
        live: Any = await inventory.read(name)
        if self.is_in(getattr(live, "labels", {})):
            for label in self.labels:
                live.labels.pop(label, None)
            await inventory.update(name, live, ["labels"])
        elif self.description in getattr(live, "description", ""):
            live.description = live.description.replace(self.description, "").strip()
            await inventory.update(name, live, ["description"])


class Claim(NamedTuple):
    """What the mark on a cloud resource says."""

    cluster: str
    owner: Key
    uid: str


def claim_on(resource: Any) -> Claim | None:
    """That of a topic, subscription, job or log sink, if it bears a whole mark."""
    said = getattr(resource, "labels", None) or dict(
        re.findall(rf"({_PREFIX}\w+)=(\S+)", getattr(resource, "description", ""))
    )
    parts = [said.get(f"{_PREFIX}{part}", "") for part in ("cluster", "namespace", "name", "uid")]
    return Claim(parts[0], Key(parts[1], parts[2]), parts[3]) if all(parts) else None


def marked_key(owner: Resource) -> Key:
    """Its namespace and name as a mark spells them."""
    return Key(owner.metadata.namespace, fitted(owner.metadata.name, forbidden="[.]"))


def abandons(obj: Resource) -> bool:
    """Whether the object is to go without its cloud resources."""
    return ABANDON.items() <= obj.metadata.annotations.items()
