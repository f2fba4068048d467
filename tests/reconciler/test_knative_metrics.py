import asyncio
from types import SimpleNamespace

import pytest

from headwater.kube import Key
from headwater.reconciler.knative_metrics import KnativeMetrics
from headwater.runtime import Impl
from headwater.telemetry.stats import OpenCensusReporter
from headwater.testing import running


@pytest.mark.looptime
async def test_the_series_of_a_namespace_go_once_it_has_no_objects():
    impl = Impl("topic", SimpleNamespace(reconcile=lambda key: asyncio.sleep(0)))
    stats = OpenCensusReporter()
    metrics = KnativeMetrics(SimpleNamespace(observe_requests=id), [impl], 900, stats.forget)
    for namespace in ("kept", "deleted"):
        stats.report_ready("Topic", namespace, "orders", 1)

    async def namespaces_after(*resynced):
        for namespace in resynced:
            impl.enqueue_key(Key(namespace, "orders"))
        await asyncio.sleep(600)
        families = *metrics.collect(), *stats.collect()
        samples = (sample for family in families for sample in family.samples)
        return {sample.labels.get("namespace_name") for sample in samples} - {None}

    async with running(SimpleNamespace(run=lambda: impl.run(1))):
        assert await namespaces_after("kept", "deleted") == {"kept", "deleted"}
        assert await namespaces_after("kept") == {"kept"}
    assert [len(family.samples) for family in stats.collect() if family.samples] == [1, 13]
