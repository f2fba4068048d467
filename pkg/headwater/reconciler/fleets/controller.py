"""Keeps each fleet's objects for as long as a member needs them.

A key is a fleet's namespace and name. Every object carries that name in a label, so what a crash
leaves behind still queues its fleet, and is removed.
"""

import re
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from headwater.apis import health
from headwater.apis.health import Member
from headwater.apis.names import IDENTITY_LABEL, LOG_LEVEL_ANNOTATION, METRICS_ANNOTATION
from headwater.apis.pubsub import PullSubscription
from headwater.kube.errors import ApiError, Conflict, Unreachable
from headwater.kube.kinds import ConfigMap, Deployment, Pod, Role, RoleBinding, ServiceAccount
from headwater.kube.objects import Key, Resource
from headwater.reconciler.base import Base
from headwater.reconciler.cures import command
from headwater.reconciler.fleets.pods import Pods
from headwater.reconciler.fleets.resources import Fleet, token_account
from headwater.reconciler.fleets.settings import DataplaneConfig
from headwater.reconciler.settings import Observability, Tracing
from headwater.reconciler.upkeep import Upkeep
from headwater.runtime.builder import Builder
from headwater.runtime.controller import Requeue
from headwater.runtime.lifecycle import NotReady
from headwater.runtime.parts import Runnable, Together
from headwater.runtime.queue import Priority
from headwater.runtime.store import Change
from headwater.runtime.wiring import Controller

AUTHENTICATION_PENDING = "AuthenticationCheckPending"
_OWN_NAME = re.compile("headwater-.+-[0-9a-f]{8}")
# In the order of deletion.
_KINDS: tuple[type[Resource], ...] = Deployment, RoleBinding, Role, ConfigMap, ServiceAccount


def fleet_keys(part: Resource) -> list[Key]:
    """The fleet that a Deployment, pod or other part belongs to."""
    name = part.metadata.labels.get(IDENTITY_LABEL)
    return [Key(part.metadata.namespace, name)] if name else []


def _fleet_of(member: Member) -> list[Fleet]:
    """One whose delivery is held still counts, so that what people set on its fleet stays."""
    held = isinstance(member, PullSubscription) and member.status.identity and not member.deleting
    return [Fleet.of(member)] if member.served_by or held else []


def _joined_keys(member: Member) -> list[Key]:
    return [fleet.key for fleet in _fleet_of(member)]


def _signs(member: Member) -> bool:
    return isinstance(member, PullSubscription) and member.status.auth is not None


def _moved[F: Member](change: Change[F]) -> bool:
    old, new = (m and (_joined_keys(m), m.served_by, _signs(m)) for m in (change.old, change.new))
    return old != new


class Fleets[F: Member]:
    def __init__(self, base: Base, kind: type[F], program: str) -> None:
        self.upkeep = Upkeep(base.cache, program)
        self._kind = kind
        self._program = program
        self.members = base.cache.informer(kind).index(_joined_keys)
        self.pods = base.cache.informer(Pod, self.upkeep.scope).index(fleet_keys)
        self.outcomes: dict[Key, dict[str, NotReady]] = {}
        """What kept Deployments from being right at each fleet's last pass, once it has had one."""
        self._wake: Callable[[F, Priority], None] = lambda member, priority: None
        self._base = base
        self._settings = base.configs.watch("config-dataplane", DataplaneConfig.parse)
        self._observability = base.configs.watch("config-observability", Observability.parse)
        self._tracing = base.configs.watch("config-tracing", Tracing.parse)
        self._accounts = base.cache.informer(ServiceAccount)
        self._users = base.cache.informer(kind).index(
            lambda member: [fleet.account for fleet in _fleet_of(member)]
        )
        self._parts = [
            base.cache.informer(part, self.upkeep.scope).index(fleet_keys) for part in _KINDS
        ]

    def watched(self, builder: Builder) -> Builder:
        """Has the members' own controller hear of their Deployments and pods."""

        def members(part: Resource) -> list[Key]:
            return [member.key for key in fleet_keys(part) for member in self.members[key]]

        for kind in (Deployment, Pod):
            builder.watches(kind, members, self.upkeep.scope)
        return builder

    def beside(self, controller: Controller) -> Runnable:
        """Run with the members' own controller, waking a member when there is news of it."""
        self._wake = controller.impl.enqueue
        self._base.cache.informer(ConfigMap, self.upkeep.scope).subscribe(self._hear)
        return Together(controller, self._controller())

    def _hear(self, change: Change[ConfigMap]) -> None:
        """A report covers a whole fleet, so only the members whose part of it changed are told."""
        if change.priority is not Priority.CHANGE:  # At the start, every member is queued anyway.
            return
        old, new = (config.data if config else {} for config in (change.old, change.new))
        news: set[str] = set()
        for pod in old.keys() | new.keys():
            if old.get(pod) != new.get(pod):
                before, after = (health.decode(data.get(pod, "[]")) for data in (old, new))
                news |= {id for id in {*before, *after} if before.get(id) != after.get(id)}
        for member in (m for key in fleet_keys(change.latest) for m in self.members[key]):
            if health.member_id(member) in news:
                self._wake(member, Priority.CHANGE)

    def _controller(self) -> Controller:
        builder = (
            Builder(self._base.cache, self._program)
            .watches(self._kind, _joined_keys, where=_moved)
            .watches(ServiceAccount, self._fleets_running_as)
            .watches(Pod, fleet_keys, self.upkeep.scope)
            .resync(self._base.options.resync_seconds)
        )
        for kind in _KINDS:
            builder.watches(kind, fleet_keys, self.upkeep.scope)
        controller = builder.build(self)
        self._base.configs.subscribe(controller.resync)
        return controller

    async def reconcile(self, key: Key) -> Requeue | None:
        members, problems = self.members[key], {}
        wanted = {member.served_by: member for member in members if member.served_by}
        if wanted:
            fleet = Fleet.of(members[0])
            blocked = await self._problem_of(self._ensure_shared(fleet, members))
            for name, member in wanted.items():
                if problem := blocked or await self._problem_of(self._ensure_deployment(member)):
                    problems[name] = problem
        await self._prune(key, members)
        self._tell(key, members, problems)
        return Requeue() if any(problem.retry for problem in problems.values()) else None

    def _tell(self, key: Key, members: list[F], problems: dict[str, NotReady]) -> None:
        before = self.outcomes.pop(key, None)
        if members:
            self.outcomes[key] = problems
        for member in self.members[key]:
            was, now = (before or {}).get(member.served_by), problems.get(member.served_by)
            if before is None or str(was) != str(now):
                # After a restart this is every member, and a new source must not wait for them.
                routine = not now and member.ready.status == "True"
                self._wake(member, Priority.RESYNC if routine else Priority.CHANGE)
            if now and before is not None and not was and member.ready.status == "True":
                # A pod that runs already keeps it Ready, until that pod has to be replaced.
                self._base.recorder.warning(member, "UpkeepFailed", str(now))

    async def _problem_of(self, work: Awaitable[object]) -> NotReady | None:
        try:
            await work
        except NotReady as cause:
            return cause
        except Conflict, Unreachable:
            raise
        except ApiError as refusal:
            return NotReady(f"Kubernetes refused {self._program}: {refusal}", retry=True)
        return None

    async def _ensure_deployment(self, member: F) -> None:
        fleet, name = Fleet.of(member), member.served_by
        settings = self._settings.get().of(fleet.namespace, fleet.component)
        traces = {} if self._tracing.problem else self._tracing.get().environment
        pods = Pods(fleet, self._base.options.image, settings, traces)
        autoscaled = isinstance(member, PullSubscription) and member.autoscaled
        await self.upkeep.ensure(fleet.deployment(name, pods.of(name, autoscaled)))

    def _live_settings(self) -> dict[str, str]:
        levels, observability, found = self._base.log_levels, self._observability, {}
        if not levels.problem and (level := levels.get().adapter):
            found[LOG_LEVEL_ANNOTATION] = level
        if not observability.problem and not observability.get().metrics:
            found[METRICS_ANNOTATION] = "none"
        return found

    async def _ensure_shared(self, fleet: Fleet, members: list[F]) -> None:
        ensure = self.upkeep.ensure
        await self._ensure_account(fleet)
        board = await ensure(fleet.health(self._live_settings()))
        subjects = sorted(token_account(member) for member in members if _signs(member))
        for name in subjects:
            await ensure(fleet.service_account(name))
        await ensure(fleet.role(subjects))
        await ensure(fleet.role_binding())
        pods = {pod.metadata.name for pod in self.pods[fleet.key]}
        reports = {pod: report for pod, report in board.data.items() if pod in pods}
        if len(reports) < len(board.data):
            await self._base.kube.update(board, replace(board, data=reports))

    async def _ensure_account(self, fleet: Fleet) -> None:
        """The user's own ServiceAccount is used as it is, even under the name that ours has."""
        found, named = self._accounts.get(fleet.account), fleet.identity.service_account_name
        if named and not found:
            create = command("kubectl", "create", "serviceaccount", named, "-n", fleet.namespace)
            message = f"ServiceAccount {fleet.account} does not exist. Create it: {create}"
            raise NotReady(message, AUTHENTICATION_PENDING, "Unknown")
        if not named and (not found or found in self.upkeep.scope):
            await self.upkeep.ensure(fleet.service_account(fleet.account.name))

    async def _prune(self, key: Key, members: list[F]) -> None:
        deployments = {m.served_by or Fleet.of(m).deployment_for(m) for m in members}
        others = {token_account(member) for member in members if _signs(member)}
        if members or self.pods[key]:  # A pod that is stopping still needs its rights.
            others.add(key.name)
        for part in (part for index in self._parts for part in index[key]):
            name = part.metadata.name
            # Labels alone prove nothing: a person's copy of a part has them too.
            ours = name == key.name or _OWN_NAME.fullmatch(name)
            kept = deployments if isinstance(part, Deployment) else others
            if ours and name not in kept and not part.deleting:
                await self._base.kube.delete(part)

    def _fleets_running_as(self, account: ServiceAccount) -> set[Key]:
        return {Fleet.of(member).key for member in self._users[account.key]}
