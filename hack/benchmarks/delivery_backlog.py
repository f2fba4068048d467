"""How fast an adapter works through an endless backlog."""

import argparse
import asyncio
import tempfile
import time
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from pathlib import Path

from benchmarks import adapters, bare, payloads
from benchmarks.processes import Measured
from benchmarks.report import Failed, Figures, throughput
from headwater.dataplane.route import Policy, Route, Target
from headwater.events.catalog import PUBSUB_TYPE
from headwater.events.filters import Filter

_WARM_EVENTS, _WARM_BYTES = 3000, 50_000_000
_FILTERS = (
    Filter(exact={"type": PUBSUB_TYPE}),
    Filter(any=(Filter(suffix={"source": "/refunds"}), Filter(suffix={"source": "/orders"}))),
    Filter(not_=Filter(prefix={"subject": "test/"})),
)


async def measure(program: Path, options: argparse.Namespace) -> Figures:
    ours = program != options.peer
    plain = partial(payloads.plain, options.size, options.attributes)
    payload = payloads.OF_SERVICES.get(options.conversion, plain)
    wanted = options.subscriptions if ours else min(options.subscriptions, options.peers)
    pubsub = bare.PubSub(payload, wanted, ordered=ours and options.all_on)
    sink = bare.Sink(options.sink_delay)
    with tempfile.TemporaryDirectory() as folder:
        tls = bare.Tls(Path(folder))
        pubsub_tls = tls if ours and options.cluster else None
        async with (
            pubsub.serving(pubsub_tls) as address,
            sink.serving(tls if options.tls else None) as url,
            AsyncExitStack() as stack,
        ):
            env = {"PUBSUB_ENDPOINT" if pubsub_tls else "PUBSUB_EMULATOR_HOST": address}
            pods: list[Measured] = []
            for name in names(1 if ours else wanted):
                own = env | tls.env | ({} if ours else {"PUBSUB_SUBSCRIPTION_ID": name})
                pods.append(await stack.enter_async_context(running(program, own, url, options)))
                await pods[-1].until(lambda: len(pubsub.opened) >= len(pods), "its stream")

            async def figures_after(seconds: float) -> tuple[float, float, int]:
                await asyncio.gather(*(pod.watch(seconds) for pod in pods))
                return time.monotonic(), sum(pod.cpu_s for pod in pods), pubsub.acked

            await pods[0].until(lambda: len(pubsub.served) == wanted, "acks for each", 300)
            # By then its connections are open, however long their handshakes have taken.
            enough = min(_WARM_EVENTS, _WARM_BYTES // max(1, options.size))
            await pods[0].until(lambda: pubsub.acked >= enough, "it to warm up", 300)
            before = await figures_after(options.warm_up)
            after = await figures_after(options.seconds)
            memory = {
                "rss_mib": sum(pod.peak_rss_mib for pod in pods),  # Shared pages count each time.
                "private_mib": sum(pod.private_mib for pod in pods),
            }
    wall, cpu, items = (end - start for start, end in zip(before, after, strict=True))
    # Only routes that compete for memory have a reason to give messages back.
    if not items or pubsub.acked > sink.received or (pubsub.nacked and wanted == 1):
        raise Failed(
            f"{program} acked {pubsub.acked} messages ({items} while measured) and nacked "
            f"{pubsub.nacked}, and the sink received {sink.received}"
        )
    return throughput(items, wall, cpu) | memory


def running(
    program: Path, env: dict[str, str], sink: str, options: argparse.Namespace
) -> AbstractAsyncContextManager[Measured]:
    if program != options.peer:
        if options.cluster:
            return adapters.in_cluster(1, sink, env)
        if options.all_on or options.subscriptions > 1:
            routes = [route(name, sink, options) for name in names(options.subscriptions)]
            return adapters.routed(routes, env)
    return adapters.alone(program, env, sink, options.conversion)


def names(count: int) -> list[str]:
    return [adapters.SUBSCRIPTION, *(f"{adapters.SUBSCRIPTION}-{n}" for n in range(1, count))]


def route(subscription: str, sink: str, options: argparse.Namespace) -> Route:
    return Route(
        namespace="default",
        name=subscription,
        resource_group="cloudpubsubsources.events.cloud.google.com",
        project="bench",
        topic="orders",
        subscription=subscription,
        conversion=options.conversion,
        sink=Target(sink),
        filters=_FILTERS if options.all_on else (),
        delivery=Policy(retry=5, backoff_delay=0.5) if options.all_on else Policy(),
    )
