"""The controllers' metrics under knative-gcp's names, beside controller-runtime's."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric

from headwater.kube.client import Client
from headwater.kube.objects import Key
from headwater.runtime.controller import Impl
from headwater.runtime.metrics import Merged, Result

_PACKAGES = {
    "channel": "messaging.channel",
    "cloudauditlogssource": "events.auditlogs",
    "cloudbuildsource": "events.build",
    "cloudpubsubsource": "events.pubsub",
    "cloudschedulersource": "events.scheduler",
    "cloudstoragesource": "events.storage",
    "pullsubscription": "intevents.pullsubscription.static",
    "topic": "intevents.topic",
}


def _reconciler(name: str) -> str:
    package = _PACKAGES.get(name)
    return f"github.com.google.knative-gcp.pkg.reconciler.{package}.Reconciler" if package else name


def _renamed(name: str) -> str:
    return "controller_" + name.replace("queue_duration", "queue_latency")


class KnativeMetrics:
    """A namespace with objects is resynced, so one that is silent for `lapse` seconds has none."""

    def __init__(
        self, client: Client, impls: Sequence[Impl], lapse: float, on_lapse: Callable[[str], None]
    ) -> None:
        labels = "reconciler", "success", "namespace_name"
        self._impls = impls
        self._lapse = lapse
        self._on_lapse = on_lapse
        self._heard: dict[str, float] = {}
        self._count = Counter("controller_reconcile_count", "Reconciles", labels, registry=None)
        self._latency = Histogram(
            "controller_reconcile_latency",
            "Milliseconds taken by a reconcile",
            labels,
            buckets=(10, 100, 1000, 10_000, 30_000, 60_000),
            registry=None,
        )
        self._requests = Histogram(
            "controller_client_latency",
            "Seconds taken by a request to the API server",
            ["name"],
            buckets=[10.0**power for power in range(-5, 3)],
            registry=None,
        )
        observe = self._requests.labels("").observe
        client.observe_requests(lambda url, method, status, seconds: observe(seconds))
        for impl in impls:
            impl.observers.append(partial(self._record, _reconciler(impl.name)))

    def _record(self, reconciler: str, key: Key, result: Result, seconds: float) -> None:
        labels = reconciler, "false" if result == "error" else "true", key.namespace
        self._heard[key.namespace] = asyncio.get_running_loop().time()
        self._count.labels(*labels).inc()
        self._latency.labels(*labels).observe(seconds * 1000)

    def _forget_the_silent(self) -> None:
        for namespace, heard in list(self._heard.items()):
            if asyncio.get_running_loop().time() - heard > self._lapse:
                del self._heard[namespace]
                self._on_lapse(namespace)
                for family in (self._count, self._latency):
                    family.remove_by_labels({"namespace_name": namespace})

    def collect(self) -> Iterator[Metric]:
        self._forget_the_silent()
        yield from (*self._count.collect(), *self._latency.collect())
        [requests] = self._requests.collect()
        # Untyped, or the exporter would add `_total` to the name.
        results = Metric("controller_client_results", "Requests to the API server", "unknown")
        results.samples = [
            sample._replace(name=results.name)
            for sample in requests.samples
            if sample.name.endswith("_count")
        ]
        yield from (requests, results)
        for family in Merged(lambda: self._impls).collect():
            if family.name == "workqueue_depth":
                yield from self._depths(family)
            elif family.name.startswith("workqueue_"):
                yield self._relabelled(family)

    def _depths(self, by_priority: Metric) -> Iterator[Metric]:
        for name, label in ("work_queue_depth", "reconciler"), ("workqueue_depth", "name"):
            gauge = GaugeMetricFamily(_renamed(name), "Keys waiting", labels=[label])
            for impl in self._impls:
                own = (s.value for s in by_priority.samples if s.labels["name"] == impl.name)
                gauge.add_metric([_reconciler(impl.name)], sum(own))
            yield gauge

    def _relabelled(self, family: Metric) -> Metric:
        theirs = Metric(_renamed(family.name), family.documentation, family.type)
        for sample in family.samples:
            labels = {**sample.labels, "name": _reconciler(sample.labels["name"])}
            del labels["controller"]
            theirs.add_sample(_renamed(sample.name), labels, sample.value)
        return theirs
