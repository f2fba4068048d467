"""One ref of a git repository. It is never checked out, so no link or filter in it can act."""

import os
import posixpath
import shutil
import weakref
from copy import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from headwater.declarative import programs
from headwater.declarative.locations import Location
from headwater.declarative.manifests import PackageError

MAX_FETCH_BYTES = 512 * 2**20
_MAX_LINKS = 16
# git would follow a redirect wherever it led. One pack is one file, which `ulimit` can bound.
_SETTINGS = "http.followRedirects=false", "fetch.unpackLimit=1", "maintenance.auto=false"
_BOUNDED = "/bin/sh", "-c", f'ulimit -f {MAX_FETCH_BYTES // 512} && exec "$@"', "sh"


class _Entry(NamedTuple):
    is_link: bool
    object_id: str


class Commit:
    """Each has a repository of its own, which goes with it, so old commits do not pile up."""

    def __init__(self, location: Location) -> None:
        self._url, self._ref = location.origin + location.repository, location.ref or "HEAD"
        self._folder = Path(mkdtemp(prefix="headwater-git-"))
        self._discard = weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._advertised = b""
        self._entries: dict[str, _Entry] = {}
        self._blobs: dict[str, bytes] = {}

    @classmethod
    async def latest(cls, location: Location, last: Commit | None) -> Commit:
        """That is `last`, unless the ref has moved."""
        if last and await last._advertisement() == last._advertised:
            return last
        commit = cls(location)
        try:
            await commit._fetch()
        except BaseException:
            commit._discard()
            raise
        return commit

    def names(self, folder: str) -> list[str]:
        return [posixpath.basename(p) for p in self._entries if posixpath.dirname(p) == folder]

    async def read(self, path: str) -> bytes | None:
        if not (entry := self._entries.get(path)):
            return None
        if entry.object_id not in self._blobs:
            self._blobs[entry.object_id] = await self._git("cat-file", "blob", entry.object_id)
        return self._blobs[entry.object_id]

    async def resolved(self, location: Location) -> Location:
        """Where its links lead, which must be in the repository."""
        done, left, links = replace(location, path="/"), location.path, 0
        while left:
            part, _, left = left.partition("/")
            if (entry := self._entries.get((step := done / part).path)) and entry.is_link:
                target = os.fsdecode(await self.read(step.path) or b"")
                if (links := links + 1) > _MAX_LINKS or target.startswith("/"):
                    raise PackageError(f"{location} links out of its repository, or in a circle")
                left = f"{target}/{left}"
            else:
                done = step
        return done

    async def _fetch(self) -> None:
        await self._git("init", "--bare", "--quiet", "--template=")
        self._advertised = await self._advertisement()
        await self._git("fetch", "--quiet", "--depth=1", "--no-tags", "--", self._url, self._ref)
        for line in (await self._git("ls-tree", "-rz", "FETCH_HEAD")).split(b"\0")[:-1]:
            about, _, path = os.fsdecode(line).partition("\t")
            mode, kind, object_id = about.split()
            if kind == "blob":
                self._entries[f"/{path}"] = _Entry(mode == "120000", object_id)

    async def _advertisement(self) -> bytes:
        """Empty for a ref that is a commit's id, which cannot move."""
        return await self._git("ls-remote", "--", self._url, self._ref)

    async def _git(self, *arguments: str) -> bytes:
        env = {
            **os.environ,
            "GIT_DIR": str(self._folder),
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_ALLOW_PROTOCOL": self._url.partition(":")[0],
        }
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        command = *_BOUNDED, programs.find("git"), *settings, *arguments
        what = f"cannot fetch {self._ref} of {self._url}"
        return await programs.output(what, *command, folder=self._folder, env=env)
