"""A Pub/Sub and a sink that do as little as they can, so that neither is the bottleneck."""

import asyncio
import itertools
import socket
import ssl
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import grpc
from httptools import HttpRequestParser

from benchmarks.payloads import Payload
from headwater.gcp import messages
from headwater.local.pki import Authority

_MAX_UNACKED = 1000
_FEWEST_UNACKED = 32  # For each of many subscriptions. With more, the sink here falls behind.
_BATCH_MESSAGES = 100
_BATCH_BYTES = 4_000_000
_ACK_ID_BYTES = 170
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # Or it cancels calls while it is behind, and the peer exits at that.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
)
_VARIETY = 5000  # Messages that differ, which is more than any cache in an adapter holds.


class Tls:
    """A certificate for loopback. `env` makes an adapter trust it."""

    def __init__(self, folder: Path) -> None:
        authority = Authority.create("bench")
        pair = authority.issue("bench", hosts=["127.0.0.1"])
        (roots := folder / "ca.pem").write_bytes(authority.certificate_pem)
        (own := folder / "server.pem").write_bytes(pair.certificate_pem + pair.key_pem)
        self.env = dict.fromkeys(("SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"), str(roots))
        self.grpc = grpc.ssl_server_credentials([(pair.key_pem, pair.certificate_pem)])
        self.http = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.http.load_cert_chain(own)


@asynccontextmanager
async def serving(
    pull: Any, acknowledge: Any, set_deadline: Any, tls: Tls | None = None
) -> AsyncIterator[str]:
    """A Subscriber service with these handlers, which take and give bytes. Yields its address."""

    async def get(request: bytes, _: Any) -> bytes:
        subscription = messages.Subscription(ack_deadline_seconds=30, push_config={})
        return bytes(subscription.SerializeToString())

    unary = grpc.unary_unary_rpc_method_handler
    methods = {
        "StreamingPull": grpc.stream_stream_rpc_method_handler(pull),
        "Acknowledge": unary(acknowledge),
        "ModifyAckDeadline": unary(set_deadline),
        "GetSubscription": unary(get),
    }
    async with serving_methods("Subscriber", methods, tls) as address:
        yield address


@asynccontextmanager
async def serving_methods(
    service: str, methods: dict[str, Any], tls: Tls | None = None
) -> AsyncIterator[str]:
    """One of Pub/Sub's services. Yields its address."""
    handler = grpc.method_handlers_generic_handler(f"google.pubsub.v1.{service}", methods)
    server = grpc.aio.server(handlers=[handler], options=_OPTIONS)
    where = "127.0.0.1:0"
    port = server.add_secure_port(where, tls.grpc) if tls else server.add_insecure_port(where)
    await server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        await server.stop(None)


@asynccontextmanager
async def listening(
    protocol: Callable[[], asyncio.Protocol], tls: Tls | None = None
) -> AsyncIterator[str]:
    """Yields its URL."""
    serve = partial(asyncio.get_running_loop().create_server, backlog=4096, ssl=tls and tls.http)
    with socket.create_server(("127.0.0.1", 0)) as port, ExitStack() as servers:
        for _ in range(64):  # Each accepts only one connection in a turn of the loop.
            servers.callback((await serve(protocol, sock=port.dup())).close)
        yield f"{'https' if tls else 'http'}://127.0.0.1:{port.getsockname()[1]}/"


class PubSub:
    """An endless backlog on every subscription. No message's id is ever used twice."""

    def __init__(
        self, payload: Callable[[], Payload], subscriptions: int, *, ordered: bool
    ) -> None:
        self.acked = 0
        self.nacked = 0
        self.opened: set[str] = set()
        self.served: set[str] = set()
        """The subscriptions that have had an ack."""
        self._size = len(payload()[0]) or 1
        self._most = max(_FEWEST_UNACKED, _MAX_UNACKED // subscriptions)
        self._expected, self._all_open = subscriptions, asyncio.Event()
        self._ids = itertools.count(10**15)
        self._out = Counter[str]()
        self._settled = defaultdict[str, asyncio.Event](asyncio.Event)
        variety = max(1, min(_VARIETY, 2 * _BATCH_BYTES // self._size))
        each = min(_BATCH_MESSAGES, -(-variety // 2))
        self._batches = itertools.cycle(
            [_batch(payload, each, ordered) for _ in range(variety // each)]
        )

    def serving(self, tls: Tls | None = None) -> AbstractAsyncContextManager[str]:
        return serving(self._pull, self._acknowledge, self._set_deadline, tls)

    async def _pull(self, requests: AsyncIterator[bytes], context: Any) -> None:
        first = messages.StreamingPullRequest.FromString(await anext(requests))
        feeding = asyncio.create_task(self._feed(first, context))
        try:
            async for _ in requests:
                pass
        finally:
            feeding.cancel()

    async def _feed(self, first: Any, context: Any) -> None:
        self.opened.add(first.subscription)
        if len(self.opened) == self._expected:
            self._all_open.set()
        await context.write(b"")  # Lets the adapter go on to its next route.
        await self._all_open.wait()
        name, settled = first.subscription, self._settled[first.subscription]
        by_bytes = -(-first.max_outstanding_bytes // self._size) or _MAX_UNACKED
        window = min(self._most, first.max_outstanding_messages or _MAX_UNACKED, by_bytes)
        self._out[name] = 0  # No lease expires here, so forget what an earlier stream lost.
        for batch in self._batches:
            if len(batch.received_messages) > window:
                batch = type(batch)(
                    subscription_properties=batch.subscription_properties,
                    received_messages=batch.received_messages[:window],
                )
            while self._out[name] + len(batch.received_messages) > window:
                settled.clear()
                await settled.wait()
            seconds, milliseconds = divmod(time.time_ns() // 10**6, 1000)
            for received, number in zip(batch.received_messages, self._ids, strict=False):
                received.ack_id = str(number).ljust(_ACK_ID_BYTES, "x")
                message = received.message
                message.message_id = str(number)
                message.publish_time.seconds = seconds
                message.publish_time.nanos = milliseconds * 10**6
            self._out[name] += len(batch.received_messages)
            await context.write(batch.SerializeToString())

    async def _acknowledge(self, request: bytes, _: Any) -> bytes:
        acks = messages.AcknowledgeRequest.FromString(request)
        self.acked += self._settle(acks)
        self.served.add(acks.subscription)
        return b""

    async def _set_deadline(self, request: bytes, _: Any) -> bytes:
        change = messages.ModifyAckDeadlineRequest.FromString(request)
        if not change.ack_deadline_seconds:
            self.nacked += self._settle(change)
        return b""

    def _settle(self, request: Any) -> int:
        name = request.subscription
        self._out[name] = max(0, self._out[name] - len(request.ack_ids))
        self._settled[name].set()
        return len(request.ack_ids)


def _batch(payload: Callable[[], Payload], size: int, ordered: bool) -> Any:
    batch = messages.StreamingPullResponse()
    batch.subscription_properties.message_ordering_enabled = ordered
    for number in range(size):
        data, attributes = payload()
        message = messages.PubsubMessage(data=data, attributes=attributes)
        message.ordering_key = f"customer-{number}" if ordered else ""
        batch.received_messages.add(message=message)
    return batch


class Sink:
    """Answers 202 to everything, after `delay` seconds."""

    def __init__(self, delay: float) -> None:
        self.received = 0
        self.delay = delay

    def serving(self, tls: Tls | None = None) -> AbstractAsyncContextManager[str]:
        return listening(lambda: Answering(self), tls)


class Answering(asyncio.Protocol):
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._parser = HttpRequestParser(self)

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        self._sink.received += 1
        if self._sink.delay:
            asyncio.get_running_loop().call_later(self._sink.delay, self._answer)
        else:
            self._answer()

    def _answer(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
