"""What the cluster serves and holds, as far as an ApplySet needs to know."""

from collections.abc import Collection

from headwater.declarative.live import Live
from headwater.kube.client import Client
from headwater.kube.errors import NotFound
from headwater.kube.objects import Api, Key, Scope, group_of
from headwater.runtime.concurrently import each

PART_OF = "applyset.kubernetes.io/part-of"
_WORTH_A_LIST = 8


class Survey:
    """Asks the API server each time. `Watches` answers the same questions from memory."""

    def __init__(self, client: Client, set_id: str) -> None:
        self.client = client
        self._labels = {PART_OF: set_id}
        self._apis: dict[tuple[str, str], Api] = {}

    async def api(self, api_version: str, kind: str) -> Api:
        """Where a kind is served. Raises `NotFound`."""
        if (api_version, kind) not in self._apis:
            served = await self.client.resources(api_version)
            self._apis |= {(api_version, api.kind): api for api in served}
        if found := self._apis.get((api_version, kind)):
            return found
        raise NotFound(f"the cluster serves no kind {kind} in {api_version}", 404)

    async def any_version(self, group_kind: str) -> Api | None:
        kind, _, group = group_kind.partition(".")
        for api in self._apis.values():
            if (api.group, api.kind) == (group, kind):
                return api
        for api_version in await self.client.group_versions():
            if group_of(api_version) == group:
                for api in await self.client.resources(api_version):
                    if api.kind == kind:
                        return self._apis.setdefault((api_version, kind), api)
        return None

    async def members(self, api: Api, namespaces: Collection[str]) -> list[Live]:
        """Those that carry the set's label. A cluster-scoped kind's namespace is empty."""
        lists = await each(lambda name: self._list(api, Scope(name, self._labels)), namespaces)
        return [obj for listed in lists for obj in listed]

    async def named(self, api: Api, keys: Collection[Key]) -> list[Live]:
        """Those of these objects that exist, whoever they belong to."""
        by_namespace: dict[str, set[Key]] = {}
        for key in keys:
            by_namespace.setdefault(key.namespace, set()).add(key)

        async def existing(namespace: str) -> set[Key]:
            if len(wanted := by_namespace[namespace]) < _WORTH_A_LIST:
                return wanted
            try:
                listing = await self.client.list(
                    Live.served_at(api).metadata_only(), Scope(namespace)
                )
            except NotFound:
                return set()
            return wanted & {obj.key for obj in listing.items}

        candidates = [key for keys in await each(existing, by_namespace) for key in keys]
        return [obj for obj in await each(lambda key: self.get(api, key), candidates) if obj]

    async def get(self, api: Api, key: Key) -> Live | None:
        try:
            return await self.client.get(Live.served_at(api), key)
        except NotFound:
            return None

    async def _list(self, api: Api, scope: Scope) -> list[Live]:
        try:
            return (await self.client.list(Live.served_at(api), scope)).items
        except NotFound:
            self._apis.pop((api.api_version, api.kind), None)
            return []
