"""Whether an object in the cluster is already right, told without asking the API server.

Values cannot be compared, as the server normalises them and webhooks change them. But an applied
object carries a digest of its manifest, and whoever edits or removes a field takes it from its
manager. So the object is right if the digest is the same and each of its fields is still ours.
"""

import base64
import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any, Self

import msgspec

from headwater.declarative.manifests import Manifest, Ref, dig, merged, with_metadata
from headwater.kube.objects import Metadata, OwnerReference, Resource, Struct, Unstructured
from headwater.kube.patch import covers

DIGEST = "headwater.dev/applied"
_SERVERS = "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"
_INJECTED_GROUPS = "admissionregistration", "apiextensions", "apiregistration"
_BUNDLE_HOLDERS = "webhooks", "spec", "conversion", "webhook", "clientConfig"


class ManagedFields(Struct, frozen=True):
    manager: str = ""
    operation: str = ""
    subresource: str = ""
    fields_v1: Mapping[str, Any] = {}


class LiveMetadata(Metadata, frozen=True):
    managed_fields: tuple[ManagedFields, ...] = ()


class Live(Unstructured, frozen=True, kw_only=True):
    """An object as the cluster has it, with the managers of its fields."""

    metadata: LiveMetadata

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> Self:
        content = {k: v for k, v in manifest.items() if k not in ("apiVersion", "kind")}
        metadata = msgspec.convert(content.pop("metadata", None) or {}, LiveMetadata)
        return cls(metadata=metadata, content=content)

    def applied_by(self, manager: str) -> Mapping[str, Any] | None:
        """The fields that are still that manager's, or None if it never applied the object."""
        for entry in self.metadata.managed_fields:
            if (entry.manager, entry.operation, entry.subresource) == (manager, "Apply", ""):
                return entry.fields_v1
        return None

    def other_owners(self, manager: str, ours: Collection[str]) -> list[OwnerReference]:
        """Those that have none of our uids, and that no manifest of that manager's named."""
        named = dig(self.applied_by(manager), "f:metadata", "f:ownerReferences") or ()
        others = (o for o in self.metadata.owner_references if o.uid not in ours)
        return [o for o in others if f'k:{{"uid":"{o.uid}"}}' not in named]

    def disowned(self, uids: Collection[str]) -> Self:
        others = tuple(o for o in self.metadata.owner_references if o.uid not in uids)
        return self.with_metadata(owner_references=others)

    @property
    def autoscaled(self) -> bool:
        scalers = (e.manager for e in self.metadata.managed_fields if e.subresource == "scale")
        return "kube-controller-manager" in scalers


def ref_of(obj: Resource) -> Ref:
    return Ref(obj.api.group, obj.api.kind, obj.metadata.name, obj.metadata.namespace)


def unserved(manifest: Manifest) -> Manifest:
    """A copy without the metadata that the API server sets."""
    return with_metadata(manifest, **dict.fromkeys(_SERVERS))


def stamped(manifest: Manifest) -> Manifest:
    """The manifest as it is sent: with its digest, and without what is not ours to set."""
    manifest = unserved(manifest)
    match Ref.of(manifest).group_kind:
        case "Secret" if texts := manifest.pop("stringData", None):
            # The server moves these to `data`, where nobody would own them.
            encoded = {k: base64.b64encode((v or "").encode()).decode() for k, v in texts.items()}
            manifest["data"] = {**(manifest.get("data") or {}), **encoded}
        case "ClusterRole.rbac.authorization.k8s.io" if manifest.get("aggregationRule"):
            manifest.pop("rules", None)
    digest = hashlib.sha256(msgspec.json.encode(manifest, order="sorted")).hexdigest()[:32]
    return merged(manifest, "annotations", {DIGEST: digest})


def yielding(manifest: Manifest, live: Live) -> Manifest:
    """Without the fields that another controller is meant to fill in, and would take back."""
    if live.autoscaled and dig(manifest, "spec", "replicas") is not None:
        return {**manifest, "spec": {k: v for k, v in manifest["spec"].items() if k != "replicas"}}
    if manifest["apiVersion"].partition(".")[0] in _INJECTED_GROUPS:
        bare: Manifest = _without_empty_bundles(manifest)
        return bare
    return manifest


def _without_empty_bundles(data: Any) -> Any:
    if isinstance(data, list):
        return [_without_empty_bundles(item) for item in data]
    if not isinstance(data, dict):
        return data
    return {
        key: _without_empty_bundles(value) if key in _BUNDLE_HOLDERS else value
        for key, value in data.items()
        if not (key == "caBundle" and value in ("", "Cg==", None))
    }


def still_ours(manifest: Manifest, fields: Mapping[str, Any], live: Live) -> bool:
    """Whether `fields`, one manager's share of `live`, holds every field of the manifest."""
    about = {k: v for k, v in manifest["metadata"].items() if k not in ("name", "namespace")}
    content = {k: v for k, v in manifest.items() if k not in ("apiVersion", "kind", "status")}
    whole = {**live.content, "metadata": msgspec.to_builtins(live.metadata)}
    return _owned({**content, "metadata": about}, fields, whole)


def _owned(wanted: Any, fields: Mapping[str, Any] | None, live: Any) -> bool:
    if wanted is None or wanted == {} or wanted == []:
        # A list that is owned whole leaves no trace when it is empty and we lose it.
        return fields is not None or wanted != [] or not live
    if fields is None:
        return isinstance(wanted, dict) and all(_owned(v, None, None) for v in wanted.values())
    if not fields:
        # Either it is owned whole, or it is a mapping whose every entry was taken from us.
        return not isinstance(wanted, dict) or covers(live, wanted)
    if isinstance(wanted, dict):
        return all(_owned(v, fields.get(f"f:{k}"), dig(live, k)) for k, v in wanted.items())
    if not isinstance(wanted, list):
        return False
    entries = {name: inner for name, inner in fields.items() if name != "."}
    if len(entries) != len(wanted):
        return False
    keyed = [(json.loads(name[2:]), inner) for name, inner in entries.items() if name[0] == "k"]
    return not keyed or all(_item_owned(item, keyed, live or ()) for item in wanted)


def _item_owned(item: Any, keyed: list[tuple[Any, Any]], live: Any) -> bool:
    def named(key: Mapping[str, Any], candidate: Any) -> bool:
        # A part of the key may be left to its default, as a port's protocol is.
        return all(candidate.get(name, value) == value for name, value in key.items())

    return any(
        _owned(item, inner, next((each for each in live if named(key, each)), None))
        for key, inner in keyed
        if named(key, item)
    )
