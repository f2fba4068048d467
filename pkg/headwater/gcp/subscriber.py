"""The subscriber's side of Pub/Sub: StreamingPull, acks and ack deadlines."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty

from headwater.events.event import Message
from headwater.events.times import format_time
from headwater.gcp import messages
from headwater.gcp.channel import Channel
from headwater.gcp.credentials import Credentials
from headwater.gcp.errors import GoogleError

_SERVICE = "/google.pubsub.v1.Subscriber/"
_MAX_ACK_BYTES = 500_000  # Pub/Sub's 512 KiB, less room for the rest of the request.
_FIELD_BYTES = 4  # A tag and a length.
_PINGED_TOGETHER = 20  # Waking up costs more than a ping, and many at once would delay events.
_FIRST_PING = 0.1  # A ping that meets a refusal on its way can mask the refusal's status.


@dataclass(frozen=True)
class Window:
    """How much Pub/Sub may leave unacked on one stream. It can overshoot by a response."""

    messages: int
    bytes: int


@dataclass(frozen=True)
class Patience:
    """In seconds."""

    ping: float = 8
    """Between pings."""
    pong: float = 15
    """For the answer to one."""
    call: float = 5
    """For an ack or a change of deadline."""
    last_words: float = 0.5
    """For a stream to end, once we have ended our side."""


class Subscriber:
    """Subscriptions are named in full. Every failure is a `GoogleError`."""

    def __init__(self, credentials: Credentials, patience: Patience) -> None:
        self._streams = Channel("pubsub", credentials)
        self._calls = Channel("pubsub", credentials)  # Acks never queue behind messages.
        self._patience = patience
        self._opened = itertools.count()

    @property
    def principal(self) -> str | None:
        return self._streams.principal

    @property
    def target(self) -> str:
        return self._streams.target

    @asynccontextmanager
    async def pull(
        self, subscription: str, client_id: str, lease: int, window: Window
    ) -> AsyncIterator[Pull]:
        """One stream, on which each message comes with `lease` seconds to be acked in."""
        finished, group = asyncio.Event(), next(self._opened) // _PINGED_TOGETHER

        async def requests() -> AsyncIterator[Any]:
            yield messages.StreamingPullRequest(
                subscription=subscription,
                client_id=client_id,
                stream_ack_deadline_seconds=max(lease, 10),
                max_outstanding_messages=window.messages,
                max_outstanding_bytes=window.bytes,
                protocol_version=1,  # Pings are answered.
            )
            pause = _FIRST_PING
            while not await _set_within(finished, pause):
                yield messages.StreamingPullRequest()
                pause = _until_turn(group, self._patience.ping)

        async with self._streams.stream(
            _SERVICE + "StreamingPull",
            requests(),
            messages.StreamingPullResponse,
            routing=("subscription", subscription),
        ) as call:
            try:
                yield Pull(call, finished, self._patience)
            finally:
                finished.set()

    async def acknowledge(self, subscription: str, ack_ids: Sequence[str]) -> None:
        """`ack_ids` is one of `batches`."""
        request = messages.AcknowledgeRequest(subscription=subscription, ack_ids=ack_ids)
        await self._call("Acknowledge", request)

    async def set_deadline(self, subscription: str, ack_ids: Sequence[str], seconds: int) -> None:
        """Have one of `batches` sent again in `seconds`, unless it is acked by then."""
        request = messages.ModifyAckDeadlineRequest(
            subscription=subscription, ack_ids=ack_ids, ack_deadline_seconds=seconds
        )
        await self._call("ModifyAckDeadline", request)

    async def aclose(self) -> None:
        await self._streams.close()
        await self._calls.close()

    async def _call(self, method: str, request: Any) -> None:
        routing = ("subscription", request.subscription)
        await self._calls.call(
            _SERVICE + method, request, Empty, routing=routing, timeout=self._patience.call
        )


class Pull:
    """An open stream. Silence where a ping should have been answered is DEADLINE_EXCEEDED."""

    def __init__(
        self,
        call: grpc.aio.StreamStreamCall[Any, Any],
        finished: asyncio.Event,
        patience: Patience,
    ) -> None:
        self.ordered = self.exactly_once = False
        """As Pub/Sub last said of the subscription."""
        self._call = call
        self._finished = finished
        self._patience = patience
        self._deadline = asyncio.get_running_loop().time() + _FIRST_PING + patience.pong
        self._reading: asyncio.Timeout | None = None

    @property
    def finished(self) -> bool:
        return self._finished.is_set()

    async def receive(self) -> list[tuple[str, Message]] | None:
        """The next response's messages by ack id, which may be none, or None at the end."""
        try:
            async with asyncio.timeout_at(self._deadline) as self._reading:
                response: Any = await self._call.read()
        except TimeoutError:
            if self.finished:
                return None
            code = grpc.StatusCode.DEADLINE_EXCEEDED
            raise GoogleError(code, "the stream stopped answering pings") from None
        finally:
            self._reading = None
        if response is grpc.aio.EOF:
            return None
        if not self.finished:
            silence = self._patience.ping + self._patience.pong
            self._deadline = asyncio.get_running_loop().time() + silence
        if response.HasField("subscription_properties"):
            self.ordered = response.subscription_properties.message_ordering_enabled
            self.exactly_once = response.subscription_properties.exactly_once_delivery_enabled
        # Copied out, since any part of a response keeps all of it in memory.
        return [(each.ack_id, _message(each)) for each in response.received_messages]

    def finish(self) -> None:
        """Ask for no more. Keep receiving, or what is on its way must wait out its lease."""
        if not self.finished:
            self._end_in(self._patience.last_words)

    def abandon(self) -> None:
        """End at once, and free what has arrived of a response."""
        self._end_in(0)

    def _end_in(self, seconds: float) -> None:
        self._finished.set()
        self._deadline = asyncio.get_running_loop().time() + seconds
        if self._reading and not self._reading.expired():
            self._reading.reschedule(self._deadline)


def refusals(error: GoogleError, ack_ids: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Of a failed call's ids, those worth sending again and those whose lease is lost.

    With exactly-once delivery Pub/Sub names the ids that failed, and the others took effect.
    """
    if error.reason == "EXACTLY_ONCE_ACKID_FAILURE" and error.info:
        named = [each for each in ack_ids if each in error.info]
        lost = {each for each in named if not error.info[each].startswith("TRANSIENT_")}
        return [each for each in named if each not in lost], list(lost)
    passing = error.transient or error.code is grpc.StatusCode.UNAUTHENTICATED
    return ack_ids if passing else (), ()


def batches(ack_ids: Iterable[str]) -> Iterator[list[str]]:
    """`ack_ids` in lists that each fit one request."""
    batch: list[str] = []
    size = 0
    for ack_id in ack_ids:
        size += len(ack_id) + _FIELD_BYTES
        if size > _MAX_ACK_BYTES and batch:
            yield batch
            batch, size = [], len(ack_id) + _FIELD_BYTES
        batch.append(ack_id)
    if batch:
        yield batch


def _message(received: Any) -> Message:
    raw = received.message
    time, attributes = raw.publish_time, raw.attributes
    return Message(
        raw.message_id,
        format_time(time.seconds, time.nanos),
        {name: attributes[name] for name in attributes},
        raw.data,
        raw.ordering_key,
        received.delivery_attempt,
    )


def _until_turn(group: int, period: float) -> float:
    """Steps of the golden ratio spread any number of groups evenly over the period."""
    wait = (group * 0.618 * period - asyncio.get_running_loop().time()) % period
    return wait if wait > period / 100 else period  # A timer may fire a little early.


async def _set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
