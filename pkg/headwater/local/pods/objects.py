"""What only a kubelet reads or writes, beside the built-in kinds."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar

from msgspec import field

from headwater.kube.kinds.containers import FieldSelector
from headwater.kube.objects import Api, Resource, Struct


def now() -> datetime:
    """To the second, as the API server keeps it."""
    return datetime.now(UTC).replace(microsecond=0)


class Node(Resource, frozen=True, kw_only=True):
    api: ClassVar[Api] = Api("v1", "Node", "nodes", namespaced=False)
    status: Mapping[str, Any] = {}


class Item(Struct, frozen=True):
    path: str
    key: str = ""
    field_ref: FieldSelector | None = None


class Reference(Struct, frozen=True):
    """To a Secret or ConfigMap, or to the pod's own fields."""

    name: str = ""
    secret_name: str = ""
    items: tuple[Item, ...] = ()
    optional: bool = False


class TokenProjection(Struct, frozen=True):
    path: str
    audience: str = ""
    expiration_seconds: int = 3600


class Projection(Struct, frozen=True):
    """A volume, or one source of a projected volume."""

    secret: Reference | None = None
    config_map: Reference | None = None
    downward_api: Reference | None = field(default=None, name="downwardAPI")
    service_account_token: TokenProjection | None = None
