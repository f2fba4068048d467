"""The object model. Objects are immutable, so caches share them and nothing is deep-copied."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, cast
from urllib.parse import quote
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from headwater.kube.selector import Requirement, Selector

_PLAIN = re.compile(r"[-.a-z0-9]*").fullmatch


class Struct(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """Any part of an object. Type collections as `Mapping` and `tuple`: freezing is shallow."""


class Key(NamedTuple):
    """Names an object. The namespace of a cluster-scoped one is empty."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class Api:
    """Where the API server serves a kind."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    @property
    def resource(self) -> str:
        """The name that kubectl and RBAC use, such as `deployments.apps`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str = "", name: str = "") -> str:
        within = f"/namespaces/{_step(namespace)}" if namespace and self.namespaced else ""
        collection = f"{self._root}{within}/{_step(self.plural)}"
        return f"{collection}/{_step(name)}" if name else collection

    @cached_property
    def _root(self) -> str:
        return version_path(self.api_version)


def _step(name: str) -> str:
    return name if _PLAIN(name) else quote(name, safe="")


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def version_path(api_version: str) -> str:
    group, _, version = (quote(part, safe="") for part in api_version.rpartition("/"))
    return f"/apis/{group}/{version}" if group else f"/api/{version}"


class OwnerReference(Struct, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class Metadata(Struct, frozen=True):
    name: str = ""
    namespace: str = ""
    generate_name: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Resource(Struct, frozen=True, kw_only=True):
    """An object of some kind. A subclass sets `api` and declares only the fields that it uses."""

    api: ClassVar[Api]
    metadata: Metadata

    @classmethod
    def served_at(cls, api: Api) -> type[Self]:
        """This shape as a view of another kind, for duck types such as Addressable."""
        if (view := _VIEWS.get((cls, api))) is None:
            view = msgspec.defstruct(api.kind, [], bases=(cls,), namespace={"api": api})
            _VIEWS[cls, api] = view
        return cast(type[Self], view)

    @classmethod
    def metadata_only(cls) -> type[Resource]:
        """A view of this kind for which the API server sends nothing but metadata."""
        return Resource.served_at(cls.api)

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> Self:
        """The object that this JSON data stands for. Raises `msgspec.ValidationError`."""
        return msgspec.convert(manifest, cls)

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    def as_controller(self) -> OwnerReference:
        """The reference that a child of this object carries."""
        api, metadata = self.api, self.metadata
        return OwnerReference(api.api_version, api.kind, metadata.name, metadata.uid, True, True)

    def controls(self, child: Resource) -> bool:
        owner = child.metadata.controller
        return owner is not None and owner.uid == self.metadata.uid

    def controlled_by(self, owner: Resource) -> Self:
        """This object as a child of `owner`. Raises ValueError if it cannot be one."""
        child, other = f"{self.api.kind} {self.key}", self.metadata.controller
        if owner.api.namespaced and owner.metadata.namespace != self.metadata.namespace:
            raise ValueError(f"{owner.api.kind} {owner.key} cannot own {child}, which is elsewhere")
        if other and other.uid != owner.metadata.uid:
            raise ValueError(f"{child} is controlled by {other.kind} {other.name} already")
        others = (o for o in self.metadata.owner_references if o.uid != owner.metadata.uid)
        return self.with_metadata(owner_references=(*others, owner.as_controller()))

    def with_metadata(self, **changes: Any) -> Self:
        return replace(self, metadata=replace(self.metadata, **changes))

    def with_finalizer(self, name: str, held: bool = True) -> Self:
        """With it or without it. None can be added once a deletion has begun."""
        if held == (name in self.metadata.finalizers) or (held and self.deleting):
            return self
        others = tuple(other for other in self.metadata.finalizers if other != name)
        return self.with_metadata(finalizers=(*others, name) if held else others)

    def manifest(self) -> dict[str, Any]:
        """The object as JSON data."""
        fields = msgspec.json.decode(msgspec.json.encode(self))
        return {"apiVersion": self.api.api_version, "kind": self.api.kind, **fields}


# One class for each view, as caches share informers by class.
_VIEWS: WeakValueDictionary[tuple[type, Api], type] = WeakValueDictionary()


class Unstructured(Resource, frozen=True, kw_only=True):
    """An object of any kind, as plain mappings. `Unstructured.served_at(api)` names the kind."""

    content: Mapping[str, Any] = {}
    """Every top-level field but `apiVersion`, `kind` and `metadata`."""

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> Self:
        content = {k: v for k, v in manifest.items() if k not in ("apiVersion", "kind")}
        metadata = content.pop("metadata", None) or {}
        return replace(msgspec.convert({"metadata": metadata}, cls), content=content)

    def manifest(self) -> dict[str, Any]:
        fields = super().manifest()
        content = fields.pop("content", {})
        return {**fields, **content}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.key})"  # The content may be a Secret's.


@dataclass(frozen=True)
class Scope:
    """Which objects of a kind to list or watch. All that is given must hold."""

    namespace: str = ""
    labels: Mapping[str, str | None] = field(default_factory=dict, hash=False)
    """One valued `None` need only be present."""
    name: str = ""
    selector: str = ""
    """A label selector, such as `env in (dev,test)`."""
    fields: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Such as `spec.nodeName`. The API server allows only a few for each kind."""

    def __post_init__(self) -> None:
        _ = self._selector  # so that a mistake is raised where it was made

    @cached_property
    def _selector(self) -> Selector:
        given = (
            Requirement(key, "exists") if value is None else Requirement(key, "=", (value,))
            for key, value in self.labels.items()
        )
        return Selector((*given, *Selector.parse(self.selector).requirements))

    def query(self) -> dict[str, str]:
        fields = {**self.fields, **({"metadata.name": self.name} if self.name else {})}
        escaped = (path + "=" + re.sub(r"[\\,=]", r"\\\g<0>", v) for path, v in fields.items())
        selectors = {"labelSelector": str(self._selector), "fieldSelector": ",".join(escaped)}
        return {name: selector for name, selector in selectors.items() if selector}

    def __contains__(self, obj: Resource) -> bool:
        return (
            (self.namespace in ("", obj.metadata.namespace) or not obj.api.namespaced)
            and self.name in ("", obj.metadata.name)
            and self._selector.matches(obj.metadata.labels)
            and all(_field(obj.manifest(), path) == v for path, v in self.fields.items())
        )


def _field(found: Any, path: str) -> str:
    for step in path.split("."):
        found = found.get(step, "") if isinstance(found, dict) else ""
    return found if isinstance(found, str) else msgspec.json.encode(found).decode()


EVERYWHERE = Scope()
