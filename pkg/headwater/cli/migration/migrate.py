"""`headwater migrate`: check, show the plan, and carry it out.

No progress is stored. Each step looks at the cluster and the cloud, and does what it finds undone.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

import click

from headwater.cli.diagnosis.findings import Verdict
from headwater.cli.diagnosis.google import google
from headwater.cli.installation.applying import listed
from headwater.cli.installation.checks import require_recent_kubernetes
from headwater.cli.migration import (
    addresses,
    adoption,
    channels,
    control,
    leftovers,
    permissions,
    readiness,
    recording,
    refusals,
    retiring,
    settings,
)
from headwater.cli.migration.survey import Survey, survey
from headwater.cli.migration.work import Options, Step, Task, Work, say
from headwater.cli.output import printable
from headwater.cli.place import confirm
from headwater.cli.progress import progress
from headwater.kube.client import Client
from headwater.kube.errors import Conflict
from headwater.runtime.concurrently import each

STEPS: dict[str, Step] = {
    "Note what works now": recording.begin,
    "Give each Channel's subscribers their subscriptions": channels.subscribe,
    "Stop the old controller": control.stop_controller,
    "Remove its admission webhooks": control.remove_webhooks,
    "Update the CRDs in place": control.update_crds,
    "Remove its webhook server": control.remove_webhook_server,
    "Write the settings": settings.write,
    "Prepare the objects": adoption.prepare,
    "Mark the topics as this cluster's": adoption.mark_topics,
    "Start our controller": control.install,
    "Start our adapters and publishers beside the old ones": readiness.await_pods,
    "Mark the other cloud resources": adoption.mark_others,
    "Move the addresses": addresses.move,
    "Let senders follow": retiring.await_addresses,
    "Retire the old adapters, publishers and BrokerCell": retiring.retire,
    "Remove what Channels no longer use": leftovers.delete_old_resources,
    "Remove the old roles": control.remove_rights,
    "Enforce restricted Pod Security": control.restrict_namespace,
    "Finish": recording.finish,
}
_ATTEMPTS = 5
_RESUME = "No event is lost meanwhile. Run the same command again to go on from here."


async def take_over(kube: Client, options: Options) -> None:
    await permissions.require_administrator(kube)
    await require_recent_kubernetes(kube)
    seen = await survey(kube)
    if not seen.old_controller:
        if seen.record and seen.record.finished:
            click.echo("The migration is complete. To change the image, use `headwater install`.")
            return
        if not seen.record and not any(map(control.converts, await control.crds(kube))):
            raise click.ClickException("there is no knative-gcp here. Use `headwater install`")
    async with google() as cloud:
        work = Work(kube, cloud, options, await recording.record_of(seen))
        await _check(work, seen)
        await _show_plan(work, seen)
        if options.dry_run:
            click.echo("\nThis was a dry run, and nothing was changed.")
        elif options.yes or confirm("\nGo ahead?"):
            await _carry_out(work, seen)
        else:
            raise click.ClickException("nothing was changed. --yes starts without asking")


async def _check(work: Work, seen: Survey) -> None:
    _refuse([problem async for problem in refusals.in_cluster(work, seen)])
    with progress("Checking Google permissions"):
        findings = await permissions.in_google(work, seen)
    _section(
        "Google permissions:", (finding.text().removeprefix("  ") for finding in findings), str
    )
    _refuse([finding.message for finding in findings if finding.verdict is Verdict.BROKEN])
    _refuse([problem async for problem in refusals.in_cloud(work, seen)])


def _refuse(problems: list[str]) -> None:
    if problems:
        lines = map(printable, problems)
        raise click.ClickException(listed("nothing was changed, because", lines, most=200))


async def _show_plan(work: Work, seen: Survey) -> None:
    counts = Counter(obj.api.kind for obj in seen.objects.values())
    _section(
        f"To be adopted, with their cloud resources (default project {work.record.project}):",
        (f"{count} {kind}" for kind, count in counts.items()),
    )
    _section("Not Ready under knative-gcp, so not waited for:", work.unready(seen))
    _section("Settings that are not honoured:", settings.not_honoured(work, seen))
    click.echo("The plan:")
    for number, (title, step) in enumerate(STEPS.items(), 1):
        if tasks := [task async for task in step(work, seen)]:
            click.echo(f"  {number:2}. {title}")
            for task in tasks:
                say(printable(task.text))


def _section(heading: str, lines: Iterable[str], shown: Callable[[str], str] = printable) -> None:
    if lines := list(map(shown, lines)):
        click.echo("\n  ".join([heading, *lines]) + "\n")


async def _carry_out(work: Work, seen: Survey) -> None:
    if not work.options.yes:  # The question may have waited for long.
        seen = await survey(work.kube)
        work = replace(work, record=await recording.record_of(seen))
        _refuse([problem async for problem in refusals.in_cluster(work, seen)])
    click.echo()
    try:
        for number, (title, step) in enumerate(STEPS.items(), 1):
            seen = await _take(f"{number:2}/{len(STEPS)} {title}", step, work, seen)
    except Exception, asyncio.CancelledError:
        click.echo(f"The migration has stopped. {_RESUME}", err=True)
        raise
    click.echo("Headwater has taken over. `headwater status -A` shows every source.")


async def _take(title: str, step: Step, work: Work, seen: Survey, attempt: int = 1) -> Survey:
    """Do what the step finds undone, and return the cluster as it is then."""
    if not (tasks := [task async for task in step(work, seen) if task.action]):
        return seen
    click.echo(title)
    with progress("      done", len(tasks)) as count:

        async def do(task: Task) -> None:
            assert task.action
            await task.action()
            count()

        try:
            await each(do, tasks)
        except Conflict:
            if attempt == _ATTEMPTS:
                raise
            return await _take(title, step, work, await survey(work.kube), attempt + 1)
    return await survey(work.kube)
