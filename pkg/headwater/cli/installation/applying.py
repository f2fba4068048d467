"""Writes and removes the installation's objects, and waits for its pods."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

import click

from headwater import shipped
from headwater.cli.installation.rollout import Rollout, pods_of
from headwater.declarative import (
    ApplySet,
    Manifest,
    PackageError,
    Prune,
    Ref,
    Step,
    ordered,
)
from headwater.declarative.live import Live, ref_of
from headwater.kube.client import Client
from headwater.kube.errors import NotFound
from headwater.kube.kinds import Deployment
from headwater.runtime.concurrently import each

type Report = Callable[[str], None]

_POLL_SECONDS = 0.25


async def apply(
    kube: Client, manifests: list[Manifest], report: Report, dry_run: bool = False
) -> None:
    """Apply any of the installation's objects, pruning nothing. It may be run again."""
    await _apply(shipped.installation(kube, _changes(report, dry_run)), manifests, None, dry_run)


async def prune(kube: Client, manifests: list[Manifest], report: Report, dry_run: bool) -> None:
    """Delete what an earlier `apply` made, and is not among the manifests."""

    def removals(step: Step) -> None:
        if step.action in ("pruned", "kept"):
            _changes(report, dry_run)(step)

    await _apply(shipped.installation(kube, removals), manifests, Prune(), dry_run)


async def wait_ready(
    kube: Client, manifests: list[Manifest], report: Report, timeout: float = 300
) -> None:
    """Wait until every replica of their Deployments is up to date and ready."""
    deployments = shipped.of_kind(manifests, "Deployment")
    rollouts = [Rollout(kube, Ref.of(deployment).key) for deployment in deployments]

    async def pending() -> list[str]:
        return await each(Rollout.pending, rollouts)

    await until_nothing(pending, report, timeout)


async def existing(kube: Client, manifests: Iterable[Manifest]) -> list[Live]:
    """The objects in the cluster that have these kinds and names, whoever made them."""
    survey = shipped.installation(kube).survey

    async def find(manifest: Manifest) -> Live | None:
        with suppress(NotFound):
            api = await survey.api(manifest["apiVersion"], manifest["kind"])
            return await survey.get(api, Ref.of(manifest).key)
        return None

    return [found for found in await each(find, manifests) if found]


async def remove(
    kube: Client, objects: list[Live], report: Report, dry_run: bool, timeout: float
) -> None:
    """Pods go first, while they still have the right to hand their Leases over."""
    deployments = [obj for obj in objects if obj.api == Deployment.api]
    others = [obj for obj in objects if obj.api != Deployment.api]

    async def delete(obj: Live) -> None:
        if not dry_run:
            await kube.delete(obj)
        report(line(ref_of(obj), "deleted", dry_run))

    async def stopping(obj: Live) -> str:
        pods = await pods_of(kube, Deployment.from_manifest(obj.manifest()))
        return f"the pods of {ref_of(obj)} to stop" if pods else ""

    await each(delete, deployments)
    if not dry_run:
        await until_nothing(lambda: each(stopping, deployments), report, timeout)
    # Kubernetes makes an aggregated role again if it has just seen one of its parts go.
    await each(delete, [obj for obj in others if "aggregationRule" in obj.content])
    await each(delete, [obj for obj in others if "aggregationRule" not in obj.content])


async def until_nothing(
    pending: Callable[[], Awaitable[list[str]]], report: Report, timeout: float
) -> None:
    """`pending` says what is still waited for. Each new answer is reported."""
    clock = asyncio.get_running_loop().time
    deadline, before = clock() + timeout, list[str]()
    while waits := [wait for wait in await pending() if wait]:
        if clock() > deadline:
            raise click.ClickException(
                "\n  ".join([f"after {timeout:g} s, still waiting for", *waits])
            )
        for wait in waits:
            if wait not in before:
                report(f"Waiting for {wait}")
        before = waits
        await asyncio.sleep(_POLL_SECONDS)


def line(ref: Ref, action: str, dry_run: bool) -> str:
    return f"{ref} {action}" + (" (dry run)" if dry_run else "")


def _changes(report: Report, dry_run: bool) -> Callable[[Step], None]:
    def tell(step: Step) -> None:
        if step.action not in ("unchanged", "failed"):
            report(line(step.ref, step.action, dry_run) + (f": {step.why}" if step.why else ""))

    return tell


async def _apply(
    objects: ApplySet, manifests: list[Manifest], prune: Prune | None, dry_run: bool
) -> None:
    try:
        outcome = await objects.apply(ordered(manifests), prune=prune, dry_run=dry_run)
    except PackageError as error:
        raise click.ClickException(str(error)) from error
    if failures := outcome.failures:
        raise click.ClickException(listed("some objects were refused:", map(str, failures)))


def listed(heading: str, lines: Iterable[str], most: int = 20) -> str:
    lines = list(lines)
    rest = [f"and {len(lines) - most} more"] if len(lines) > most else []
    return "\n  ".join([heading, *lines[:most], *rest])
