"""The objects that a source makes to do its work, each under the source's own name."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from headwater.apis import names
from headwater.apis.common import CloudResource, CloudSpec, Source
from headwater.kube.client import Client
from headwater.kube.objects import Metadata
from headwater.reconciler.base import Base
from headwater.runtime.lifecycle import Managed, NotReady

_ORIGIN = "topic", "subscription"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Children[C: CloudResource]:
    def __init__(self, base: Base, kind: type[C]) -> None:
        self._kind = kind
        self._kube = base.kube
        self._cached = base.cache.informer(kind)

    def of(self, source: Source) -> C | None:
        child = self._cached.get(source.key)
        return child if child and source.controls(child) else None

    def is_taken(self, source: Source) -> bool:
        return self._cached.get(source.key) is not None

    async def ensure(self, source: Source, new_spec: CloudSpec, edits: Mapping[str, Any]) -> C:
        """Create the child with `new_spec`, or bring the fields in `edits` up to date."""
        child = self._cached.get(source.key)
        if child is None:
            metadata = Metadata(
                source.metadata.name,
                source.metadata.namespace,
                labels=_labels(source),
                annotations=_annotations(source),
                finalizers=(self._kind.api.resource,),  # saves the child's controller a write
                owner_references=(source.as_controller(),),
            )
            spec = replace(new_spec, **edits)
            return await self._kube.create(self._kind(metadata=metadata, spec=spec))
        owner = child.metadata.controller
        left_behind = not owner and _labels(source).items() <= child.metadata.labels.items()
        fits = all(getattr(child.spec, name, "") == getattr(new_spec, name, "") for name in _ORIGIN)
        if not (fits and (left_behind or source.controls(child))):
            whose = (
                f"belongs to {owner.kind} {owner.name}"
                if owner and not source.controls(child)
                else "is for something else"
            )
            raise NotReady(
                f"{child.api.kind} {child.key} already exists and {whose}."
                " Give this source another name.",
                "NameTaken",
                retry=True,
            )
        wanted = replace(child, spec=replace(child.spec, **edits)).with_metadata(
            labels={**child.metadata.labels, **_labels(source)}, annotations=_annotations(source)
        )
        if left_behind:  # by `kubectl delete --cascade=orphan`
            owners = *child.metadata.owner_references, source.as_controller()
            wanted = wanted.with_metadata(owner_references=owners)
        return child if wanted == child else await self._kube.update(child, wanted)

    async def remove(self, source: Source) -> None:
        """Returns once the child is gone, and with it what it had in the cloud."""
        child = self.of(source)
        if child and "orphan" not in source.metadata.finalizers:
            await delete_and_wait(self._kube, [child], _annotations(source))


async def delete_and_wait(
    kube: Client, children: Sequence[Managed], annotations: Mapping[str, str]
) -> None:
    """Raises `NotReady` while any is left. `annotations` bring the latest deletion policy."""
    for child in children:
        child = await kube.update(child, child.with_metadata(annotations=annotations))
        if not child.deleting:
            await kube.delete(child)
    for child in children:
        if child.deleting and child.ready.reason.endswith("DeleteFailed"):
            raise NotReady(child.ready.message, f"{child.api.kind}DeleteFailed", "Unknown")
    if children:
        awaited = f"{children[0].api.kind} {children[0].key}"
        raise NotReady(f"Waiting for {awaited} to be deleted", "Deleting", "Unknown")


def require_ready(child: Managed) -> None:
    """Pass the child's Ready on."""
    ready, kind = child.ready, child.api.kind
    if ready.status == "True" and not child.deleting:
        return
    if ready.reason:
        raise NotReady(ready.message, ready.reason, ready.status)
    raise NotReady(f"{kind} {child.key} is not reconciled yet", f"{kind}NotConfigured", "Unknown")


def _labels(source: Source) -> dict[str, str]:
    return {
        names.RECEIVE_ADAPTER_LABEL: f"{source.api.kind.lower()}.{source.api.group}",
        names.SOURCE_NAME_LABEL: names.fitted(source.metadata.name),
    }


def _annotations(source: Source) -> dict[str, str]:
    copied = {k: v for k, v in source.metadata.annotations.items() if k != _LAST_APPLIED}
    return {**copied, **names.NOT_PROPAGATED, names.RESOURCE_GROUP_ANNOTATION: source.api.resource}
