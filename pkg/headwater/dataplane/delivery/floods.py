"""A bound on the responses that are still arriving, which the budget cannot see.

gRPC takes in a message whole, on every stream at once, and tells nobody until it has. So hundreds
of 10 MB messages that come at the same moment show only in the size of the process, and the only
way to stop them is to cut their streams off. Which streams those are is not known either, so all
go but the few that last brought a message.
"""

import asyncio
from collections.abc import Collection
from heapq import nlargest
from operator import attrgetter
from typing import Protocol

from loguru import logger

from headwater.dataplane import tuning
from headwater.dataplane.delivery.limits import Limits

_FASTEST = 2_500_000_000  # Bytes a second that a network may bring.
_SOONEST = 0.02
_FREED = 0.1  # By when gRPC has let go of a stream's buffers.


class Stream(Protocol):
    fed_at: float
    """When it last brought a message, or 0."""

    def cut_off(self) -> None: ...


async def stem_floods(streams: Collection[Stream], limits: Limits) -> None:
    few, step = limits.starting, limits.flood // 8
    size = tuning.resident_bytes()
    ceiling = mark = size + limits.flood
    while True:
        safe = max(_SOONEST, (mark - size) / _FASTEST)  # Looks are most of an idle adapter's work.
        await asyncio.sleep(safe if len(streams) > few else limits.look)
        size = tuning.resident_bytes()
        if size > mark and len(streams) > few:
            busy = nlargest(few, (each for each in streams if each.fed_at), attrgetter("fed_at"))
            chosen = [each for each in streams if each not in busy]
            logger.warning("Pausing streams, as too much is arriving at once", streams=len(chosen))
            for stream in chosen:
                stream.cut_off()
            await asyncio.sleep(_FREED)
            tuning.release_freed_memory()
            # Memory that is held for another reason must not do this again and again.
            size = tuning.resident_bytes()
            mark = size + step
        mark = max(ceiling, min(mark, size + step))
