"""Events accepted per second of the publisher's own CPU time, and how long a lone sender waits.

The publisher runs stand-alone with its defaults, between keep-alive connections that send
binary-mode events and a Pub/Sub that only answers. The peer is knative-gcp's publisher. They take
turns, and medians are reported.

With --subscribers, the publisher and an adapter make a Channel on the stand-in. The figures are the
time from sending an event until the last subscriber has it, and deliveries per second of the CPU
time of both.
"""

import argparse
import asyncio
import itertools
import os
import socket
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import grpc
from httptools import HttpResponseParser

from benchmarks import bare
from benchmarks.adapters import routed
from benchmarks.processes import Measured, command_for, installed, measured
from benchmarks.report import Failed, Figures, in_turns, medians, throughput
from headwater.dataplane.route import Route, Target
from headwater.gcp import messages
lazy from headwater.local.cloud import Cloud

_ENV = {
    "PROJECT_ID": "bench",
    "PUBSUB_TOPIC_ID": "orders",
    "BIND_ADDRESS": "127.0.0.1",
    "METRICS_PORT": "0",
    "K_TRACING_CONFIG": '{"Backend":"none"}',
}
_HEAD = (
    b"POST / HTTP/1.1\r\nHost: orders-publish.default.svc.cluster.local\r\n"
    b"User-Agent: Go-http-client/1.1\r\nContent-Length: %d\r\n"
    b"Ce-Id: order-%d\r\nCe-Source: //shop.example.com/orders\r\nCe-Specversion: 1.0\r\n"
    b"Ce-Time: 2024-02-05T04:06:14.%08d1Z\r\nCe-Type: com.example.order.created\r\n"
    b"Content-Type: application/octet-stream\r\n%b\r\n"
)
_CHANNEL_DELIVERIES = 10_000
_FLOOR = Path(__file__).with_name("floor.py")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--size", type=int, default=1024, help="bytes in an event (%(default)s)")
    add("--connections", type=int, default=200, help="(%(default)s)")
    add("--keys", type=int, default=0, help="values of partitionkey (none)")
    add("--pubsub-delay", type=float, default=0, metavar="SECONDS", help="before each answer")
    add("--floor", action="store_true", help="also our server alone, which only answers 202")
    add("--subscribers", type=int, metavar="COUNT", help="of a Channel, with no peer")
    add("--warm-up", type=float, default=1, metavar="SECONDS", help="(%(default)s)")
    add("--seconds", type=float, default=3, help="measured in each round (%(default)s)")
    add("--rounds", type=int, default=3, help="(%(default)s)")


async def run(options: argparse.Namespace) -> dict[str, Figures]:
    if options.subscribers:
        return {"headwater": medians([await _channel(options) for _ in range(options.rounds)])}
    return await in_turns(
        options.rounds,
        lambda each: _round(each, options),
        headwater=installed("headwater-publisher"),
        peer=options.peer,
        floor=_FLOOR if options.floor else None,
    )


async def _round(program: Path, options: argparse.Namespace) -> Figures:
    pubsub = _PubSub(options.pubsub_delay)
    async with pubsub.serving() as address, _publisher(program, address) as (publisher, port):
        crowd, lone = _Load(options), _Load(options)

        async def figures_after(seconds: float) -> tuple[float, float, int]:
            await publisher.watch(seconds)
            return time.monotonic(), publisher.cpu_s, len(crowd.latencies)

        async with crowd.sending(port, options.connections):
            before = await figures_after(options.warm_up)
            after = await figures_after(options.seconds)
        async with lone.sending(port, 1):
            await publisher.watch(options.seconds / 3)
    wall, cpu, items = (end - start for start, end in zip(before, after, strict=True))
    accepted = len(crowd.latencies) + len(lone.latencies)
    if not items or (accepted != pubsub.stored and program != _FLOOR):
        raise Failed(f"{program} accepted {accepted} events, and published {pubsub.stored}")
    return {
        **throughput(items, wall, cpu),
        "p99_ms": quantiles(crowd.latencies[before[2] :], n=100)[98] * 1000,
        "lone_p50_ms": median(lone.latencies) * 1000,
        "rss_mib": publisher.peak_rss_mib,
    }


async def _channel(options: argparse.Namespace) -> Figures:
    count, sink = options.subscribers, _Subscribers()
    topic = "projects/bench/topics/orders"
    with tempfile.TemporaryDirectory() as directory:
        async with Cloud(directory, project="bench") as cloud, sink.serving() as url:
            cloud.pubsub.create_topic(topic)
            routes = [_subscriber(number, url) for number in range(count)]
            for route in routes:
                cloud.pubsub.create_subscription(route.subscription_path, topic)
            address = cloud.emulator_env["PUBSUB_EMULATOR_HOST"]
            async with (
                _publisher(installed("headwater-publisher"), address) as (publisher, port),
                routed(routes, {"PUBSUB_EMULATOR_HOST": address}) as adapter,
            ):

                async def time_to_deliver(events: int) -> float:
                    sink.expect(events * count)
                    started = time.monotonic()
                    async with _Load(options, events).sending(port, min(events, 50)):
                        await asyncio.wait_for(sink.served.wait(), 60)
                    return sink.served_at - started

                await time_to_deliver(10)
                lone = [await time_to_deliver(1) for _ in range(50)]
                events, cpu = _CHANNEL_DELIVERIES // count + 1, publisher.cpu_s + adapter.cpu_s
                wall = await time_to_deliver(events)
                cpu = publisher.cpu_s + adapter.cpu_s - cpu
                for each in (publisher, adapter):
                    await each.watch(0)
    return {
        "items": events * count,
        "wall_s": wall,
        "cpu_s": cpu,
        "deliveries_per_cpu_s": events * count / cpu,
        "last_subscriber_p50_ms": median(lone) * 1000,
        "rss_mib": publisher.peak_rss_mib + adapter.peak_rss_mib,
    }


def _subscriber(number: int, url: str) -> Route:
    return Route(
        namespace="default",
        name="orders",
        resource_group="channels.messaging.cloud.google.com",
        project="bench",
        topic="orders",
        subscription=f"subscriber-{number}",
        conversion="",
        sink=Target(url),
    )


@asynccontextmanager
async def _publisher(program: Path, pubsub: str) -> AsyncIterator[tuple[Measured, int]]:
    """Yields it and its port, once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        port = vacant.getsockname()[1]

    def listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    env = _ENV | {"PORT": str(port), "PUBSUB_EMULATOR_HOST": pubsub}
    async with measured(command_for(program), env) as publisher:
        await publisher.until(listening, "the publisher to listen")
        yield publisher, port


class _PubSub:
    """Counts what is published, and keeps nothing."""

    def __init__(self, delay: float) -> None:
        self.stored = 0
        self._delay = delay

    def serving(self) -> AbstractAsyncContextManager[str]:
        methods = {"Publish": grpc.unary_unary_rpc_method_handler(self._publish)}
        return bare.serving_methods("Publisher", methods)

    async def _publish(self, request: bytes, _: Any) -> bytes:
        count = len(messages.PublishRequest.FromString(request).messages)
        first, self.stored = 10**15 + self.stored, self.stored + count
        await asyncio.sleep(self._delay)
        ids = map(str, range(first, first + count))
        return bytes(messages.PublishResponse(message_ids=ids).SerializeToString())


class _Load:
    """Each connection sends its next event as soon as the last is accepted, up to `events`."""

    def __init__(self, options: argparse.Namespace, events: int | None = None) -> None:
        self.latencies: list[float] = []
        self.failure = ""
        self._numbers = itertools.islice(itertools.count(), events)
        self._body = os.urandom(options.size)
        self._keys = options.keys

    def next_request(self) -> bytes | None:
        if (number := next(self._numbers, None)) is None:
            return None
        key = b"Ce-Partitionkey: customer-%d\r\n" % (number % self._keys) if self._keys else b""
        return _HEAD % (len(self._body), number, number, key) + self._body

    @asynccontextmanager
    async def sending(self, port: int, connections: int) -> AsyncIterator[None]:
        """Every request has its answer by the end of the block. Raises `Failed` unless a 202."""
        connect = asyncio.get_running_loop().create_connection
        made = await asyncio.gather(
            *(connect(lambda: _Sender(self), "127.0.0.1", port) for _ in range(connections))
        )
        try:
            yield
        finally:
            self._numbers = itertools.islice((), 0)
            await asyncio.gather(*(sender.closed.wait() for _, sender in made))
        if self.failure:
            raise Failed(self.failure)


class _Sender(asyncio.Protocol):
    def __init__(self, load: _Load) -> None:
        self.closed = asyncio.Event()
        self._load = load
        self._parser = HttpResponseParser(self)
        self._sent_at = 0.0

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._send()

    def connection_lost(self, _: Exception | None) -> None:
        if self._sent_at:
            self._load.failure = "a connection was closed before its answer"
        self.closed.set()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) != 202:
            self._load.failure = f"an event was answered with {status}"
        self._load.latencies.append(time.monotonic() - self._sent_at)
        self._send()

    def _send(self) -> None:
        if request := self._load.next_request():
            self._sent_at = time.monotonic()
            self._transport.write(request)
        else:
            self._sent_at = 0
            self._transport.close()


class _Subscribers(bare.Sink):
    """One sink for them all, which says when it has had what it expects."""

    def __init__(self) -> None:
        self.served, self.served_at = asyncio.Event(), 0.0
        self._received = self._expected = 0
        super().__init__(delay=0)

    def expect(self, more: int) -> None:
        self._expected += more
        self.served.clear()

    @property
    def received(self) -> int:
        return self._received

    @received.setter
    def received(self, count: int) -> None:
        self._received = count
        if count == self._expected:
            self.served_at = time.monotonic()
            self.served.set()
