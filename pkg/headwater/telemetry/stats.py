"""How many objects became Ready, and how long they took. The one module that uses opencensus."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any, Protocol

from opencensus.stats import aggregation, measure, view
from opencensus.stats.measure_to_view_map import MeasureToViewMap
from opencensus.stats.measurement_map import MeasurementMap
from opencensus.tags.tag_map import TagMap
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

MEASURE_PREFIXES = {
    "CloudPubSubSource": "pubsub",
    "CloudStorageSource": "storage",
    "CloudSchedulerSource": "scheduler",
    "CloudAuditLogsSource": "cloudauditlogssource",
    "CloudBuildSource": "cloudbuildsource",
    "PullSubscription": "pullsubscription",
    "Topic": "topic",
    "Channel": "channel",
}
"""Each kind has the measures `PREFIX_ready_count` and `PREFIX_ready_latency`."""

_TAG = "namespace_name"
_BOUNDS_MS = (500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000)


class StatsReporter(Protocol):
    def report_ready(self, kind: str, namespace: str, name: str, seconds: float) -> None:
        """An object became Ready for the first time, that long after its creation."""

    def forget(self, namespace: str) -> None:
        """The namespace has no objects left."""


class _Views(MeasureToViewMap):  # type: ignore[misc]
    def export(self, view_datas: object) -> None:
        """Do nothing: the original deep-copies every series at each measurement."""

    def drop(self, *tags: str) -> None:
        """The original has no way to end a series."""
        for view_datas in self._measure_to_view_data_list_map.values():
            for view_data in view_datas:
                view_data.tag_value_aggregation_data_map.pop(tags, None)


class OpenCensusReporter(Collector):
    """A `StatsReporter` that a Prometheus registry can scrape."""

    def __init__(self) -> None:
        self._views = _Views()
        self._measures: dict[str, tuple[Any, Any]] = {}
        for kind, prefix in MEASURE_PREFIXES.items():
            count = measure.MeasureInt(f"{prefix}_ready_count", f"{kind}s that became Ready", "1")
            latency = measure.MeasureInt(
                f"{prefix}_ready_latency", f"Milliseconds from a {kind}'s creation to Ready", "ms"
            )
            self._measures[kind] = count, latency
            self._register(count, aggregation.CountAggregation())
            self._register(latency, aggregation.DistributionAggregation(list(_BOUNDS_MS)))

    def report_ready(self, kind: str, namespace: str, name: str, seconds: float) -> None:
        count, latency = self._measures[kind]
        tags = TagMap()
        tags.insert(_TAG, namespace)
        measurements = MeasurementMap(self._views)
        measurements.measure_int_put(count, 1)
        measurements.measure_int_put(latency, round(seconds * 1000))
        measurements.record(tags)

    def forget(self, namespace: str) -> None:
        self._views.drop(namespace)

    def collect(self) -> Iterator[Metric]:
        for count, latency in self._measures.values():
            counter = CounterMetricFamily(count.name, count.description, labels=[_TAG])
            for tags, data in self._series(count):
                counter.add_metric(tags, data.count_data)
            histogram = HistogramMetricFamily(latency.name, latency.description, labels=[_TAG])
            for tags, data in self._series(latency):
                bounds = [*map(str, _BOUNDS_MS), "+Inf"]
                buckets = list(zip(bounds, accumulate(data.counts_per_bucket), strict=True))
                histogram.add_metric(tags, buckets, data.sum)
            yield from (counter, histogram)

    def _register(self, measured: Any, aggregated: Any) -> None:
        viewed = view.View(measured.name, measured.description, [_TAG], measured, aggregated)
        self._views.register_view(viewed, timestamp=None)

    def _series(self, measured: Any) -> Any:
        return self._views.get_view(measured.name, None).tag_value_aggregation_data_map.items()
