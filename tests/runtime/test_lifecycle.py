import asyncio
import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import ClassVar

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from headwater.kube.crd import definition
from headwater.kube.errors import NotFound
from headwater.kube.kinds import Condition, ConfigMap
from headwater.kube.objects import Api, Metadata, Scope, Struct
from headwater.runtime.builder import Builder
from headwater.runtime.cache import Cache
from headwater.runtime.conditions import settle
from headwater.runtime.lifecycle import Lifecycle, Managed, NotReady
from headwater.runtime.predicates import intent_changed
from headwater.runtime.recorder import BURST, Recorder
from headwater.testing import eventually, running

FINALIZER = "widgets.example.com"


class WidgetSpec(Struct, frozen=True):
    size: int = 1


class Widget(Managed, frozen=True, kw_only=True):
    api: ClassVar[Api] = Api("example.com/v1", "Widget", "widgets")
    spec: WidgetSpec


class Steps:
    conditions = ("Built",)

    def __init__(self):
        self.failure, self.finalizers_seen = None, []
        self.finalizing, self.may_finish = asyncio.Event(), asyncio.Event()

    async def reconcile(self, widget, report):
        self.finalizers_seen.append(widget.metadata.finalizers)
        await report.step("Built", "BuildFailed", self.build())

    async def build(self):
        if self.failure:
            raise self.failure

    async def finalize(self, widget, report):
        self.finalizing.set()
        await self.may_finish.wait()
        return await report.step("Built", "RemovalFailed", self.build())


@pytest.fixture
async def rig(kube, namespace):
    path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{FINALIZER}"
    apply = {"query": {"fieldManager": "test"}, "content_type": "application/apply-patch+yaml"}
    await kube.request("PATCH", path, definition(Widget), **apply)
    cache, recorder, steps, readied = Cache(kube), Recorder(kube), Steps(), []
    writes = []
    kube.write_observers.append(lambda obj, reply: writes.append(obj))

    def lifecycle(**options):
        return Lifecycle(Widget, steps, cache, recorder, lambda w, s: readied.append(s), **options)

    async def events():
        body = await kube.request("GET", f"/apis/events.k8s.io/v1/namespaces/{namespace}/events")
        found = sorted(json.loads(body)["items"], key=lambda event: event["eventTime"])
        return [(event["type"], event["reason"]) for event in found]

    widgets = cache.informer(Widget)
    async with running(cache, recorder):
        await eventually(lambda: widgets.synced.is_set() and widgets.served)
        widget = await kube.create(Widget(metadata=Metadata("w", namespace), spec=WidgetSpec()))
        yield SimpleNamespace(
            cache=cache,
            steps=steps,
            readied=readied,
            writes=writes,
            events=events,
            lifecycle=lifecycle,
            key=widget.key,
            widget=lambda: widgets.get(widget.key),
            reconcile=lambda: lifecycle().reconcile(widget.key),
        )


async def test_the_finalizer_comes_first_and_a_second_pass_writes_nothing(rig):
    await rig.reconcile()
    written = len(rig.writes)
    await rig.reconcile()

    assert rig.steps.finalizers_seen[0] == (FINALIZER,)
    assert rig.widget().ready.status == "True"
    assert (written, len(rig.writes)) == (3, 3)  # our create, the finalizer, the status


async def test_becoming_ready_is_reported_once_whatever_happens_later(rig):
    await rig.reconcile()
    rig.steps.failure = NotReady("Mend it.", "Broken")
    assert await rig.reconcile() is None
    assert (rig.widget().ready.reason, rig.widget().ready.message) == ("Broken", "Mend it.")
    rig.steps.failure = None
    await rig.reconcile()

    assert len(rig.readied) == 1
    expected = [("Normal", "WidgetReconciled"), ("Warning", "Broken")]
    await eventually(lambda: _equal(rig.events(), expected))


async def _equal(pending, expected):
    return await pending == expected


async def test_a_blip_keeps_ready_but_a_new_spec_does_not(rig, kube):
    await rig.reconcile()
    rig.steps.failure = OSError("no route")
    assert await rig.reconcile()
    assert rig.widget().ready.status == "True"

    await kube.update(rig.widget(), replace(rig.widget(), spec=WidgetSpec(2)))
    assert await rig.reconcile()
    assert (rig.widget().ready.reason, rig.widget().ready.message) == ("BuildFailed", "no route")
    assert rig.widget().status.observed_generation == 2


async def test_mere_progress_is_written_only_if_it_lasts(rig):
    lifecycle = rig.lifecycle(patience=0.05)
    rig.steps.failure = NotReady("Soon.", "Starting", "Unknown")

    requeue = await lifecycle.reconcile(rig.key)
    assert rig.widget().status.conditions == ()
    await asyncio.sleep(requeue.after + 0.001)
    await lifecycle.reconcile(rig.key)
    assert rig.widget().ready.reason == "Starting"


async def test_a_crowd_is_given_longer_to_make_progress(rig, kube):
    lifecycle = rig.lifecycle(patience=100)
    rig.steps.failure = NotReady("Soon.", "Starting", "Unknown")
    names = [Metadata(f"one-of-{n}", rig.key.namespace) for n in range(31)]
    crowd = [await kube.create(Widget(metadata=name, spec=WidgetSpec())) for name in names]

    waits = [(await lifecycle.reconcile(widget.key)).after for widget in crowd]
    assert [round(wait) for wait in waits] == [100] * 30 + [200]


async def test_a_failed_cleanup_holds_the_object_and_says_why(rig, kube):
    await rig.reconcile()
    await kube.delete(rig.widget())
    rig.steps.may_finish.set()
    rig.steps.failure = OSError("refused")
    assert await rig.reconcile()
    assert rig.widget().ready.reason == "RemovalFailed"

    rig.steps.failure = None
    await rig.reconcile()
    with pytest.raises(NotFound):
        await kube.get(Widget, rig.key)


async def test_other_controllers_finalizers_are_neither_lost_nor_brought_back(rig, kube):
    async def set_behind_the_caches_back(*finalizers):
        patch = {"metadata": {"finalizers": finalizers}}
        merge = "application/merge-patch+json"
        await kube.request("PATCH", Widget.api.path(*rig.key), patch, content_type=merge)

    update = kube.update

    async def update_after_a_rival(*arguments):
        kube.update = update
        await set_behind_the_caches_back("example.com/late")
        return await update(*arguments)

    kube.update = update_after_a_rival
    builder = Builder(rig.cache, "widget").for_(Widget, Scope(rig.key.namespace), intent_changed)
    async with running(builder.build(rig.lifecycle())):
        await eventually(lambda: rig.widget().ready.status == "True")
        assert rig.widget().metadata.finalizers == ("example.com/late", FINALIZER)

        await kube.delete(rig.widget())
        await rig.steps.finalizing.wait()
        await set_behind_the_caches_back(FINALIZER)
        rig.steps.may_finish.set()
        await eventually(lambda: rig.widget() is None)
    assert all(type == "Normal" for type, _ in await rig.events())


@pytest.mark.looptime
async def test_events_are_limited_for_each_object():
    sent = []

    async def request(method, path, event):
        sent.append((event["regarding"]["uid"], event["note"]))

    recorder = Recorder(SimpleNamespace(name="test", request=request))
    noisy, quiet = (ConfigMap(metadata=Metadata("a", "ns", uid=uid)) for uid in ("noisy", "quiet"))
    async with running(recorder):
        for n in range(100):
            recorder.warning(noisy, "Trouble", str(n))
            recorder.warning(quiet, "Trouble", "é" * 1000)
        await asyncio.sleep(301)
        recorder.warning(noisy, "Trouble", "earned")
        recorder.warning(noisy, "Trouble", "too soon")
        await asyncio.sleep(1)

    assert [note for uid, note in sent if uid == "noisy"] == [*map(str, range(BURST)), "earned"]
    assert [note for uid, note in sent if uid == "quiet"] == ["é" * 512]


START = datetime(2027, 1, 1, tzinfo=UTC)
marks = st.lists(
    st.builds(
        lambda type, status: Condition(type, status, reason="" if status == "True" else type),
        st.sampled_from(["A", "B", "Extra"]),
        st.sampled_from(["True", "False", "Unknown"]),
    ),
    unique_by=lambda condition: condition.type,
)


@given(st.lists(marks, min_size=1, max_size=5))
def test_ready_follows_the_required_conditions(passes):
    conditions = ()
    for n, marked in enumerate(passes):
        conditions = settle(conditions, marked, ["A", "B"], START + timedelta(seconds=n))
        found = {condition.type: condition for condition in conditions}
        states = {found["A"].status, found["B"].status}
        worst = next(state for state in ("False", "Unknown", "True") if state in states)

        assert found["Ready"].status == worst
        assert not found["Ready"].reason or found[found["Ready"].reason].status == worst
        assert list(found) == sorted(found)
        assert [c.type for c in conditions if c.severity] == ["Extra"] * ("Extra" in found)
        assert settle(conditions, marked, ["A", "B"], START + timedelta(days=1)) == conditions
