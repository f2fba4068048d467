"""Reading files from folders, web servers and git, under the roots and through a cache."""

import asyncio
import os
import ssl
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin

from loguru import logger
lazy import aiohttp

from headwater.declarative.git import Commit
from headwater.declarative.locations import Location, Roots
from headwater.declarative.manifests import PackageError
from headwater.declarative.parsing import MAX_BYTES, MAX_OBJECTS, check_size, collected

FRESH_SECONDS = 10
_MAX_REDIRECTS = 5
_MAX_CACHED = 256


class _Unavailable(PackageError):
    """The server gave no answer. What it last gave is as good as any."""


class Concealed(PackageError):
    """A bucket's refusal of a file that it has never given, which is how it says 404."""


class _Download(NamedTuple):
    content: bytes | None
    etag: str = ""


@dataclass
class _Cached:
    value: Any = None
    asked: float = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Fetcher:
    """What comes from a server is used for `fresh` seconds, and for as long as it is down."""

    def __init__(self, roots: Roots, fresh: float = FRESH_SECONDS) -> None:
        self.roots, self._fresh = roots, fresh
        self._cache: OrderedDict[Location, _Cached] = OrderedDict()

    async def download(self, location: Location) -> bytes | None:
        download = await self._cached(location, lambda last: self._download(location, last))
        return download.content

    async def commit(self, repository: Location) -> Commit:
        async def fetch(last: Commit | None) -> Commit:
            try:
                return await Commit.latest(repository, last)
            except PackageError as error:
                gone = "couldn't find remote ref" in str(error)
                raise error if gone else _Unavailable(str(error)) from None

        return await self._cached(repository, fetch)

    async def _cached[T](self, key: Location, fetch: Callable[[T | None], Awaitable[T]]) -> T:
        entry = self._cache.setdefault(key, _Cached())
        self._cache.move_to_end(key)
        async with entry.lock:
            if entry.value is None or time.monotonic() - entry.asked >= self._fresh:
                try:
                    entry.value = await fetch(entry.value)
                except _Unavailable as error:
                    if entry.value is None:
                        raise
                    logger.warning("Using the last copy of a package", error=str(error))
                entry.asked = time.monotonic()
                self._evict()
            value: T = entry.value
            return value

    def _evict(self) -> None:
        sizes = [len(getattr(e.value, "content", None) or b"") for e in self._cache.values()]
        while len(sizes) > _MAX_CACHED or sum(sizes) > 2 * MAX_BYTES:
            self._cache.popitem(last=False)
            del sizes[0]

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    async def _download(self, location: Location, last: _Download | None) -> _Download:
        url, headers = str(location), {"If-None-Match": last.etag} if last and last.etag else {}
        try:
            timeout = aiohttp.ClientTimeout(total=60, sock_connect=10)
            async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session:
                for _ in range(_MAX_REDIRECTS + 1):
                    asked = session.get(url, headers=headers, ssl=self._tls, allow_redirects=False)
                    async with asked as reply:
                        if reply.status // 100 != 3 or "Location" not in reply.headers:
                            return await _taken(location, reply, last)
                        url = urljoin(url, reply.headers["Location"])
                    if not url.startswith(("https://", "http://")):
                        raise PackageError(f"{location} redirects to what is not a web address")
                    self.roots.check(Location.parse(url.partition("?")[0]))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _Unavailable(f"cannot fetch {location}: {str(error) or 'no answer'}") from error
        raise PackageError(f"{location} redirects more than {_MAX_REDIRECTS} times")


async def _taken(
    location: Location, reply: aiohttp.ClientResponse, last: _Download | None
) -> _Download:
    if reply.status == 304 and last:
        return last
    if reply.status == 404:
        return _Download(None)
    if reply.status != 200:
        failure = _Unavailable if reply.status >= 500 or reply.status == 429 else PackageError
        if reply.status == 403 and "xml" in reply.content_type and not (last and last.content):
            failure = Concealed
        raise failure(f"cannot fetch {location}: HTTP {reply.status}")
    check_size(reply.content_length or 0)
    return _Download(await collected(reply.content.read), reply.headers.get("ETag", ""))


class Reading:
    """The reads of one package. They share a limit of size, and see one commit of a repository."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher, self._roots = fetcher, fetcher.roots
        self._commits: dict[Location, Commit] = {}
        self._bytes = self._files = 0

    async def file(self, location: Location) -> bytes | None:
        """None if there is no file there."""
        if not location.origin:
            return await asyncio.to_thread(self._local_file, location)
        if location.repository:
            commit, path = await self._in_git(location)
            return self._counted(await commit.read(path))
        self._roots.check(location)
        return self._counted(await self._fetcher.download(location))

    async def folder(
        self, location: Location, choose: Callable[[Collection[str]], Collection[str]]
    ) -> dict[str, bytes]:
        """The files that `choose` picks, by name. A web server has no folders to list."""
        if not location.origin:
            return await asyncio.to_thread(self._local_folder, location, choose)
        commit, path = await self._in_git(location)
        names = choose(commit.names(path))
        return {name: required(location / name, await self.file(location / name)) for name in names}

    async def _in_git(self, location: Location) -> tuple[Commit, str]:
        self._roots.check(location)
        repository = Location("/", location.origin, location.repository, location.ref)
        if repository not in self._commits:
            self._commits[repository] = await self._fetcher.commit(repository)
        self._roots.check(real := await self._commits[repository].resolved(location))
        return self._commits[repository], real.path

    def _local_folder(
        self, location: Location, choose: Callable[[Collection[str]], Collection[str]]
    ) -> dict[str, bytes]:
        self._roots.check(location)
        try:
            entries = {each.name: each for each in os.scandir(location.path) if not each.is_dir()}
        except OSError as error:
            raise PackageError(f"cannot read {location}: {error.strerror}") from error
        files = {}
        for name in choose(entries):
            file = Location(entries[name].path)
            files[name] = required(file, self._local_file(file, entries[name].is_symlink()))
        return files

    def _local_file(self, location: Location, check: bool = True) -> bytes | None:
        if check:
            self._roots.check(location)
        try:
            if not (path := Path(location.path)).is_file():
                return None
            check_size(self._bytes + path.stat().st_size)
            return self._counted(path.read_bytes())
        except OSError as error:
            raise PackageError(f"cannot read {location}: {error.strerror}") from error

    def _counted(self, content: bytes | None) -> bytes | None:
        self._bytes, self._files = self._bytes + len(content or b""), self._files + 1
        check_size(self._bytes)
        if self._files > 2 * MAX_OBJECTS:
            raise PackageError(f"the package has more than {2 * MAX_OBJECTS:,} files")
        return content


def required(location: Location, content: bytes | None) -> bytes:
    if content is None:
        raise PackageError(f"there is no file {location}")
    return content
