"""What goes wrong. Each fault says whether it found something to strike, and ends by itself."""

import asyncio
import os
import signal
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from random import Random

from loguru import logger

from headwater.local.cloud import Code
from headwater.local.errors import LocalClusterError
from trial.relay import Relay
from trial.sinks import Mood
from trial.world import LEASE_SECONDS, World, now, until

type Fault = Callable[[Random], Awaitable[bool]]

_ERRORS = Code.UNAVAILABLE, Code.INTERNAL, Code.UNKNOWN, Code.DEADLINE_EXCEEDED, Code.ABORTED
_RESTART_SECONDS = 300
_CALLS = "read", "write", "write", "data"


class Faults:
    def __init__(self, world: World, seed: int, soak: bool) -> None:
        self.struck = Counter[str]()
        self._world = world
        self._soak = soak
        self._random = Random(f"{seed} faults")
        self._control_plane, self._google = asyncio.Lock(), asyncio.Lock()
        programs = "adapter", "publisher", "controller"
        moods: tuple[Mood, ...] = "fails", "hangs", "resets", "forgets to answer"
        self._weighted: dict[str, tuple[float, Fault]] = {
            **{f"{p} killed": (0 if soak else 3, partial(self._kill, p)) for p in programs},
            **{f"{p} frozen": (3, partial(self._freeze, p)) for p in programs},
            **{f"sink {mood}": (5, partial(self._upset, mood)) for mood in moods},
            "API server restarted": (0.7, partial(self._restart_api_server, False)),
            "watches expired": (0.7, partial(self._restart_api_server, True)),
            "etcd restarted": (1, self._restart_etcd),
            "API connections silent": (1, partial(self._sever, world.to_api, Relay.silence)),
            "API connections cut": (3, partial(self._sever, world.to_api, Relay.cut)),
            "Google connections silent": (1, partial(self._sever, world.to_pubsub, Relay.silence)),
            "Google connections cut": (3, partial(self._sever, world.to_pubsub, Relay.cut)),
            "Google down": (1, self._take_google_down),
            "Google errors": (10, partial(self._refuse, _ERRORS)),
            "quota refusals": (6, partial(self._refuse, (Code.RESOURCE_EXHAUSTED,))),
            "Google replies lost": (10, self._lose_replies),
            "Google call hangs": (2, self._hang),
            "streams ended": (4, self._end_streams),
            "stream silent": (1, self._silence_stream),
            "cloud resource deleted": (8, self._sabotage),
        }

    async def run(self, seconds: float, per_second: float, only: str) -> None:
        """Faults overlap. This returns when the last has ended."""
        names, end = [name for name in self._weighted if only in name], now() + seconds
        weights = [self._weighted[name][0] for name in names]
        async with asyncio.TaskGroup() as tasks:
            while now() < end:
                [name] = self._random.choices(names, weights)
                tasks.create_task(self._strike(name, Random(self._random.random())))
                await asyncio.sleep(self._random.expovariate(per_second))
        self._world.cloud.faults.clear()

    async def _strike(self, name: str, random: Random) -> None:
        logger.debug(name)
        self.struck[name] += await self._weighted[name][1](random)

    async def _kill(self, program: str, random: Random) -> bool:
        if pods := self._world.pods(program):
            _signal(random.choice(pods).pid, signal.SIGKILL)
        return bool(pods)

    async def _freeze(self, program: str, random: Random) -> bool:
        if pods := self._world.pods(program):
            pid = (pod := random.choice(pods)).pid
            _signal(pid, signal.SIGSTOP)
            await asyncio.sleep(random.uniform(0.5, 1.5 * LEASE_SECONDS))
            _signal(pid if pod.pid == pid else None, signal.SIGCONT)
        return bool(pods)

    async def _upset(self, mood: Mood, random: Random) -> bool:
        if flows := self._world.flowing:
            self._world.sinks.moods[name := random.choice(flows).name] = mood
            await asyncio.sleep(random.uniform(0.5, 4))
            self._world.sinks.moods.pop(name, None)
        return bool(flows)

    async def _restart_api_server(self, unseen: bool, random: Random) -> bool:
        """The new server cannot resume the watches of pods that missed the last changes."""
        relay = self._world.to_api
        if self._control_plane.locked():
            return False
        async with self._control_plane:
            if unseen:
                relay.refusing = True
                relay.cut()
                moved_on = {"metadata": {"labels": {"moved-on": str(random.randrange(10**9))}}}
                await self._world.ask("PATCH", "/api/v1/namespaces/default", moved_on)
            await until(self._replace_api_server, _RESTART_SECONDS)
            relay.refusing = False
        return True

    async def _replace_api_server(self) -> bool:
        """On a starved machine it gives up by itself, and a kubelet would start it again."""
        await self._world.plane.stop_api_server()
        with suppress(LocalClusterError):
            await self._world.plane.start_api_server()
            return True
        return False

    async def _restart_etcd(self, random: Random) -> bool:
        if self._control_plane.locked():
            return False
        async with self._control_plane:
            # It runs without fsync, so only a clean stop keeps what it has confirmed.
            await self._world.plane.processes["etcd"].stop(grace=10)
            await asyncio.sleep(random.uniform(0, 2))
            await self._world.plane.start_etcd()
        return True

    async def _sever(self, relay: Relay, how: Callable[[Relay], None], random: Random) -> bool:
        how(relay)
        return True

    async def _take_google_down(self, random: Random) -> bool:
        if self._google.locked():
            return False
        async with self._google:
            await self._world.cloud.stop()
            await asyncio.sleep(random.uniform(0.5, 4))
            await self._world.cloud.start()
        return True

    async def _refuse(self, codes: tuple[Code, ...], random: Random) -> bool:
        rule = {"kind": random.choice(_CALLS), "times": random.randint(1, 8)}
        return await _met(self._world.cloud.faults.fail("*", random.choice(codes), **rule))

    async def _lose_replies(self, random: Random) -> bool:
        rule = {"kind": random.choice(_CALLS[1:]), "times": random.randint(1, 3)}
        return await _met(self._world.cloud.faults.lose_reply("*", random.choice(_ERRORS), **rule))

    async def _hang(self, random: Random) -> bool:
        return await _met(self._world.cloud.faults.hang("*", kind=random.choice(_CALLS)))

    async def _end_streams(self, random: Random) -> bool:
        return bool(self._world.cloud.faults.end_streams(random.choice([Code.OK, *_ERRORS])))

    async def _silence_stream(self, random: Random) -> bool:
        names = [name for flow in self._world.flowing for name in flow.subscriptions()]
        return bool(names and self._world.cloud.faults.silence_streams(random.choice(names)))

    async def _sabotage(self, random: Random) -> bool:
        ways = [(flow, delete) for flow in self._world.flowing for delete in flow.sabotage()]
        if self._soak:  # Each lost topic leaves a subscription that is rightly pulled for a week.
            ways = [(flow, delete) for flow, delete in ways if delete.func != flow.delete_topic]
        if ways:
            flow, delete = random.choice(ways)
            logger.debug("{} {}", delete.func.__name__, delete.args)
            flow.sabotaged = True
            delete()
        return bool(ways)


async def _met(fault: object) -> bool:
    """Whether a call met the fault in the time that it was given."""
    await asyncio.sleep(5)
    fault.remove()
    return bool(fault.hits)


def _signal(pid: int | None, number: signal.Signals) -> None:
    with suppress(ProcessLookupError):
        if pid:
            os.kill(pid, number)
