"""Replicas against the real API server, and in virtual time against a model of its Leases."""

import asyncio
import random
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count, pairwise
from types import SimpleNamespace

import pytest

from headwater.kube import AlreadyExists, Conflict, Forbidden, Key, Metadata, Scope, connect
from headwater.kube.config import from_kubeconfig
from headwater.kube.kinds import ConfigMap
from headwater.runtime import Builder, Cache, Election, Manager, Timing, channel
from headwater.runtime.election import Lease, LeaseSpec
from headwater.runtime.process import Misconfigured
from headwater.telemetry.exporter import render
from headwater.testing import eventually

KEYS = [Key("ns", str(number)) for number in range(20)]


def now():
    return asyncio.get_running_loop().time()


class Link:
    """One replica's way to the Leases, which can be cut, and which is slow by a random time."""

    def __init__(self, world):
        self.name, self.write_observers, self.cut = "test", [], False
        self._world = world

    def observe_requests(self, observer):
        pass

    async def _travel(self):
        await asyncio.sleep(self._world.random.uniform(0.001, 0.05) + self._world.lag)
        if self.cut:
            await asyncio.Future()

    async def list(self, kind, scope):
        await self._travel()
        items = list(self._world.leases.values())
        await self._travel()
        return SimpleNamespace(items=items)

    async def replace(self, lease):
        await self._travel()
        name, stored = lease.metadata.name, self._world.leases.get(lease.metadata.name)
        if (stored.metadata.resource_version if stored else "") != lease.metadata.resource_version:
            raise Conflict("changed") if lease.metadata.resource_version else AlreadyExists("taken")
        stored = lease.with_metadata(resource_version=str(next(self._world.versions)))
        self._world.leases[name] = stored
        await self._travel()
        return stored

    create = replace

    async def delete(self, lease, unchanged=False):
        await self._travel()
        self._world.leases.pop(lease.metadata.name, None)


class World:
    """Each pass lasts until it is cut short, so that any overlap of two leaders is seen."""

    def __init__(self, seed=0):
        self.lag = 0
        self.leases, self.versions, self.random = {}, count(1), random.Random(seed)
        self.working, self.overlaps, self.replicas = {}, [], []
        self.cleanup_seconds = 0.3

    def start(self, buckets=1, parts=()):
        link = Link(self)
        replica = SimpleNamespace(link=link, stop=asyncio.Event(), keys=asyncio.Queue())

        async def reconcile(key):
            if key in self.working:
                self.overlaps.append(key)
            self.working[key] = replica
            try:
                await asyncio.Future()
            finally:
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(self.cleanup_seconds)
                del self.working[key]

        cache = Cache(link)
        builder = Builder(cache, "test").source(channel(replica.keys))
        controller = builder.build(reconcile, workers=len(KEYS) + 1)
        controller.on_promotion.append(lambda: [controller.impl.enqueue_key(k) for k in KEYS])
        election = Election(link, "test", "ns", buckets=buckets)
        replica.manager = Manager(cache, [controller, *parts], election)
        replica.task = asyncio.create_task(replica.manager.run(replica.stop))
        self.replicas.append(replica)
        return replica

    def share_of(self, replica):
        return sum(worker is replica for worker in self.working.values())

    async def until(self, replica, share):
        began = now()
        await eventually(lambda: self.share_of(replica) == share)
        return now() - began


@asynccontextmanager
async def world_of(seed=0):
    world = World(seed)
    try:
        yield world
    finally:
        for replica in world.replicas:
            replica.stop.set()
        await asyncio.gather(*(replica.task for replica in world.replicas))
    assert world.overlaps == []


@pytest.mark.looptime
@pytest.mark.parametrize("seed", range(5))
async def test_handover_on_shutdown_and_on_silence(seed):
    async with world_of(seed) as world:
        first = world.start()
        await world.until(first, len(KEYS))
        second = world.start()
        await asyncio.sleep(60 + world.random.uniform(0, 2))
        assert world.share_of(first) == len(KEYS)

        first.stop.set()
        assert await world.until(second, len(KEYS)) < 2

        third = world.start()
        await asyncio.sleep(5 + world.random.uniform(0, 2))
        second.link.cut = True
        stopped = await world.until(second, 0)
        assert stopped < 10.5
        assert stopped + await world.until(third, len(KEYS)) <= 15 + 3

        second.link.cut = False
        third.stop.set()
        await world.until(second, len(KEYS))


@pytest.mark.looptime
async def test_replicas_share_the_buckets_and_take_over_each_others():
    async with world_of() as world:
        first = world.start(buckets=2)
        await world.until(first, len(KEYS))
        second = world.start(buckets=2)
        await asyncio.sleep(10)
        shares = world.share_of(first), world.share_of(second)
        assert min(shares) > 0
        assert sum(shares) == len(KEYS)

        first.link.cut = True
        assert await world.until(second, len(KEYS)) <= 15 + 3
        third = world.start(buckets=2)
        await asyncio.sleep(10)
        second.stop.set()
        assert await world.until(third, len(KEYS)) < 2
        await asyncio.sleep(5)
        assert sum(".member." in name for name in world.leases) == 1


@pytest.mark.looptime
@pytest.mark.parametrize("seed", range(5))
async def test_no_key_ever_has_two_leaders(seed):
    async with world_of(seed) as world:
        for _ in range(30):
            live = [replica for replica in world.replicas if not replica.stop.is_set()]
            match world.random.choice(["start", "stop", "cut"]) if live else "start":
                case "start":
                    world.start(buckets=3)
                case "stop":
                    world.random.choice(live).stop.set()
                case "cut":
                    world.random.choice(live).link.cut ^= True
            await asyncio.sleep(world.random.uniform(2, 12))
        for replica in world.replicas:
            replica.link.cut = False
        world.start(buckets=3)
        await asyncio.sleep(25)
        assert len(world.working) == len(KEYS)


@pytest.mark.looptime
async def test_an_api_server_that_takes_seconds_to_answer_still_has_a_leader():
    async with world_of() as world:
        world.lag = 1.75
        await world.until(world.start(), len(KEYS))


@pytest.mark.looptime
async def test_a_lease_that_is_deleted_stays_its_holders():
    async with world_of() as world:
        leader = world.start()
        await world.until(leader, len(KEYS))
        world.start()
        for _ in range(10):
            await asyncio.sleep(world.random.uniform(2, 3))
            world.leases.clear()
        assert world.share_of(leader) == len(KEYS)


@pytest.mark.looptime
async def test_the_number_of_buckets_can_change_in_a_rollout():
    async with world_of() as world:
        replicas = [world.start(buckets=1)]
        for buckets in (3, 2):
            await world.until(replicas[-1], len(KEYS))
            replicas.append(world.start(buckets=buckets))
            await asyncio.sleep(30)
            assert world.share_of(replicas[-2]) == len(KEYS)
            replicas[-2].stop.set()
        await world.until(replicas[-1], len(KEYS))


@pytest.mark.looptime
@pytest.mark.parametrize("seed", range(5))
async def test_of_two_bucket_counts_that_claim_at_once_only_one_leads(seed):
    async with world_of(seed) as world:
        rivals = world.start(buckets=1), world.start(buckets=2)
        await asyncio.sleep(20)
        assert sorted(map(world.share_of, rivals)) == [0, len(KEYS)]


@pytest.mark.looptime
async def test_a_bucket_is_not_handed_over_until_its_work_has_stopped():
    async with world_of() as world:
        world.cleanup_seconds = 25
        await world.until(world.start(buckets=2), len(KEYS))
        second = world.start(buckets=2)
        await eventually(lambda: world.share_of(second))


@pytest.mark.looptime
async def test_a_leader_whose_member_lease_is_refused_still_leads():
    async def create(lease):
        if ".member." in lease.metadata.name:
            raise Forbidden("exceeded quota")
        return await leader.link.replace(lease)

    async with world_of() as world:
        leader = world.start(buckets=2)
        leader.link.create = create
        await world.until(leader, len(KEYS))


@pytest.mark.looptime
async def test_a_sources_key_outlives_a_lost_lease():
    async with world_of() as world:
        leader = world.start()
        leader.keys.put_nowait(Key("ns", "heard-once"))
        await world.until(leader, len(KEYS) + 1)
        leader.link.cut = True
        await asyncio.sleep(30)
        assert not world.working
        leader.link.cut = False
        await world.until(leader, len(KEYS) + 1)


@pytest.mark.looptime
async def test_a_standby_keeps_its_sources_keys_and_runs_no_led_part():
    class Chore:
        def __init__(self):
            self.times = []

        async def run(self):
            self.times.append(now())
            try:
                await asyncio.Future()
            finally:
                self.times.append(now())

    async with world_of() as world:
        chores = Chore(), Chore()
        leader = world.start(parts=chores[:1])
        await world.until(leader, len(KEYS))
        standby = world.start(parts=chores[1:])
        standby.keys.put_nowait(Key("ns", "only-the-standby-heard"))
        await asyncio.sleep(30)
        leader.link.cut = True
        await world.until(standby, len(KEYS) + 1)
        leader.link.cut = False
        standby.stop.set()
        await world.until(leader, len(KEYS))

    turns = [*chores[0].times[:2], *chores[1].times, *chores[0].times[2:]]
    assert len(turns) == 6
    assert all(earlier <= later for earlier, later in pairwise(turns))


def test_timings_that_could_give_two_leaders_are_refused():
    with pytest.raises(ValueError, match="below the lease duration"):
        Timing(duration=10)
    with pytest.raises(ValueError, match="from 1 to 10"):
        Election(None, "a", "b", buckets=11)


def test_a_name_that_no_lease_can_have_is_refused():
    assert Election(None, "My_Operator", "ns").seat().lease_name(0) == "my-operator.00-of-01"
    with pytest.raises(Misconfigured, match="cannot name a Lease"):
        Election(None, "my operator", "ns").seat()


async def test_real_replicas_share_the_keys_and_hand_over(control_plane, kube, namespace):
    handled = {}

    async def start(name, stack):
        client = await stack.enter_async_context(
            connect(name, from_kubeconfig(control_plane.kubeconfig))
        )

        async def reconcile(key):
            handled[key.name] = name

        election = Election(client, "Widgets", namespace, Timing(60, 50, 0.2), buckets=2)
        manager, stop = (
            Manager(Cache(client, namespaces=[namespace]), (), election),
            asyncio.Event(),
        )
        manager.add(Builder(manager.cache).for_(ConfigMap).build(reconcile), lease="configs")
        task = asyncio.create_task(manager.run(stop))
        stack.push_async_callback(lambda: stop.set() or task)
        return manager

    for number in range(10):
        await kube.create(ConfigMap(metadata=Metadata(f"c{number}", namespace)))
    async with AsyncExitStack() as long_lived:
        manager = await start("a", long_lived)
        await eventually(lambda: len(handled) >= 10)
        async with AsyncExitStack() as short_lived:
            await start("b", short_lived)
            await eventually(lambda: set(handled.values()) == {"a", "b"})
        await eventually(lambda: set(handled.values()) == {"a"}, timeout=30)
        page = render(manager.registry)
        assert b'leader_election_master_status{name="widgets.configs.01-of-02"} 1' in page

    leases = (await kube.list(Lease, Scope(namespace))).items
    assert {lease.metadata.name: lease.spec.holder_identity for lease in leases} == {
        "widgets.configs.00-of-02": "",
        "widgets.configs.01-of-02": "",
    }


async def test_a_new_leader_whose_watch_was_silent_sees_what_the_last_one_did(
    kube, namespace, api_relay
):
    gone = await kube.create(ConfigMap(metadata=Metadata("gone", namespace)))
    held = LeaseSpec("another", 60)
    lease = await kube.create(Lease(metadata=Metadata("test.00-of-01", namespace), spec=held))
    found = {}

    async def reconcile(key):
        found.setdefault(key.name, await cache.get(ConfigMap, key))

    async with connect("standby", api_relay.login) as client:
        cache = Cache(client, namespaces=[namespace])
        election = Election(kube, "test", namespace, Timing(60, 50, 0.05))
        manager = Manager(cache, [Builder(cache).for_(ConfigMap).build(reconcile)], election)
        running = asyncio.create_task(manager.run(stop := asyncio.Event()))
        await manager.ready.wait()
        await kube.create(ConfigMap(metadata=Metadata("seen", namespace)))
        await eventually(lambda: cache.informer(ConfigMap).get(Key(namespace, "seen")))

        api_relay.silence()
        await kube.delete(gone)
        await kube.replace(Lease(metadata=lease.metadata))
        await eventually(lambda: "seen" in found)
        stop.set()
        await running
    assert found.get("gone") is None


async def test_a_replica_that_may_not_use_leases_is_not_ready(kube, namespace):
    client, stop = kube.acting_as("nobody"), asyncio.Event()
    manager = Manager(Cache(client), election=Election(client, "test", namespace))
    manager.add(SimpleNamespace(run=asyncio.Future))
    task = asyncio.create_task(manager.run(stop))
    await manager.ready.wait()
    await eventually(lambda: not manager.readiness["election"]())
    stop.set()
    await task
