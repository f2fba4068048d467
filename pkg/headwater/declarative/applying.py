"""One pass over a set's objects: look at each, and write those that are not right."""

import asyncio
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from headwater.declarative.live import DIGEST, Live, ref_of, stamped, still_ours, yielding
from headwater.declarative.manifests import CRD, Manifest, Ref, defined_by, dig, with_metadata
from headwater.declarative.outcome import Action, Step
from headwater.declarative.pruning import CREATE_ONLY, IGNORE, PRUNE
from headwater.declarative.secrets import redacted, secret_values
from headwater.declarative.survey import PART_OF, Survey
from headwater.kube.errors import ApiError, NotFound
from headwater.kube.objects import Api
from headwater.runtime.concurrently import each

ESTABLISH_SECONDS = 60
_FIRST = {CRD: 0, "Namespace": 1}


class Wanted(NamedTuple):
    ref: Ref
    api: Api | None
    manifest: Manifest


class Pass:
    """`settled` outlives it, and holds our share of the fields of each object last found right."""

    def __init__(
        self,
        survey: Survey,
        set_id: str,
        owner_uid: str,
        wanted: Sequence[Wanted],
        settled: dict[Ref, Mapping[str, Any] | None],
    ) -> None:
        self._survey, self._client, self._id, self._settled = survey, survey.client, set_id, settled
        self._owner_uid = owner_uid
        self._wanted = sorted(wanted, key=lambda w: _FIRST.get(w.ref.group_kind, 2))
        self._live: dict[Ref, Live] = {}
        self.unreadable: dict[Api, ApiError] = {}
        self.strays: set[str] = set()
        """The kinds of which `look` came upon members that are not wanted."""
        self._made: dict[Ref, Step] = {}
        for ref in settled.keys() - {w.ref for w in wanted}:
            del settled[ref]

    async def look(self) -> None:
        by_api: dict[Api, set[Ref]] = {}
        for ref, api, _ in self._wanted:
            if api:
                by_api.setdefault(api, set()).add(ref)

        async def look_at(api: Api) -> None:
            refs = by_api[api]
            try:
                members = await self._survey.members(api, {ref.namespace for ref in refs})
                found = {ref_of(obj): obj for obj in members}
                others = await self._survey.named(api, [ref.key for ref in refs - found.keys()])
            except ApiError as error:
                self.unreadable[api] = error
            else:
                self.strays |= {ref.group_kind for ref in found.keys() - refs}
                found |= {ref_of(obj): obj for obj in others}
                self._live |= {ref: found[ref] for ref in refs & found.keys()}

        await each(look_at, by_api)

    async def make_namespace(self, name: str) -> None:
        """Ahead of its turn, if it is one of the objects, so that the parent can live in it."""
        for wanted in self._wanted:
            if wanted.ref == Ref("", "Namespace", name):
                self._made[wanted.ref] = await self._step(wanted, dry_run=False)

    async def run(self, report: Callable[[Step], object], dry_run: bool = False) -> list[Step]:
        async def step(wanted: Wanted) -> Step:
            done = self._made.get(wanted.ref) or await self._step(wanted, dry_run)
            report(done)
            return done

        # A kind at a time, as a RoleBinding needs its Role and a pod its ServiceAccount.
        steps = []
        for _, wave in groupby(self._wanted, lambda wanted: wanted.api):
            steps += await each(step, wave)
        return steps

    async def _step(self, wanted: Wanted, dry_run: bool) -> Step:
        ref, api, manifest = wanted
        live = self._live.get(ref)
        action: Action
        try:
            if not api:
                raise NotFound(f"the cluster serves no kind {ref.kind} in {manifest['apiVersion']}")
            if api in self.unreadable:
                raise self.unreadable[api].with_traceback(None)
            if live and IGNORE in live.metadata.annotations:
                live = live if dry_run else await self._shielded(live)
                return Step(ref, "ignored", live, live, f"it has the annotation {IGNORE}")
            if live and manifest["metadata"]["annotations"].get(CREATE_ONLY) == "true":
                live = live if dry_run else await self._shielded(live, {CREATE_ONLY: "true"})
                return Step(ref, "unchanged", live, live, "it is create-only")
            manifest = self._suited(manifest, live) if live else manifest
            if live and (other := self._other_owner(manifest, live)):
                raise ApiError(f"it belongs to {other}")
            if live and self._is_right(ref, manifest, live):
                action, after = "unchanged", live
            else:
                action = "configured" if live else "created"
                after = await self._write(api, manifest, dry_run)
            if not dry_run:
                self._live[ref], self._settled[ref] = after, after.applied_by(self._client.name)
                if ref.group_kind == CRD:
                    after = await self._established(after)
        except ApiError as error:
            why = redacted(str(error), secret_values([manifest]))
            return Step(ref, "failed", live, live, why, error)
        return Step(ref, action, live, after)

    async def _shielded(self, live: Live, notes: Mapping[str, str] = frozendict()) -> Live:
        """Out of reach of the garbage collector, which heeds no annotation."""
        new = live.disowned([self._owner_uid])
        if live.metadata.labels.get(PART_OF) == self._id:
            new = new.with_metadata(annotations={**live.metadata.annotations, **notes})
        return await self._client.update(live, new)

    def _suited(self, manifest: Manifest, live: Live) -> Manifest:
        kept = live.metadata.annotations.get(PRUNE) == "false"
        if kept and self._owner_uid in _owner_uids(manifest):
            manifest = stamped(with_metadata(manifest, ownerReferences=None))
        return yielding(manifest, live)

    def _other_owner(self, manifest: Manifest, live: Live) -> str:
        if (set_id := live.metadata.labels.get(PART_OF, self._id)) != self._id:
            owner = live.metadata.controller
            return f"{owner.kind} {owner.name}" if owner else f"another ApplySet, {set_id}"
        others = live.other_owners(self._client.name, _owner_uids(manifest))
        return next((f"{owner.kind} {owner.name}" for owner in others if owner.controller), "")

    def _is_right(self, ref: Ref, manifest: Manifest, live: Live) -> bool:
        fields = live.applied_by(self._client.name)
        digest = manifest["metadata"]["annotations"][DIGEST]
        if fields is None or live.metadata.annotations.get(DIGEST) != digest:
            return False
        return fields == self._settled.get(ref) or still_ours(manifest, fields, live)

    async def _write(self, api: Api, manifest: Manifest, dry_run: bool) -> Live:
        kind = Live.served_at(api)
        try:
            return await self._client.apply_manifest(kind, manifest, dry_run)
        except ApiError as error:
            if dry_run and self._must_wait(manifest, error):
                return kind.from_manifest(manifest)
            raise

    def _must_wait(self, manifest: Manifest, error: ApiError) -> bool:
        """Whether a dry run failed only as it cannot see what the set would have written first."""
        ref = Ref.of(manifest)
        if (manifest["apiVersion"], ref.kind) in self._redefined:
            return True
        # A Namespace, a binding's role, or a pod's ServiceAccount or class.
        missing = re.search(r'"([^"]+)" not found|with name (\S+) was found', str(error))
        return missing is not None and (missing[1] or missing[2]) in self._absent

    @cached_property
    def _absent(self) -> set[str]:
        return {ref.name for ref, _, _ in self._wanted if ref not in self._live}

    @cached_property
    def _redefined(self) -> Collection[tuple[str, str]]:
        return defined_by(
            manifest
            for ref, _, manifest in self._wanted
            if ref.group_kind == CRD
            and not ((live := self._live.get(ref)) and self._is_right(ref, manifest, live))
        )

    async def _established(self, crd: Live) -> Live:
        clock, pause = asyncio.get_running_loop().time, 0.02
        deadline = clock() + ESTABLISH_SECONDS
        while True:
            conditions = {c["type"]: c for c in dig(crd.content, "status", "conditions") or ()}
            if dig(conditions, "NamesAccepted", "status") == "False":
                raise ApiError(conditions["NamesAccepted"].get("message", "its names are taken"))
            if dig(conditions, "Established", "status") == "True":
                return crd
            if clock() > deadline:
                raise ApiError(f"it was not established within {ESTABLISH_SECONDS} s")
            await asyncio.sleep(pause := min(pause * 1.5, 1))
            crd = await self._client.get(type(crd), crd.key)


def _owner_uids(manifest: Manifest) -> list[str]:
    return [dig(owner, "uid") for owner in manifest["metadata"].get("ownerReferences") or ()]
