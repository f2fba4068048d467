"""The adapter's metrics. Plain numbers, read at each scrape, so recording one costs little."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from headwater.apis.names import Series
from headwater.dataplane.measures import STEPS_MS, Latencies, broker_labels, response_labels, show
from headwater.dataplane.route import Route
from headwater.events.catalog import without_build_id
from headwater.events.times import epoch_seconds

MAX_KINDS = 50  # Pairs of event type and source, for each route.
_MAX_LABEL = 512
_OTHER = ("other", "other")
_BOUNDS_MS = (*STEPS_MS, 60_000, 300_000)
_COUNTERS = (
    ("acked", "source_event_ack_count", "Events that are done with, after a try"),
    ("reconnects", "source_stream_reconnect_count", "Pull streams that ended or failed"),
    ("attributes_left_out", "source_omitted_attribute_count", "Attributes that are no extensions"),
    ("retried", "source_event_retry_count", "Tries after the first, by the delivery policy"),
    ("filtered", "source_event_filtered_count", "Events that a filter or transformer discarded"),
    ("unconvertible", "source_event_unconvertible_count", "Tries of unconvertible messages"),
    ("dead_lettered", "source_event_dead_letter_count", "Events that the dead-letter sink took"),
    ("dead_letter_failures", "source_event_dead_letter_failure_count", "Events that it did not"),
)


class Gauges(NamedTuple):
    """How one route stands."""

    in_flight: int
    held: int
    oldest: str
    """The publish time of the oldest message held, if any is."""
    trouble: str
    pulling: bool


class Trigger:
    """Requests to a Channel's subscriber, leaving out those that pass on its replies."""

    def __init__(self) -> None:
        self.waits = Latencies()
        self.requests: dict[int | str, Latencies] = defaultdict(Latencies)

    def record(self, pulled: float, sent: float, outcome: int | str) -> None:
        self.waits.observe(sent - pulled)
        self.requests[outcome].observe(time.monotonic() - sent)


class Tally:
    """The figures of the routes that have the same labels."""

    def __init__(self, for_channel: bool = False) -> None:
        self.for_channel = for_channel
        self.reconnects = 0
        self.attributes_left_out = 0
        self.acked = self.retried = self.filtered = self.unconvertible = 0
        self.dead_lettered = self.dead_letter_failures = 0
        self.gauges: list[Callable[[], Gauges]] = []
        self.events: dict[tuple[str, str, int | str], int] = {}
        self.latencies = Latencies(_BOUNDS_MS)
        self.trigger: Trigger | None = None
        self._kinds: set[tuple[str, str]] = set()

    def count(self, event_type: str, source: str, outcome: int | str) -> None:
        """`outcome` is the sink's status, or one of a few words for why there was none."""
        series = (event_type, source, outcome)
        if series not in self.events:
            kind = (event_type[:_MAX_LABEL], without_build_id(source)[:_MAX_LABEL])
            if len(self._kinds) < MAX_KINDS:
                self._kinds.add(kind)
            series = (*(kind if kind in self._kinds else _OTHER), outcome)
        self.events[series] = self.events.get(series, 0) + 1

    def leave_out(self, attributes: int) -> None:
        self.attributes_left_out += attributes


class Metrics(Collector):
    def __init__(self) -> None:
        self._tallies: dict[Series, Tally] = {}
        self._users: Counter[Series] = Counter()

    @contextmanager
    def tally(self, route: Route) -> Iterator[Tally]:
        """The series with its labels, which go when the last route that has them does."""
        series = route.labels
        self._users[series] += 1
        tally = self._tallies.setdefault(series, Tally(route.for_channel))
        if series.trigger_name and not tally.trigger:
            tally.trigger = Trigger()
        try:
            yield tally
        finally:
            self._users[series] -= 1
            if not self._users[series]:
                del self._users[series], self._tallies[series]

    def collect(self) -> Iterator[Metric]:
        tallies = [(series.labels(), tally) for series, tally in self._tallies.items()]
        sources = CounterMetricFamily("source_event_count", "Attempts to deliver an event")
        channels = CounterMetricFamily("channel_event_count", "Likewise, for a Channel")
        latencies = HistogramMetricFamily(
            "source_event_dispatch_latencies", "Milliseconds that an attempt took"
        )
        for labels, tally in tallies:
            for (event_type, source, outcome), count in tally.events.items():
                kind = {"event_type": event_type, "event_source": source}
                events = channels if tally.for_channel else sources
                show(events, labels | kind | response_labels(outcome), count)
            tally.latencies.show(latencies, labels)
        yield from (sources, channels, latencies)
        for field, name, meaning in _COUNTERS:
            counter = CounterMetricFamily(name, meaning)
            for labels, tally in tallies:
                show(counter, labels, getattr(tally, field))
            yield counter
        yield from _gauges(tallies)
        yield from self._triggers()

    def _triggers(self) -> Iterator[Metric]:
        events = CounterMetricFamily("trigger_event_count", "Requests to a Channel's subscriber")
        dispatch = HistogramMetricFamily(
            "trigger_event_dispatch_latencies", "Milliseconds that such a request took"
        )
        waits = HistogramMetricFamily(
            "trigger_event_processing_latencies", "Milliseconds from the pull to the request"
        )
        for series, tally in self._tallies.items():
            if tally.trigger:
                labels = broker_labels(series.namespace_name, series.name, "adapter")
                labels |= {"trigger_name": series.trigger_name, "filter_type": "any"}
                tally.trigger.waits.show(waits, labels)
                for outcome, requests in tally.trigger.requests.items():
                    show(events, labels | response_labels(outcome), requests.count)
                    requests.show(dispatch, labels | response_labels(outcome))
        yield from (events, dispatch, waits)


def _gauges(tallies: list[tuple[dict[str, str], Tally]]) -> Iterator[Metric]:
    pulling = GaugeMetricFamily("source_pulling", "1 while Pub/Sub answers the pull")
    in_flight = GaugeMetricFamily("source_events_in_flight", "Being sent")
    held = GaugeMetricFamily("source_messages_held", "Being sent, or waiting")
    age = GaugeMetricFamily("source_oldest_held_message_age_seconds", "Since it was published")
    trouble = GaugeMetricFamily("source_delivery_trouble", "1 while health shows it")
    now = time.time()
    for labels, tally in tallies:
        routes = [read() for read in tally.gauges]
        show(pulling, labels, any(each.pulling for each in routes))
        show(in_flight, labels, sum(each.in_flight for each in routes))
        show(held, labels, sum(each.held for each in routes))
        ages = [now - epoch_seconds(each.oldest) for each in routes if each.oldest]
        show(age, labels, max([0, *ages]))
        for reason in {each.trouble for each in routes} - {""}:
            show(trouble, labels | {"reason": reason}, 1)
    yield from (pulling, in_flight, held, age, trouble)
