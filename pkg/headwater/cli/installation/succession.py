"""Whether the other form's controllers could do the work of those that they are to replace."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import click

from headwater import shipped
from headwater.cli.diagnosis import credentials, permissions
from headwater.cli.diagnosis.controllers import default_project, needs_by_kind, runs, wearer_of
from headwater.cli.diagnosis.credentials import Identified
from headwater.cli.diagnosis.estate import survey
from headwater.cli.diagnosis.examination import Examination
from headwater.cli.diagnosis.findings import Finding, Verdict, broken, ok, unchecked
from headwater.cli.diagnosis.google import google
from headwater.cli.diagnosis.needs import Need
from headwater.cli.diagnosis.once import Reader
from headwater.cli.installation.applying import listed
from headwater.cli.place import Place
from headwater.gcp.errors import GoogleError
from headwater.kube.kinds import ConfigMap, Deployment, ServiceAccount
from headwater.kube.objects import Key
from headwater.reconciler.cures import grant

_VARIABLES = Key(shipped.NAMESPACE, "config-controller")


async def require_fit(place: Place, old: Sequence[Deployment], new: Sequence[Deployment]) -> None:
    """Refuses what is seen to be lacking, and warns of what cannot be seen."""
    async with google() as cloud:
        exam = Examination(place, Reader(place.kube), cloud, shipped.NAMESPACE)
        findings = [*await _variables(exam, old, new), *await _rights(exam, old, new)]
    told = [each for each in dict.fromkeys(findings) if each.verdict is not Verdict.OK]
    lines = [finding.text().removeprefix("  ") for finding in told]
    if any(finding.verdict is Verdict.BROKEN for finding in told):
        heading = "nothing was changed, as the new form would not work. Mend this, or add --force:"
        raise click.ClickException(listed(heading, lines))
    if lines:
        click.echo(listed("Before the form changes:", lines), err=True)


async def _variables(
    exam: Examination, old: Sequence[Deployment], new: Sequence[Deployment]
) -> list[Finding]:
    """Those that were added to a Deployment go with it."""

    def names(deployment: Deployment) -> set[str]:
        return {each.name for each in deployment.spec.template.spec.containers[0].env}

    shared = await exam.reader.get(ConfigMap, _VARIABLES)
    kept = set(shared.data if shared else ()).union(*map(names, new))
    target = "configmap", _VARIABLES.name
    return [
        broken(
            "settings",
            f"{name} is set on Deployment {deployment.key} alone. Put it in {_VARIABLES.name}",
            exam.kubectl("edit", exam.system, *target)
            if shared
            else exam.kubectl("create", exam.system, *target, f"--from-literal={name}=VALUE"),
        )
        for deployment in old
        for name in sorted(names(deployment) - kept)
    ]


async def _rights(
    exam: Examination, old: Sequence[Deployment], new: Sequence[Deployment]
) -> list[Finding]:
    exam.project = await default_project(exam.reader, exam.system)
    objects = (await survey(exam.place.kube)).objects
    # What does not work today is no reason to grant anything.
    working = [obj for obj in objects if obj.ready.status == "True"]
    return [
        finding
        for kind, needs in sorted(needs_by_kind(working, exam.project).items())
        for before, after in product(old, new)
        if runs(before, kind) and runs(after, kind)
        for finding in await _handover(exam, before, after, needs)
    ]


async def _handover(
    exam: Examination, old: Deployment, new: Deployment, needs: set[Need]
) -> list[Finding]:
    before, after = await _identify(exam, old), await _identify(exam, new)
    was, account = wearer_of(old).account, wearer_of(new).account
    findings = [after.finding] if after.finding else []
    if after.email:
        if not after.keyed:
            findings.append(
                await credentials.binding(exam.cloud, account, after.email, exam.project)
            )
        if after.email != before.email:
            findings += await permissions.holds_all(exam.cloud, str(account), after.email, needs)
        return findings
    direct = [await _direct(exam, was, account, need) for need in sorted(needs)]
    if before.email and any(finding.verdict is not Verdict.OK for finding in direct):
        cure = credentials.link_account(exam.place, account, before.email)
        if not await exam.reader.get(ServiceAccount, account):
            cure = f"{credentials.create_account(exam.place, account)} && {cure}"
        message = f"{was} acts as {before.email}, and {account} would not"
        return [broken(credentials.LINK, message, cure)]
    return [*findings, *direct]


async def _identify(exam: Examination, deployment: Deployment) -> Identified:
    wearer = wearer_of(deployment)
    if not await exam.reader.get(ServiceAccount, wearer.account):  # It is about to be made.
        wearer = replace(wearer, account=Key(exam.system, ""))
    return await credentials.identify(exam.place, exam.reader, wearer)


async def _direct(exam: Examination, was: Key, account: Key, need: Need) -> Finding:
    """Of roles that go straight to a ServiceAccount, as with GKE's pool or by federation."""
    link, project = permissions.LINK, f"projects/{need.project}"
    wanted = f"{need.role} on project {need.project}"
    try:
        policy = await exam.cloud.policy(project)
    except GoogleError as error:
        return unchecked(link, f"that {account} has {wanted}", error)
    members = sorted({member for binding in policy.bindings for member in binding.members})
    heirs = [each.removesuffix(was.name) + account.name for each in _naming(was, members)]
    scopes = list(dict.fromkeys([project, need.resource]))
    for member in {*heirs, *_naming(account, members)}:
        if await permissions.bound(exam.cloud, member, need.permissions, scopes):
            return ok(link, f"{account} has {wanted}")
    if heirs:
        return broken(link, f"{account} lacks {wanted}", grant(project, heirs[0], need.role))
    return unchecked(link, f"that {account} has {wanted}", "its Google account is not known")


def _naming(account: Key, members: Sequence[str]) -> list[str]:
    namespace, name = account
    subject = f"principal:.*/subject/(ns/{namespace}/sa/|system:serviceaccount:{namespace}:){name}"
    return [member for member in members if re.fullmatch(subject, member)]
