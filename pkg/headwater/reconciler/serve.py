"""Runs some of the event controllers as a process."""

import asyncio
from collections.abc import Callable, Iterable

from headwater.reconciler.base import Base, Options, new_base
from headwater.reconciler.knative_metrics import KnativeMetrics
from headwater.reconciler.leadership import election_of
from headwater.reconciler.settings import Observability
from headwater.runtime import main, process
from headwater.runtime.manager import Manager
from headwater.runtime.parts import Runnable, Together
from headwater.runtime.wiring import Controller
from headwater.telemetry import logs

_COMPONENT = "controller"

type Constructor = Callable[[Base], Runnable]


def serve(*constructors: Constructor) -> None:
    async def work(stop: asyncio.Event) -> None:
        options = Options.from_environment()
        async with (
            main.managing("headwater", elect=False) as manager,
            new_base(manager, options) as base,
        ):
            follow_log_level(base)
            base.logger.info("Connected", project=base.project, cluster=base.cluster)
            manager.election = await election_of(base)
            add_controllers(manager, base, constructors)
            seen = base.configs.watch("config-observability", Observability.parse)
            await main.serve(manager, stop, lambda: bool(seen.problem) or seen.get().metrics)

    # The key's Secret is optional: without it, the controller uses ambient credentials.
    process.unset_if_missing("GOOGLE_APPLICATION_CREDENTIALS")
    process.run(_COMPONENT, work)


def add_controllers(manager: Manager, base: Base, constructors: Iterable[Constructor]) -> None:
    """Each kind has its own Leases, so the compact and the split form never both act on it."""
    for new in constructors:
        parts = Together(new(base)).flat()
        controllers = [part for part in parts if isinstance(part, Controller)]
        for controller in controllers:
            # A fleet and its members tell each other things in memory, so they stay together.
            controller.shard = lambda key: key.namespace
        manager.add(*parts, lease=controllers[0].impl.name)
    impls = [part.impl for part in manager.parts if isinstance(part, Controller)]
    lapse = 3 * base.options.resync_seconds
    manager.registry.register(KnativeMetrics(manager.client, impls, lapse, base.stats.forget))


def follow_log_level(base: Base) -> None:
    def reload() -> None:
        if not base.log_levels.problem:
            logs.configure(_COMPONENT, base.log_levels.get().controller)

    base.configs.subscribe(reload)
