import asyncio
import json
import ssl

import pytest
from aiohttp import web
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from headwater.kube.client import connect
from headwater.kube.config import Access
from headwater.kube.errors import NotFound
from headwater.kube.kinds import ConfigMap
from headwater.kube.objects import Api, Key, Metadata, Scope
from headwater.runtime.cache import Cache
from headwater.runtime.tracker import Tracker
from headwater.testing import eventually, running

MINE = {"mine": "yes"}


def config(namespace, name, **data):
    return ConfigMap(metadata=Metadata(name, namespace, labels=MINE), data=data)


def watched(cache, namespace):
    informer, log = cache.informer(ConfigMap, Scope(namespace, MINE)), []
    informer.subscribe(lambda c: log.append(("+" if c.new else "-") + c.latest.metadata.name))
    return informer, log


@pytest.fixture
async def relayed(api_relay):
    async with connect("relayed", api_relay.login) as client:
        yield client


async def test_a_silent_watch_is_noticed_and_nothing_is_missed(kube, namespace, relayed, api_relay):
    cache, registry = Cache(relayed, watch_seconds=1), CollectorRegistry()
    registry.register(cache)
    _, log = watched(cache, namespace)

    def age():
        return registry.get_sample_value("informer_watch_age_seconds", {"resource": "configmaps"})

    async with running(cache):
        await cache.synced()
        first = await kube.create(config(namespace, "w1"))
        await eventually(lambda: log == ["+w1"])
        api_relay.silence()
        await kube.create(config(namespace, "w2"))
        await kube.delete(first)

        await eventually(lambda: age() > 0.5)
        await eventually(lambda: log == ["+w1", "+w2", "-w1"])


async def test_a_refresh_covers_borrowed_kinds_and_outlives_their_loans(
    kube, namespace, relayed, api_relay
):
    cache, changes = Cache(relayed), []
    loan = cache.borrow(ConfigMap, changes.append, Scope(namespace, MINE))
    async with running(cache):
        await kube.create(config(namespace, "heard"))
        await eventually(lambda: changes)
        await kube.create(config(namespace, "watched"))
        await eventually(lambda: len(changes) == 2)
        api_relay.silence()
        missed = await kube.create(config(namespace, "missed"))
        await cache.refresh(60)
        assert loan.informer.get(missed.key)

        refreshing = asyncio.create_task(loan.informer.refresh())
        await asyncio.sleep(0)
        loan.close()
        await asyncio.wait_for(refreshing, 30)


@pytest.mark.parametrize("in_stream", [True, False])
async def test_an_expired_watch_lists_again_and_reports_what_changed(in_stream):
    def listing(version, **uids):
        items = [
            {"metadata": {"name": n, "uid": u, "resourceVersion": "1"}} for n, u in uids.items()
        ]
        return {"metadata": {"resourceVersion": version}, "items": items}

    lists = [
        listing("1", same="a", gone="b", reborn="c"),
        listing("9", same="a", reborn="d", new="e"),
    ]
    expired = {"kind": "Status", "message": "too old", "code": 410}

    async def handle(request):
        if "watch" not in request.query:
            return web.json_response(lists.pop(0))
        if request.query["resourceVersion"] == "9":
            await asyncio.Event().wait()
        if in_stream:
            return web.Response(text=json.dumps({"type": "ERROR", "object": expired}) + "\n")
        return web.json_response(expired, status=410)

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()

    async def login():
        return Access(f"http://127.0.0.1:{runner.addresses[0][1]}", ssl.create_default_context())

    async with connect("test", login) as client:
        cache = Cache(client)
        _, log = watched(cache, "")
        async with running(cache):
            await eventually(lambda: log[3:] == ["-gone", "-reborn", "+reborn", "+new"])
    await runner.cleanup()


async def test_an_api_server_restart_is_survived(kube, namespace, control_plane, background):
    cache = Cache(kube)
    _, log = watched(cache, namespace)
    async with running(cache):
        await cache.synced()
        await asyncio.to_thread(background.call, control_plane.stop_api_server)
        await asyncio.to_thread(background.call, control_plane.start_api_server)
        await kube.request("POST", ConfigMap.api.path(namespace), config(namespace, "a").manifest())

        await eventually(lambda: log == ["+a"])


async def test_large_objects_pass_through_one_watch(kube, namespace):
    contents = {"angles": "<" * 900_000, "accents": "é" * 300_000, "small": "x"}
    version = (await kube.list(ConfigMap, Scope(namespace))).resource_version
    for name, text in contents.items():
        await kube.create(config(namespace, name, text=text))

    watch = kube.watch(ConfigMap, Scope(namespace, MINE), version, 60)
    for text in contents.values():
        assert (await anext(watch)).object.data == {"text": text}
    await watch.aclose()


async def test_our_writes_are_in_the_cache_before_the_watch_tells(namespace, relayed):
    cache = Cache(relayed)
    informer, log = watched(cache, namespace)
    async with running(cache):
        await cache.synced()
        await relayed.create(config(namespace, "warm"))
    # With the watch stopped, only the replies can keep the cache true.
    made = await relayed.create(config(namespace, "a", n="1"))
    assert informer.get(made.key) == made
    edited = await relayed.update(made, replace(made, data={"n": "2"}))
    assert informer.get(made.key) == edited
    unlabelled = await relayed.update(edited, edited.with_metadata(labels={}))
    assert informer.get(made.key) is None
    await relayed.delete(await relayed.update(unlabelled, unlabelled.with_metadata(labels=MINE)))
    assert log == ["+warm", "+a", "+a", "-a", "+a", "-a"]


async def test_a_tracker_queues_readers_until_their_lease_ends(kube, namespace):
    cache, queued = Cache(kube), []
    lasting, lapsing = Tracker(cache, lease=3600), Tracker(cache, lease=0)
    target = Key(namespace, "target")
    async with running(cache):
        for name, tracker in {"lasting": lasting, "lapsing": lapsing}.items():
            tracker.subscribe(queued.append)
            assert await tracker.get(ConfigMap, target, Key("ns", name)) is None
        await kube.create(config(namespace, "another"))
        made = await kube.create(config(*target))

        assert queued == [Key("ns", "lasting")]
        assert await lasting.get(ConfigMap, target, Key("ns", "lasting")) == made
        with pytest.raises(NotFound):
            unserved = ConfigMap.served_at(Api("example.com/v1", "Nothing", "nothings"))
            await lasting.get(unserved, target, Key("ns", "lasting"))
