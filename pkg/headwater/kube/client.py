"""The typed API client. Bytes go straight to msgspec."""

from base64 import urlsafe_b64decode
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from headwater.kube import wire
from headwater.kube.config import Login, default_login
from headwater.kube.errors import NotFound, from_status
from headwater.kube.objects import EVERYWHERE, Api, Key, Resource, Scope, Struct, version_path
from headwater.kube.patch import merge_patch
from headwater.kube.unknown import edited, replaces_items
from headwater.kube.wire import Unreadable
lazy from headwater.kube.transport import RequestObserver, Transport  # Not all who import connect.

PAGE_SIZE = 500
_MERGE = "application/merge-patch+json"
_APPLY = "application/apply-patch+yaml"
_JSON = "application/json"

WriteObserver = Callable[[Resource, bytes | None], None]
"""Told of each object that this client wrote, with the server's reply, or None if it is gone."""


@dataclass(frozen=True)
class Listing[R: Resource]:
    items: list[R]
    unreadable: list[Unreadable]
    resource_version: str


@dataclass(frozen=True)
class WatchEvent[R: Resource]:
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    resource_version: str
    object: R | Unreadable | None


class Client:
    """Reads and writes objects. Make one with `connect`."""

    def __init__(self, transport: Transport, name: str, timeout: float, user: str = "") -> None:
        self.name = name
        self.write_observers: list[WriteObserver] = []
        self._transport = transport
        self._timeout = timeout
        self._identity = {"Impersonate-User": user} if user else {}

    def acting_as(self, user: str) -> Client:
        """A client on the same connections that impersonates `user`, and has only their rights."""
        if not user:
            raise ValueError("acting_as() needs a user's name")
        return Client(self._transport, self.name, self._timeout, user)

    def observe_requests(self, observer: RequestObserver) -> None:
        self._transport.observers.append(observer)

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] = {},
        content_type: str = _JSON,
        accept: str = _JSON,
    ) -> bytes:
        """Any call that the typed methods do not cover."""
        async with self._transport.open(
            method,
            path,
            query=query,
            body=None if body is None else msgspec.json.encode(body),
            headers={"Content-Type": content_type, "Accept": accept, **self._identity},
            timeout=self._timeout,
        ) as response:
            return await response.read()

    async def group_versions(self) -> Sequence[str]:
        """Every `apiVersion` that the cluster serves, each group's preferred one first."""
        served = wire.decode(await self.request("GET", "/apis"), wire.Groups)
        return ["v1", *(v.group_version for group in served.groups for v in group.versions)]

    async def resources(self, api_version: str) -> Sequence[Api]:
        """The kinds of one `apiVersion`, which are none if it is not served."""
        with suppress(NotFound):
            served = wire.decode(await self.request("GET", version_path(api_version)), wire.Served)
            return [
                Api(api_version, resource.kind, resource.name, resource.namespaced)
                for resource in served.resources
                if "/" not in resource.name
            ]
        return []

    async def discover(self, api_version: str, kind: str) -> Api:
        """Where a kind is served. Raises `NotFound` if it is not."""
        for api in await self.resources(api_version):
            if api.kind == kind:
                return api
        raise NotFound(f"the cluster serves no kind {kind} in {api_version}", 404)

    async def audiences(self) -> Sequence[str]:
        """Those that the API server accepts, as a pod's own token names them. Else none."""
        parts = ((await self._transport.access()).authorization or "").split(".")
        claims = urlsafe_b64decode(parts[1] + "==") if len(parts) == 3 else b"{}"
        audience = wire.decode(claims, wire.Claims).aud
        return [audience] if isinstance(audience, str) else audience

    async def get[R: Resource](self, kind: type[R], key: Key) -> R:
        namespace, name = key
        if not name:  # The path would be that of the list.
            raise NotFound(f"no {kind.api.kind} has an empty name", 404)
        body = await self.request("GET", kind.api.path(namespace, name), accept=_accept(kind))
        return wire.decode(body, kind)

    async def list[R: Resource](self, kind: type[R], scope: Scope = EVERYWHERE) -> Listing[R]:
        """One consistent snapshot."""
        pages = [page async for page in self.pages(kind, scope)]
        return Listing(
            [item for page in pages for item in page.items],
            [item for page in pages for item in page.unreadable],
            pages[-1].resource_version,
        )

    async def pages[R: Resource](
        self, kind: type[R], scope: Scope = EVERYWHERE
    ) -> AsyncIterator[Listing[R]]:
        """The same snapshot, a page at a time."""
        path, query = kind.api.path(scope.namespace), {**scope.query(), "limit": str(PAGE_SIZE)}
        while True:
            body = await self.request("GET", path, query=query, accept=_accept(kind, "List"))
            page = wire.decode(body, wire.Page)
            items = [wire.decode_item(raw, kind) for raw in page.items or ()]
            yield Listing(
                [item for item in items if not isinstance(item, Unreadable)],
                [item for item in items if isinstance(item, Unreadable)],
                page.metadata.resource_version,
            )
            if not page.metadata.continue_:
                return
            query["continue"] = page.metadata.continue_

    async def watch[R: Resource](
        self, kind: type[R], scope: Scope, resource_version: str, seconds: int
    ) -> AsyncGenerator[WatchEvent[R]]:
        """Changes after `resource_version`, until the server ends the watch after `seconds`.

        A dead connection looks like a quiet watch, so one that overruns raises `Unreachable`.
        """
        query = {
            **scope.query(),
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": resource_version,
            "timeoutSeconds": str(seconds),
        }
        path, deadline = kind.api.path(scope.namespace), seconds * 1.1 + 1
        headers = {"Accept": _accept(kind), **self._identity}
        opened = self._transport.open("GET", path, query=query, headers=headers, timeout=deadline)
        async with opened as response:
            async for line in wire.lines(response.content.iter_any()):
                event = wire.decode(line, wire.WatchLine)
                if event.type == "ERROR":
                    raise from_status(bytes(event.object))
                if event.type == "BOOKMARK":
                    version = wire.decode(event.object, wire.Header).metadata.resource_version
                    yield WatchEvent(event.type, version, None)
                elif isinstance(item := wire.decode_item(event.object, kind), Unreadable):
                    yield WatchEvent(event.type, item.resource_version, item)
                else:
                    yield WatchEvent(event.type, item.metadata.resource_version, item)

    async def create[R: Resource](self, obj: R, dry_run: bool = False) -> R:
        path = obj.api.path(obj.metadata.namespace)
        return await self._write(type(obj), "POST", path, obj.manifest(), dry_run=dry_run)

    async def apply[R: Resource](self, obj: R, dry_run: bool = False) -> R:
        """Server-side apply, forced: create the object, or own exactly the fields that it sets."""
        return await self.apply_manifest(type(obj), obj.manifest(), dry_run)

    async def apply_manifest[R: Resource](
        self, kind: type[R], manifest: Mapping[str, Any], dry_run: bool = False
    ) -> R:
        """`apply` for JSON data, which is sent as it is."""
        about = manifest["metadata"]
        path = kind.api.path(about.get("namespace", ""), about["name"])
        return await self._write(kind, "PATCH", path, manifest, _APPLY, dry_run, force="true")

    async def replace[R: Resource](self, obj: R) -> R:
        """Put `obj` in place of the whole object. Fields that its struct lacks are lost."""
        return await self._write(type(obj), "PUT", obj.api.path(*obj.key), obj.manifest())

    async def update[R: Resource](self, old: R, new: R, subresource: str = "") -> R:
        """Write what differs between the two, keeping fields that the struct does not know.

        Raises `Conflict` if the object has changed since `old` was read.
        """
        if old == new:
            return old
        before, after = old.manifest(), new.manifest()
        if not (patch := merge_patch(before, after)):
            return old
        if not subresource and replaces_items(before, patch):
            # A list is replaced whole, so its items need the fields that only the server has.
            stored = msgspec.json.decode(await self.request("GET", old.api.path(*old.key)))
            patch = merge_patch(stored, edited(stored, before, after))
        patch.setdefault("metadata", {})["resourceVersion"] = old.metadata.resource_version
        return await self.patch(old, patch, subresource)

    async def set_status[R: Resource](self, obj: R, status: Struct) -> R:
        """`update` for the status alone, which likewise writes nothing if it is so already."""
        return await self.update(obj, replace(obj, status=status), "status")

    async def patch[R: Resource](
        self, obj: R, patch: Mapping[str, object], subresource: str = ""
    ) -> R:
        """A JSON merge patch, for fields that nobody else writes."""
        if subresource == "scale":  # Caches would take the reply, a Scale, for the object.
            raise ValueError("patch spec.replicas on the object itself, or use request()")
        path = obj.api.path(*obj.key) + (f"/{subresource}" if subresource else "")
        return await self._write(type(obj), "PATCH", path, patch, _MERGE)

    async def delete(
        self,
        obj: Resource,
        grace_seconds: int | None = None,
        propagation: Literal["Background", "Foreground", "Orphan"] = "Background",
        unchanged: bool = False,
    ) -> None:
        """Delete this very object, never a successor of its name. Being gone already is fine.

        With `unchanged`, raises `Conflict` if it has been edited since it was read.
        """
        if not obj.metadata.uid:
            raise ValueError(f"delete() needs the uid of {obj.key}: give it the object as read")
        version = {"resourceVersion": obj.metadata.resource_version} if unchanged else {}
        options = {
            "preconditions": {"uid": obj.metadata.uid, **version},
            "propagationPolicy": propagation,
            "gracePeriodSeconds": grace_seconds,
        }
        with suppress(NotFound):
            reply = await self.request("DELETE", obj.api.path(*obj.key), options)
            if wire.decode(reply, wire.Header).metadata.deletion_timestamp:
                self._written(wire.decode(reply, type(obj)), reply)
                return
        self._notify(obj, None)

    async def _write[R: Resource](
        self,
        kind: type[R],
        method: str,
        path: str,
        body: object,
        content_type: str = _JSON,
        dry_run: bool = False,
        **query: str,
    ) -> R:
        query |= {"fieldManager": self.name, **({"dryRun": "All"} if dry_run else {})}
        reply = await self.request(method, path, body, query=query, content_type=content_type)
        obj = wire.decode(reply, kind)
        if not dry_run:
            self._written(obj, reply)
        return obj

    def _written(self, obj: Resource, reply: bytes) -> None:
        held = obj.metadata.finalizers or obj.metadata.deletion_grace_period_seconds
        gone = obj.deleting and not held and obj.api.kind != "Namespace"
        self._notify(obj, None if gone else reply)

    def _notify(self, obj: Resource, reply: bytes | None) -> None:
        for observer in self.write_observers:
            observer(obj, reply)


def _accept(kind: type[Resource], suffix: str = "") -> str:
    if kind.__struct_fields__ != ("metadata",):
        return _JSON
    return f"{_JSON};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1,{_JSON}"


@asynccontextmanager
async def connect(
    name: str, login: Login | None = None, timeout: float = 30
) -> AsyncIterator[Client]:
    """A client that goes by `name`, as user agent and field manager."""
    transport = Transport(login or default_login(), name)
    try:
        await transport.access()
        yield Client(transport, name, timeout)
    finally:
        await transport.close()
