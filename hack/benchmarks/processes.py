"""Starts the program under test, and reads what it has used."""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.report import Failed
from headwater.local.process import Process, last_words


def installed(binary: str) -> Path:
    """One of Headwater's binaries, in the environment that runs the benchmark."""
    return Path(sys.executable).with_name(binary)


def command_for(program: Path) -> list[str | Path]:
    # -P, as a module here may have the name of one in the standard library.
    return [sys.executable, "-P", program] if program.suffix == ".py" else [program]


class Measured:
    def __init__(self, pid: int, log: Path) -> None:
        self._usage = psutil.Process(pid)
        self._log = log
        self.peak_rss_mib = 0.0
        """The most that `until` has seen."""

    @property
    def cpu_s(self) -> float:
        """User and system time so far, of all its threads."""
        times = self._usage.cpu_times()
        return times.user + times.system

    @property
    def private_mib(self) -> float:
        """Its anonymous memory now: what is resident, less the files that others may share."""
        memory = self._usage.memory_info()
        return (memory.rss - memory.shared) / 2**20

    async def watch(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        await self.until(lambda: time.monotonic() >= end, "the round", seconds + 60)

    async def until(self, done: Callable[[], bool], what: str, timeout: float = 60) -> None:
        """Watch it until `done()`. Raises `Failed` if it exits first, or `what` takes too long."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while self._usage.is_running() and loop.time() < deadline:
            with suppress(psutil.NoSuchProcess):
                self.peak_rss_mib = max(self.peak_rss_mib, self._usage.memory_info().rss / 2**20)
            if done():
                return
            await asyncio.sleep(0.05)
        raise Failed(f"gave up waiting for {what}. {last_words(self._log)}")


@asynccontextmanager
async def measured(
    command: Sequence[str | Path], env: Mapping[str, str]
) -> AsyncIterator[Measured]:
    """Run `command` with `env` added to ours, and kill it when the block ends."""
    inherited = dict(os.environ)
    inherited.pop("GRPC_ENABLE_FORK_SUPPORT", None)  # The program runs as it is shipped.
    with tempfile.NamedTemporaryFile() as file:
        process = Process(command, env={**inherited, **env}, log=Path(file.name), cwd=Path.cwd())
        try:
            yield Measured(process.pid, process.log)
        finally:
            await process.stop()
