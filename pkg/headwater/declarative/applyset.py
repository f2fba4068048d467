"""A set of objects that is applied, pruned and deleted as one, after Kubernetes' ApplySet."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import msgspec

from headwater.declarative.applying import Pass, Wanted
from headwater.declarative.live import Live, ref_of, stamped
from headwater.declarative.manifests import (
    Manifest,
    PackageError,
    Ref,
    default_order,
    defined_by,
    merged,
    placed,
    with_metadata,
)
from headwater.declarative.outcome import Outcome, Step
from headwater.declarative.parent import Contents, Parent, set_id
from headwater.declarative.parsing import problem_with
from headwater.declarative.pruning import CREATE_ONLY, Prune, Staying, can_own, why_kept
from headwater.declarative.survey import PART_OF, Survey
from headwater.kube.client import Client
from headwater.kube.errors import ApiError, Conflict, NotFound
from headwater.kube.objects import Api, Resource
from headwater.runtime.concurrently import each

_EVERYTHING = Prune()
_ATTEMPTS = 5


class ApplySet:
    """The objects of one `parent`, which is a ConfigMap, a Secret or a custom resource.

    The parent is made if it is absent. Objects that name no namespace go to `namespace`, and with
    `move` all do. `owner` becomes the controller of those that it may own. `report` hears of each
    step as it ends. `parent_client` is for a parent that `client` may not write.
    """

    def __init__(
        self,
        client: Client,
        parent: Resource,
        *,
        namespace: str = "",
        move: bool = False,
        owner: Resource | None = None,
        report: Callable[[Step], object] = lambda step: None,
        survey: Survey | None = None,
        parent_client: Client | None = None,
    ) -> None:
        self.client = client
        self.id = set_id(parent)
        self.parent = Parent(parent_client or client, parent)
        self.survey = survey or Survey(client, self.id)
        self.namespace, self.move, self.owner, self.report = namespace, move, owner, report
        self.spared: list[Live] = []
        """Those that the last prune left, as it did not cover their kinds."""
        self._settled: dict[Ref, Mapping[str, Any] | None] = {}
        self._last: tuple[object, list[Wanted]] = None, []

    async def apply(
        self,
        objects: Sequence[Manifest],
        *,
        prune: Prune | None = _EVERYTHING,
        validate: bool = False,
        dry_run: bool = False,
    ) -> Outcome:
        """Apply them in their order, CRDs and Namespaces first, then prune what has left the set.

        An object that fails stops no other, but cancels the prune; see `Outcome.failures`. With
        `validate`, nothing is written unless all pass a dry run.
        """
        if not objects:
            raise PackageError("there are no objects to apply, so nothing was pruned")
        recorded = await self.parent.read()
        wanted = await self._prepared(objects)
        apis = {w.ref.group_kind: w.api for w in wanted if w.api}
        owner_uid = self.owner.metadata.uid if self.owner else ""
        work = Pass(self.survey, self.id, owner_uid, wanted, self._settled)
        await work.look()
        # What cannot be read is not written. Recorded, it would fail every later prune.
        needed = _contents(w.ref for w in wanted if w.api and w.api not in work.unreadable)
        widened = {k: {*recorded.get(k, ()), *needed.get(k, ())} for k in {*recorded, *needed}}

        if dry_run or validate:
            steps = await work.run(self.report if dry_run else lambda step: None, dry_run=True)
            if not dry_run and (failures := Outcome(tuple(steps)).failures):
                return Outcome(tuple(failures))
        if not dry_run:
            if not self.parent.exists:
                await work.make_namespace(self.parent.object.metadata.namespace)
            await self.parent.record(widened)
            steps = await work.run(self.report)

        if prune and not Outcome(tuple(steps)).failures:
            present = {w.ref for w in wanted}
            doubtful = {k: v for k, v in widened.items() if k in work.strays or v != needed.get(k)}
            members = await self._members(doubtful, apis)
            obsolete = [m for m in members if ref_of(m) not in present]
            due = [m for m in obsolete if prune.covers(ref_of(m))]
            self.spared = [m for m in obsolete if not prune.covers(ref_of(m))]
            staying = Staying((*present, *map(ref_of, (self.parent.object, *self.spared))))

            def why(member: Live) -> str:
                notes = member.metadata.annotations
                data = prune.data and notes.get(CREATE_ONLY) != "true"
                return why_kept(ref_of(member), notes, data)

            removed = await self._remove(due, why, staying, prune, dry_run)
            steps += removed
            gone = {step.ref for step in removed if step.action != "failed"}
            if not dry_run:
                await self.parent.record(_contents(present | ({*map(ref_of, obsolete)} - gone)))
        return Outcome(tuple(steps))

    async def delete(
        self, *, data: bool = False, orphan: bool = False, dry_run: bool = False
    ) -> Outcome:
        """Delete the members, and then a parent that is a ConfigMap or Secret.

        What holds data is kept without `data`, and with `orphan` everything is. Whatever is kept
        leaves the set, and another may adopt it.
        """
        members = await self._members(await self.parent.read(), {})

        def why(member: Live) -> str:
            kept = why_kept(ref_of(member), member.metadata.annotations, data)
            return "it was orphaned" if orphan else kept

        prune = Prune(propagation="Background")
        outcome = Outcome(tuple(await self._remove(members, why, Staying(), prune, dry_run)))
        ours = self.parent.exists and not self.parent.object.api.group
        if ours and not dry_run and not outcome.failures:
            await self.parent.client.delete(self.parent.object)
            self.parent.object = self.parent.object.with_metadata(uid="", resource_version="")
        return outcome

    async def was_orphaned(self) -> bool | None:
        """Whether the garbage collector has let the members go. None if that left no trace."""
        members = [m for m in await self._members(await self.parent.read(), {}) if not m.deleting]
        due = [m for m in members if not why_kept(ref_of(m), m.metadata.annotations)]
        if owned := [m for m in due if self.owner and can_own(self.owner, ref_of(m))]:
            return not any(member.metadata.controller for member in owned)
        return None if due else False

    async def _prepared(self, objects: Sequence[Manifest]) -> list[Wanted]:
        """Comparing is far quicker than preparing, and most passes are given the same again."""
        owner = self.owner and self.owner.as_controller()
        given = msgspec.json.encode([objects, self.namespace, self.move, owner])
        digest, wanted = self._last
        if digest != (now := hashlib.sha256(given).digest()) or not all(w.api for w in wanted):
            self._last = now, await self._prepare(objects)
        return self._last[1]

    async def _prepare(self, objects: Sequence[Manifest]) -> list[Wanted]:
        for number, manifest in enumerate(objects, 1):
            if problem := problem_with(manifest):
                raise PackageError(f"object {number}: {problem}")
        apis: dict[tuple[str, str], Api | None] = {**defined_by(objects)}
        for name in dict.fromkeys((m["apiVersion"], m["kind"]) for m in objects):
            if name not in apis:
                apis[name] = None
                with suppress(NotFound):
                    apis[name] = await self.survey.api(*name)

        home = self.namespace or self.parent.object.metadata.namespace or "default"
        reference = self.owner and msgspec.to_builtins(self.owner.as_controller())
        wanted: dict[Ref, Wanted] = {}
        for manifest in objects:
            if api := apis[manifest["apiVersion"], manifest["kind"]]:
                manifest = placed(manifest, api.namespaced, home, self.move)
            ref = Ref.of(manifest)
            if ref == ref_of(self.parent.object):
                raise PackageError(f"{ref} is the set's parent, and cannot be a member too")
            kept = why_kept(ref, manifest["metadata"].get("annotations") or {})
            if self.owner and can_own(self.owner, ref) and not kept:
                manifest = with_metadata(manifest, ownerReferences=[reference])
            new = Wanted(ref, api, stamped(merged(manifest, "labels", {PART_OF: self.id})))
            if wanted.setdefault(ref, new) != new:
                raise PackageError(f"{ref} is given twice, with different content")
        return list(wanted.values())

    async def _members(self, contents: Contents, apis: Mapping[str, Api]) -> list[Live]:
        async def of(kind: str) -> list[Live]:
            if not (api := apis.get(kind) or await self.survey.any_version(kind)):
                return []
            return await self.survey.members(
                api, {*contents[kind]} - {""} if api.namespaced else {""}
            )

        return [m for found in await each(of, contents) for m in found if self._is_member(m)]

    def _is_member(self, obj: Live) -> bool:
        # The label alone proves nothing: controllers copy labels, as from a Service to Endpoints.
        labelled = obj.metadata.labels.get(PART_OF) == self.id
        return labelled and obj.applied_by(self.client.name) is not None

    async def _remove(
        self,
        members: list[Live],
        why: Callable[[Live], str],
        staying: Staying,
        prune: Prune,
        dry_run: bool,
    ) -> list[Step]:
        """Delete each, or let it go if there is a reason `why` it is kept."""
        uids = [obj.metadata.uid for obj in (self.parent.object, self.owner) if obj]

        async def remove(member: Live, attempts: int = _ATTEMPTS) -> Step:
            others = member.other_owners(self.client.name, uids)
            reason = f"it belongs to {others[0].kind} {others[0].name}" if others else why(member)
            reason = reason or ("objects that stay need it" if staying.need(member) else "")
            if reason:
                staying.add(ref_of(member))
            step = Step(ref_of(member), "kept" if reason else "pruned", member, why=reason)
            try:
                if reason and not dry_run:
                    await self._release(member, uids)
                elif not dry_run:
                    await self.client.delete(member, propagation=prune.propagation, unchanged=True)
            except ApiError as error:
                # It has changed since it was judged, perhaps so as to be kept.
                if isinstance(error, Conflict) and attempts > 1:
                    now = await self.survey.get(member.api, member.key) or member
                    if self._is_member(now):
                        return await remove(now, attempts - 1)
                step = Step(step.ref, "failed", member, why=str(error), error=error)
            self.report(step)
            return step

        def wave_of(member: Live) -> tuple[int, str, str, bool]:
            # Kubernetes makes an aggregated role again if it has just seen one of its parts go.
            rank, ref = default_order(ref_of(member))
            return rank, ref.group, ref.kind, "aggregationRule" in member.content

        going = sorted(
            (m for m in members if not m.deleting), key=lambda m: (wave_of(m), ref_of(m))
        )
        steps = []
        for _, wave in groupby(reversed(going), wave_of):
            steps += await each(remove, wave)
        return steps

    async def _release(self, member: Live, uids: list[str]) -> None:
        labels = {key: value for key, value in member.metadata.labels.items() if key != PART_OF}
        with suppress(NotFound):
            await self.client.update(member, member.disowned(uids).with_metadata(labels=labels))


def _contents(refs: Iterable[Ref]) -> dict[str, set[str]]:
    contents: dict[str, set[str]] = {}
    for ref in refs:
        contents.setdefault(ref.group_kind, set()).add(ref.namespace)
    return contents
