"""The objects of one kind, indexed, and never older than this process's own writes.

Three things feed a store: lists, watch events and the replies to our writes. A reply usually
comes before the watch reports the same write, so the store takes it at once and holds it against
older news until the watch has caught up.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import cast

from loguru import logger

from headwater.kube.objects import Key, Resource
from headwater.runtime.queue import Priority


@dataclass(frozen=True, slots=True)
class Change[R: Resource]:
    """An object appeared (no `old`), changed, or went (no `new`)."""

    old: R | None
    new: R | None
    priority: Priority = Priority.CHANGE
    """`RESYNC` for an object that was there all along, shown as if it were new."""
    watched: bool = field(default=False, compare=False)
    """Whether a watch brought it. A list may skip versions."""

    @property
    def latest(self) -> R:
        """The new object, or the last that was seen of a deleted one."""
        return cast(R, self.new or self.old)


type Handler[R: Resource] = Callable[[Change[R]], None]


class Index[R: Resource]:
    """Finds a store's objects by the values that a function gives for each."""

    def __init__(self, values: Callable[[R], Iterable[Hashable]]) -> None:
        self._values = values
        self._objects: dict[Hashable, dict[Key, R]] = {}
        # Remembered, as the function may have raised for the old object.
        self._filed: dict[Key, tuple[Hashable, ...]] = {}

    def __getitem__(self, value: Hashable) -> list[R]:
        return list(self._objects.get(value, {}).values())

    def follow(self, change: Change[R]) -> None:
        if old := change.old:
            for value in self._filed.pop(old.key, ()):
                del self._objects[value][old.key]
                if not self._objects[value]:
                    del self._objects[value]
        if (new := change.new) and (values := tuple(set(self._values(new)))):
            self._filed[new.key] = values
            for value in values:
                self._objects.setdefault(value, {})[new.key] = new


def _age(resource_version: str) -> tuple[int, str]:
    # Kubernetes orders the versions of one kind as decimal numbers.
    return len(resource_version), resource_version


class Store[R: Resource]:
    def __init__(self) -> None:
        self.reached: dict[str, str] = {}
        """The resource version of each namespace's watch, or under "" of the only one."""
        self._objects: dict[Key, R] = {}
        self._handlers: list[Handler[R]] = []
        self._written: dict[Key, str] = {}  # versions that the watch has yet to reach
        self._removed: dict[str, str] = {}  # uids, with namespaces, yet to be reported gone

    def get(self, key: Key) -> R | None:
        return self._objects.get(key)

    def __iter__(self) -> Iterator[R]:
        return iter(list(self._objects.values()))

    def subscribe(self, handler: Handler[R]) -> None:
        """Call `handler` for what is here, then after each change. It must not wait."""
        self._handlers.append(handler)
        for obj in list(self._objects.values()):
            _tell(handler, Change(None, obj, Priority.RESYNC))

    def unsubscribe(self, handler: Handler[R]) -> None:
        # A new list, as a handler may call this while the old one is being walked.
        self._handlers = [other for other in self._handlers if other is not handler]

    def index(self, values: Callable[[R], Iterable[Hashable]]) -> Index[R]:
        index = Index(values)
        self.subscribe(index.follow)
        # Ahead of other handlers, which may read it.
        self._handlers.insert(0, self._handlers.pop())
        return index

    def listed(
        self,
        objects: Iterable[R],
        resource_version: str,
        keep: Iterable[Key] = (),
        namespace: str = "",
    ) -> None:
        """Take a complete list. Keys in `keep` exist, though the list does not hold them."""
        priority = Priority.CHANGE if namespace in self.reached else Priority.RESYNC
        self.reached[namespace] = resource_version
        self._written = {k: v for k, v in self._written.items() if self._is_ahead(k, v)}
        found = {obj.key: obj for obj in objects}
        there = {obj.metadata.uid for obj in found.values()}
        self._removed = {
            uid: home
            for uid, home in self._removed.items()
            if uid in there or namespace not in ("", home)
        }
        for key in self._objects.keys() - found.keys() - self._written.keys() - set(keep):
            if namespace in ("", key.namespace):
                self._set(key, None)
        for key, obj in found.items():
            if key not in self._written and obj.metadata.uid not in self._removed:
                self._set(key, obj, priority)

    def watched(self, key: Key, obj: R | None, resource_version: str) -> None:
        """Take a watch event. `obj` is None for a deletion."""
        self.reached[self._watch_of(key)] = resource_version
        if key in self._written and self._is_ahead(key, self._written[key]):
            return
        self._written.pop(key, None)
        if obj is None or obj.metadata.uid not in self._removed:
            self._set(key, obj, watched=True)

    def forget(self, uid: str) -> None:
        """The watch has reported that this object is gone."""
        self._removed.pop(uid, None)

    def wrote(self, obj: R, in_scope: bool = True) -> None:
        """Take the reply to a write. Not `in_scope` means that it does not belong here."""
        version = obj.metadata.resource_version
        held = self._written.get(obj.key, "")
        if not self._is_ahead(obj.key, version) or _age(version) <= _age(held):
            return
        if obj.metadata.uid not in self._removed and (in_scope or obj.key in self._objects):
            self._written[obj.key] = version
            self._set(obj.key, obj if in_scope else None)

    def removed(self, obj: Resource) -> None:
        """Take a deletion of our own."""
        held = self._objects.get(obj.key)
        if held and held.metadata.uid == obj.metadata.uid:
            self._removed[obj.metadata.uid] = obj.metadata.namespace
            self._set(obj.key, None)

    def _watch_of(self, key: Key) -> str:
        return key.namespace if key.namespace in self.reached else ""

    def _is_ahead(self, key: Key, resource_version: str) -> bool:
        return _age(resource_version) > _age(self.reached.get(self._watch_of(key), ""))

    def _set(
        self, key: Key, new: R | None, priority: Priority = Priority.CHANGE, watched: bool = False
    ) -> None:
        old = self._objects.get(key)
        if old and new and old.metadata.uid != new.metadata.uid:
            self._set(key, None)
            old = None
        if old is new or (
            old and new and old.metadata.resource_version == new.metadata.resource_version
        ):
            return
        if new:
            self._objects[key] = new
        else:
            del self._objects[key]
        change = Change(old, new, priority, watched)
        for handler in self._handlers:
            _tell(handler, change)


def _tell[R: Resource](handler: Handler[R], change: Change[R]) -> None:
    try:
        handler(change)
    except Exception:
        logger.opt(exception=True).error("A change handler failed", key=str(change.latest.key))
