"""Which resources are propagated, with a watch and a stock for each. Every replica has one."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from headwater.hierarchy import names
from headwater.hierarchy.apis import HNCConfiguration, ResourceSpec
from headwater.hierarchy.conditions import Trouble
from headwater.hierarchy.forest import Forest
from headwater.hierarchy.mirror import Definition
from headwater.hierarchy.names import Mode
from headwater.hierarchy.stock import Stock
from headwater.kube.client import Client
from headwater.kube.errors import ApiError
from headwater.kube.kinds import Role, RoleBinding
from headwater.kube.objects import Api, Key, Unstructured, group_of
from headwater.runtime.backoff import Backoff
from headwater.runtime.builder import Builder
from headwater.runtime.cache import Cache, Loan
from headwater.runtime.controller import Requeue
from headwater.runtime.store import Change

CONFIG = Key("", names.CONFIG)


class Entry(NamedTuple):
    api: Api
    mode: Mode


_FIXED = {kind.api.resource: Entry(kind.api, Mode.PROPAGATE) for kind in (Role, RoleBinding)}


async def resolve(
    client: Client, specs: Iterable[ResourceSpec], known: Mapping[str, Entry]
) -> tuple[dict[str, Entry], list[Trouble]]:
    """What the specs mean in this cluster. While discovery fails, what was `known` stays."""
    entries, seen, troubles = dict(_FIXED), set(_FIXED), []
    for spec in specs:
        name, reason, fault = names.of_resource(spec.resource, spec.group), "", ""
        if name in seen:
            reason = "MultipleConfigurationsForType"
            fault = "is always propagated" if name in _FIXED else "is listed twice"
        elif spec.group == names.GROUP:
            reason, fault = "Unknown", "describes the hierarchy, and cannot be propagated"
        else:
            try:
                api = await _discover(client, spec)
            except ApiError as error:
                api = known[name].api if name in known else None
                reason, fault = "Unknown", f"could not be looked up: {error}"
            if api and api.namespaced:
                entries[name] = Entry(api, Mode.of(spec.mode))
            elif api:
                reason, fault = "ResourceNotNamespaced", "is not namespaced"
            elif not fault:
                reason, fault = "ResourceNotFound", "is not served: see `kubectl api-resources`"
        seen.add(name)
        if fault:
            troubles.append(Trouble(names.BAD_CONFIGURATION, reason, f"{name} {fault}"))
    return entries, troubles


async def _discover(client: Client, spec: ResourceSpec) -> Api | None:
    for version in await client.group_versions() if spec.group else ["v1"]:
        if group_of(version) == spec.group:
            for api in await client.resources(version):
                if api.plural == spec.resource:
                    return api
    return None


class Catalog:
    def __init__(self, cache: Cache, forest: Forest) -> None:
        self.entries: dict[str, Entry] = {}
        self.stocks: dict[str, Stock] = {}
        """By resource. Only those that are complete, and none for a resource that is ignored."""
        self.troubles: list[Trouble] = []
        self.is_ready = False
        self.object_listeners: set[Callable[[Stock, Change[Unstructured]], None]] = set()
        self.mode_listeners: set[Callable[[Stock], None]] = set()
        self.listeners: set[Callable[[], None]] = set()
        self._cache = cache
        self._forest = forest
        self._watched: dict[Api, tuple[Stock, Loan[Unstructured]]] = {}
        self._configs = cache.informer(HNCConfiguration)
        self.controller = (
            Builder(cache, "resources")
            .watches(HNCConfiguration, lambda _: [CONFIG], where=_spec_changed)
            .watches(Definition, lambda _: [CONFIG])
            .build(self, workers=1, backoff=Backoff(0.1, 10), leaderless=True)
        )
        self.controller.impl.enqueue_key(CONFIG)

    @property
    def propagated(self) -> list[Api]:
        return [api for api, mode in self.entries.values() if mode.propagates]

    async def reconcile(self, _: Key) -> Requeue | None:
        config = self._configs.get(CONFIG)
        specs = config.spec.resources if config else ()
        entries, troubles = await resolve(self._cache.client, specs, self.entries)
        wanted = {api: mode for api, mode in entries.values() if mode != Mode.IGNORE}
        for api in self._watched.keys() - wanted.keys():
            self._watched.pop(api)[1].close()
            self._cache.configure(Unstructured.served_at(api))  # which lets go of the stock
            self.stocks.pop(api.resource, None)
        for api in wanted.keys() - self._watched.keys():
            stock, kind = Stock(self._forest, api, Mode.IGNORE), Unstructured.served_at(api)
            self._cache.configure(kind, transform=stock.compacted)
            self._watched[api] = stock, self._cache.borrow(kind, partial(self._take, stock))
        for api, mode in wanted.items():
            try:
                await self._open(api, mode)
            except ApiError as error:
                message = f"{api.resource} cannot be watched: {error}"
                troubles.append(Trouble("OutOfSync", "Unknown", message))
        self.entries, self.troubles, self.is_ready = entries, troubles, True
        for listener in self.listeners:
            listener()
        return Requeue() if troubles else None

    async def _open(self, api: Api, mode: Mode) -> None:
        stock, loan = self._watched[api]
        # In half a list, a copy whose source has yet to come would look obsolete.
        await loan.informer.usable()
        if stock.mode != mode:
            stock.mode, self.stocks[api.resource] = mode, stock
            for listener in self.mode_listeners:
                listener(stock)

    def _take(self, stock: Stock, change: Change[Unstructured]) -> None:
        stock.take(change.latest, gone=change.new is None)
        if stock.mode != Mode.IGNORE:
            for listener in self.object_listeners:
                listener(stock, change)


def _spec_changed(change: Change[HNCConfiguration]) -> bool:
    return not (change.old and change.new) or change.old.spec != change.new.spec
