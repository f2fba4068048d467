"""The controller that keeps each resource's package installed."""

import asyncio
from collections.abc import Iterator, Sequence

from loguru import logger
from msgspec.structs import replace
from prometheus_client.core import Metric

from headwater.declarative.channels import Channels
from headwater.declarative.health import kstatus
from headwater.declarative.installation import Installation
from headwater.declarative.manifests import PackageError
from headwater.declarative.metrics import Metrics
from headwater.declarative.options import Hook, Options, Run, awaited, combined
from headwater.declarative.outcome import Outcome
from headwater.declarative.pruning import Prune
from headwater.declarative.removal import Removal
from headwater.declarative.resource import Packaged
from headwater.declarative.status import show_error, show_outcome
from headwater.kube.errors import ApiError, Conflict
from headwater.kube.objects import Key
from headwater.runtime.builder import Builder
from headwater.runtime.controller import Requeue, Terminal
from headwater.runtime.lifecycle import Lifecycle, NotReady, Report
from headwater.runtime.manager import Manager
from headwater.runtime.parts import Stage, Together
from headwater.runtime.predicates import intent_changed

_SWEEP_SECONDS = 5


def installer[R: Packaged](manager: Manager, kind: type[R], *options: Options[R]) -> Together:
    """A controller for `manager.add`, which installs, upgrades and repairs a package."""
    chosen = combined(*options)
    if "load" not in chosen:
        chosen["load"] = Channels()
    steps = _Installer(manager, kind, chosen)
    return Together(steps, steps.controller)


class _Installer[R: Packaged]:
    stage = Stage.ALWAYS
    conditions = ()

    def __init__(self, manager: Manager, kind: type[R], options: Options[R]) -> None:
        self._manager, self._options = manager, options
        self._resources = manager.cache.informer(kind)
        self._installations: dict[Key, Installation[R]] = {}
        self._metrics = Metrics(kind.api, options.get("forget_after", 100))
        self._tasks = asyncio.TaskGroup()
        self._lifecycle = Lifecycle(kind, self, manager.cache, manager.recorder)
        self._removal = Removal(manager.recorder)
        self.controller = (
            Builder(manager.cache)
            .for_(kind, where=intent_changed)
            .handles(kind, self._removal.hear)
            .build(self._pass)
        )

    async def run(self) -> None:
        """Hold the watches, and end those of resources that another replica has taken over."""
        async with self._tasks:
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                for key in [k for k in self._installations if not self.controller.impl.leads(k)]:
                    self._forget(key)

    def collect(self) -> Iterator[Metric]:
        return self._metrics.collect()

    async def _pass(self, key: Key) -> Requeue | None:
        requeue = await self._lifecycle.reconcile(key)
        resource = self._resources.get(key)
        if not resource or (resource.deleting and not requeue):
            self._metrics.manages(key, ())
            self._forget(key)
        elif (installation := self._installations.get(key)) and (run := installation.run):
            installation.run, run.resource = None, resource
            await _call(self._options.get("after_status", ()), run)
        return requeue

    async def reconcile(self, resource: R, report: Report[R]) -> None:
        installation = self._installation(resource)
        run = installation.run = Run(resource, report)
        try:
            await _call(self._options.get("preflight", ()), run)
            await self._apply(installation, run)
        except Conflict:
            raise
        except Exception as error:
            foreseen = isinstance(error, PackageError | ApiError | NotReady | Terminal)
            logger.opt(exception=not foreseen).warning("Cannot install", error=str(error))
            show_error(report, error)
            run.error = error
        if not report.requeue:
            report.again(installation.until_refresh)
        failed = run.error or (run.outcome and run.outcome.failures)
        self._metrics.reconciled(resource.key, bool(failed))
        await _call(self._options.get("before_status", ()), run)

    async def _apply(self, installation: Installation[R], run: Run[R]) -> None:
        options, resource, report = self._options, run.resource, run.report
        run.objects, version = await installation.rendered(resource)
        await _call(options.get("before_apply", ()), run)
        await installation.aim(resource)
        prune = options["prune"](resource) if "prune" in options else Prune()
        try:
            outcome = run.outcome = await installation.applier.apply(
                run.objects, prune=prune, validate=options.get("validate", False)
            )
        finally:
            report.object = replace(report.object, metadata=installation.set.parent.object.metadata)
        _log(outcome)
        show_outcome(report, outcome, options.get("health", kstatus))
        present = [step.after for step in outcome if step.after]
        if outcome.failures:  # What was to be pruned is still there, and still watched.
            installation.watches.follow(present, keep_others=True)
            self._metrics.manages(resource.key, present, keep_others=True)
            return
        installation.watches.follow([*present, *installation.set.spared])
        self._metrics.manages(resource.key, present)
        report.set(version=version)
        await _call(options.get("after_apply", ()), run)

    async def finalize(self, resource: R, report: Report[R]) -> bool:
        installation = self._installation(resource)
        await installation.aim(resource)
        owner = installation.set.owner
        if owner and owner.metadata.uid == resource.metadata.uid:
            _log(await self._removal.remove(resource, installation))
        return True

    def _installation(self, resource: R) -> Installation[R]:
        key, impl = resource.key, self.controller.impl
        if (found := self._installations.get(key)) and found.serves(resource):
            return found
        if found:
            found.close()
        made = self._installations[key] = Installation(
            resource, self._options, self._manager.cache, self._tasks, lambda: impl.enqueue_key(key)
        )
        return made

    def _forget(self, key: Key) -> None:
        self._metrics.forget(key)
        if installation := self._installations.pop(key, None):
            installation.close()


async def _call[R: Packaged](hooks: Sequence[Hook[R]], run: Run[R]) -> None:
    for hook in hooks:
        await awaited(hook(run))


def _log(outcome: Outcome) -> None:
    for step in outcome:
        if step.action == "failed":
            logger.warning("An object was refused", object=str(step.ref), error=step.why)
        elif step.action not in ("unchanged", "ignored"):
            logger.info("Changed an object", object=str(step.ref), action=step.action)
