"""What cannot be seen once the old controller is gone, kept in a ConfigMap."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from headwater.apis.channel import Channel, ChannelSpec, Subscriber
from headwater.kube.kinds import Deployment
from headwater.kube.objects import Metadata, Resource

_PLACEMENT = "nodeSelector", "affinity", "tolerations", "priorityClassName", "imagePullSecrets"


def short_id(obj: Resource) -> str:
    """Short enough for a ConfigMap to hold 70,000."""
    return obj.metadata.uid[-12:]


def outline(channels: Iterable[Channel]) -> str:
    """As much of them as the names of their cloud resources are made from."""
    rows = [(*c.key, c.metadata.uid, *(s.uid for s in c.spec.subscribers)) for c in channels]
    return json.dumps(rows, separators=(",", ":"))


@dataclass(frozen=True)
class Record:
    project: str
    """The old controller's default."""
    manifest: str
    """Its Deployment, as JSON that kubectl can apply. Empty if it had been deleted."""
    ready: frozenset[str]
    """The objects that worked under it, and so must work under ours before it is retired."""
    unready: frozenset[str]
    channel_outline: str
    finished: bool = False

    @classmethod
    def parse(cls, data: Mapping[str, str]) -> Self:
        ready, unready = (frozenset(data.get(key, "").split()) for key in ("ready", "unready"))
        project, manifest = data.get("project", ""), data.get("controller", "")
        return cls(
            project, manifest, ready, unready, data.get("channels", "[]"), "finished" in data
        )

    @property
    def data(self) -> dict[str, str]:
        return {
            "project": self.project,
            "controller": self.manifest,
            "ready": " ".join(sorted(self.ready)),
            "unready": " ".join(sorted(self.unready)),
            "channels": self.channel_outline,
        }

    @property
    def channels(self) -> list[Channel]:
        """As they were, since one that is deleted meanwhile leaves nothing else to go by."""
        return [
            Channel(
                metadata=Metadata(name, namespace, uid=uid),
                spec=ChannelSpec(subscribers=tuple(Subscriber(uid=each) for each in subscribers)),
            )
            for namespace, name, uid, *subscribers in json.loads(self.channel_outline)
        ]

    @property
    def controller(self) -> Deployment | None:
        return Deployment.from_manifest(json.loads(self.manifest)) if self.manifest else None

    @property
    def placement(self) -> dict[str, Any]:
        """The fields of its pods without which ours might find no node, or no image."""
        pod = json.loads(self.manifest)["spec"]["template"]["spec"] if self.manifest else {}
        return {field: pod[field] for field in _PLACEMENT if pod.get(field)}

    def knows(self, obj: Resource) -> bool:
        return short_id(obj) in self.ready or short_id(obj) in self.unready

    def was_ready(self, obj: Resource) -> bool:
        return short_id(obj) in self.ready
