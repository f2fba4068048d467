"""Running git and kubectl, within limits of time and output."""

import asyncio
import os
import shutil
import signal
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryFile

from headwater.declarative.manifests import PackageError
from headwater.declarative.parsing import collected
from headwater.declarative.secrets import redacted

SECONDS = 120
_READ_BYTES, _SHOWN_LENGTH = 4 * 2**20, 1000  # Enough is read to know the largest Secret by.


def find(*names: str) -> str:
    for name in names:
        if path := shutil.which(name):
            return path
    raise PackageError(f"this package needs {' or '.join(names)} on PATH")


async def output(
    what: str, *command: str, folder: Path, env: Mapping[str, str], secrets: Iterable[str] = ()
) -> bytes:
    """What the command prints. If it fails, the error begins with `what`, and hides `secrets`."""
    with TemporaryFile() as complaints:
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=folder,
            env=env,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=complaints,
            start_new_session=True,
        )
        assert process.stdout
        try:
            async with asyncio.timeout(SECONDS):
                printed = await collected(process.stdout.read)
                if not await process.wait():
                    return printed
        except TimeoutError:
            raise PackageError(f"{what}: no result within {SECONDS} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # with git's helpers
                await process.communicate()
        complaints.seek(max(0, complaints.seek(0, os.SEEK_END) - _READ_BYTES))
        lines = complaints.read().decode(errors="replace").splitlines()
    said = " ".join(line for line in lines if line and not line.startswith("# Warning"))
    # Without the folder's name, or each retry would give a new status.
    said = await asyncio.to_thread(redacted, said.replace(str(folder), "."), secrets)
    raise PackageError(f"{what}: {said[-_SHOWN_LENGTH:]}")


def offline(folder: Path) -> dict[str, str]:
    """An environment with no cluster, no credentials and no other programs."""
    return {"HOME": str(folder), "KUBECONFIG": os.devnull, "PATH": os.devnull}
