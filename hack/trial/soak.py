"""Whether memory, tasks, sockets and metric series stay flat in the processes that last."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from statistics import quantiles

import aiohttp
import psutil

from trial.world import World

_SAMPLES = 120
# Beyond a tenth, this much is the breathing of the flows that come and go.
_SLACK = {"MiB": 2, "tasks": 15, "sockets": 10, "series": 50}


class Soak:
    def __init__(self, world: World) -> None:
        self._world = world
        self._samples: dict[tuple[str, int, str], list[float]] = defaultdict(list)

    async def run(self, seconds: float) -> None:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(1)) as http:
            for _ in range(_SAMPLES):
                pods = (self._sample(http, pod) for pod in self._world.pods())
                await asyncio.gather(asyncio.sleep(seconds / _SAMPLES), *pods)

    def trends(self) -> Iterator[tuple[str, bool]]:
        """The lows of the second and the last quarter, and whether the figure stayed flat.

        A leak lifts the lows. Medians follow the load, and the flows that happen to be there.
        """
        for (pod, _, figure), samples in sorted(self._samples.items()):
            if (quarter := len(samples) // 4) >= _SAMPLES // 8:
                early, late = _low(samples[quarter : 2 * quarter]), _low(samples[-quarter:])
                flat = late <= 1.1 * early + _SLACK[figure]
                yield f"{pod}: {early:.0f} to {late:.0f} {figure}", flat

    async def _sample(self, http: aiohttp.ClientSession, pod: object) -> None:
        with suppress(aiohttp.ClientError, TimeoutError, psutil.Error):  # It may be frozen.
            process = psutil.Process(pod.pid)
            async with http.get(f"http://127.0.0.1:{pod.ports['metrics']}/metrics") as response:
                page = await response.text()
            for figure, value in {
                "MiB": process.memory_info().rss / 2**20,
                "tasks": float(re.search(r"(?m)^python_asyncio_tasks (\S+)", page)[1]),
                "sockets": len(process.net_connections("all")),
                "series": sum(not line.startswith("#") for line in page.splitlines()),
            }.items():
                self._samples[str(pod.pod.key), process.pid, figure].append(value)


def _low(samples: list[float]) -> float:
    return quantiles(samples, n=10, method="inclusive")[0]
