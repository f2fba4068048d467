"""Removes a deleted resource's objects as its `--cascade` asked, and never on a guess."""

from typing import Any

from headwater.declarative.installation import Installation
from headwater.declarative.outcome import Outcome, Step
from headwater.declarative.pruning import why_kept
from headwater.kube.errors import Forbidden
from headwater.kube.objects import Key, Resource
from headwater.runtime.controller import Impl
from headwater.runtime.lifecycle import NotReady
from headwater.runtime.recorder import Recorder
from headwater.runtime.store import Change

_CASCADES = frozendict({"orphan": "orphan", "foregroundDeletion": "foreground"})  # by finalizer
_CHOOSE = "delete it again with --cascade=foreground, or --cascade=orphan to keep its objects"


class Removal:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._cascades: dict[str, str] = {}  # by uid

    def hear(self, change: Change[Any], impl: Impl[Key]) -> None:
        """The finalizer that tells of the cascade is gone again in a moment."""
        about = change.latest.metadata
        if not change.new:
            self._cascades.pop(about.uid, None)
        elif change.new.deleting:
            if asked := [_CASCADES[name] for name in about.finalizers if name in _CASCADES]:
                self._cascades[about.uid] = asked[0]
                impl.enqueue_key(change.new.key)
            elif change.watched and change.old and not change.old.deleting:
                self._cascades[about.uid] = "background"

    async def remove(self, resource: Resource, installation: Installation[Any]) -> Outcome:
        """Raises `NotReady` for as long as the resource must stay."""
        cascade = self._cascades.get(resource.metadata.uid)
        try:
            orphan = cascade == "orphan" if cascade else await installation.set.was_orphaned()
            if orphan is None:
                raise _held(f"the operator missed how it was deleted: {_CHOOSE}")
            outcome = await installation.applier.delete(orphan=orphan)
        except Forbidden as error:
            self._give_up(resource, str(error), harmless=False)
            return Outcome()
        for step in outcome.failures:
            if not isinstance(step.error, Forbidden):
                raise _held(str(step))
        if failures := outcome.failures:
            self._give_up(resource, str(failures[0]), harmless=not any(map(_at_risk, failures)))
        return outcome

    def _give_up(self, resource: Resource, refusal: str, harmless: bool) -> None:
        """Leave the objects to the garbage collector, as an account often goes with its resource.

        That heeds no annotation, and cannot reach beyond the namespace of a resource that has one.
        """
        cascade = self._cascades.get(resource.metadata.uid)
        will_do = not resource.api.namespaced and (harmless or cascade == "foreground")
        if cascade != "orphan" and not will_do:
            cure = "" if resource.api.namespaced else f", or {_CHOOSE}"
            raise _held(f"{refusal}. Grant that right{cure}")
        self._recorder.warning(resource, "LeftToGarbageCollector", refusal)


def _held(why: str) -> NotReady:
    return NotReady(why, "CleanupFailed", retry=True)


def _at_risk(step: Step) -> bool:
    """Whether it is to be kept, and still has an owner."""
    about = step.before and step.before.metadata
    return bool(about and about.controller and why_kept(step.ref, about.annotations))
