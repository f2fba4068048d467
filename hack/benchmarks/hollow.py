"""An adapter that does its part towards the API server, and opens no stream to Pub/Sub."""

import asyncio
from collections.abc import Iterable

from headwater.apis.pubsub import PullSubscription
from headwater.dataplane.delivery.routing import routes_of
from headwater.dataplane.route import Health, Route, State
from headwater.dataplane.station import Placement, Station
from headwater.kube.client import connect
from headwater.runtime import process
from headwater.telemetry.exporter import exporting, new_registry


class _Hollow:
    def __init__(self) -> None:
        self._health: dict[Route, Health] = {}

    def configure(self, routes: Iterable[Route]) -> None:
        self._health = dict.fromkeys(routes, Health(State.PULLING))

    def health(self) -> dict[Route, Health]:
        return self._health

    async def run(self, stop: asyncio.Event) -> None:
        await stop.wait()


async def _serve(stop: asyncio.Event) -> None:
    placement, registry = Placement.from_environment(alone_with=""), new_registry()
    async with connect("headwater-adapter") as kube:
        station = Station(placement, kube, registry, PullSubscription, Route, routes_of)
        async with exporting(registry, lambda: station.configured):
            await station.run(_Hollow(), stop)


def main() -> None:
    process.run("adapter", _serve)
