"""What a Topic or PullSubscription needs to know of the source that made it, and the reverse."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from headwater.apis.common import CloudResource, Source
from headwater.apis.names import EVENTS
from headwater.apis.topic import Topic
from headwater.kube.errors import Forbidden, NotFound
from headwater.kube.objects import Api, Key
from headwater.reconciler.access import source_of
from headwater.reconciler.base import Base
from headwater.reconciler.marks import ABANDON, abandons
from headwater.runtime.queue import Priority
from headwater.runtime.store import Change


@lru_cache
def _view(kind: str) -> type[Source]:
    return Source.served_at(Api(f"{EVENTS}/v1", kind, f"{kind.lower()}s"))


async def owner_of(base: Base, child: CloudResource) -> Source | None:
    """Read live, as this process may not be the one that watches its kind."""
    if owner := source_of(child):
        with suppress(NotFound, Forbidden):
            found = await base.kube.get(
                _view(owner.kind), Key(child.metadata.namespace, owner.name)
            )
            return found if found.controls(child) else None
    return None


def with_policy_of[C: CloudResource](owner: Source | None, child: C) -> C:
    """A namespace's deletion can reach a child before its owner has passed `abandon` on."""
    if owner and abandons(owner):
        return child.with_metadata(annotations={**child.metadata.annotations, **ABANDON})
    return child


def on_topic_made(base: Base, callback: Callable[[Topic], None]) -> None:
    """A topic that is made again has no grants, and its old subscriptions get nothing."""

    def notice(change: Change[Topic]) -> None:
        before = change.old.status.made_time if change.old else None
        if (
            change.priority is Priority.CHANGE
            and change.new
            and change.new.status.made_time != before
        ):
            callback(change.new)

    base.cache.informer(Topic).subscribe(notice)
