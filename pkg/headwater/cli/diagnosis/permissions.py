"""Whether another principal holds a permission, learnt without acting as it.

Policy Troubleshooter's word is final. Without it, a binding in the policy of the resource or its
project shows a grant; but no binding there shows nothing, as a folder or a group may give one.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from grpc import StatusCode

from headwater.cli.diagnosis.findings import Finding, broken, ok, unchecked
from headwater.cli.diagnosis.google import Google
from headwater.cli.diagnosis.needs import Need, needs_of, project_of
from headwater.gcp.errors import GoogleError
from headwater.gcp.rights import TROUBLESHOOTER, Ruling, full_name
from headwater.kube.objects import Resource
from headwater.reconciler.cures import command, grant, member
from headwater.runtime.concurrently import each

LINK = "permission"


async def controller_may(
    cloud: Google, principal: str, objects: Iterable[Resource], default_project: str
) -> list[Finding]:
    """Whether one account could run all the controllers for these objects."""
    needs = {n for obj in objects for _, n in needs_of(obj, project_of(obj, default_project))}
    return await holds_all(cloud, "the controller", principal, needs)


async def holds_all(cloud: Google, who: str, email: str, needs: Iterable[Need]) -> list[Finding]:
    return list(dict.fromkeys(await each(partial(holds, cloud, who, email), sorted(needs))))


async def holds(cloud: Google, who: str, email: str, need: Need, cure: str = "") -> Finding:
    """`cure` is in place of a grant on the resource."""
    wanted = _listed(need.permissions)
    if not email:
        why = "its Google account is not known"
        return unchecked(LINK, f"{who}'s {wanted} in {need.project}", why)
    who, cure = f"{who} ({email})", cure or grant(need.resource, member(email), need.role)
    scopes = await _scopes(cloud, need)
    try:
        for scope in scopes:
            rulings = {p: await _ruling(cloud, email, p, scope) for p in need.permissions}
            if set(rulings.values()) == {Ruling.GRANTED}:
                return ok(LINK, f"{who} has {wanted} on {_shown(scope)}")
    except GoogleError as error:
        doubt: str | GoogleError = error
        if error.code is not StatusCode.UNAUTHENTICATED:
            doubt = f"Policy Troubleshooter gave no answer ({error.message})"
    else:
        if denied := [p for p, ruling in rulings.items() if ruling is Ruling.DENIED]:
            explain = command(
                *("gcloud", "policy-intelligence", "troubleshoot-policy", "iam", full_name(scope)),
                *(f"--principal-email={email}", f"--permission={denied[0]}"),
            )
            return broken(LINK, f"a deny policy keeps {_listed(denied)} from {who}", explain)
        if lacking := [p for p, ruling in rulings.items() if ruling is Ruling.NOT_GRANTED]:
            return broken(LINK, f"{who} lacks {_listed(lacking)} on {_shown(scope)}", cure)
        doubt = "it turns on a condition, or on a policy or group that you may not see"
    if roles := await bound(cloud, member(email), need.permissions, scopes):
        return ok(LINK, f"{who} is bound to {roles}, for {wanted} (deny policies were not seen)")
    what = f"that {who} has {wanted} on {_shown(need.resource)}, as no binding was seen"
    return unchecked(LINK, what, doubt, cure)


def without_troubleshooter(cloud: Google) -> list[Finding]:
    """How to get firmer answers, if Policy Troubleshooter refused."""
    if not (refusal := cloud.troubleshooter_refusal):
        return []
    enable = command("gcloud", "services", "enable", f"{TROUBLESHOOTER}.googleapis.com")
    return [unchecked(LINK, "deny policies, folders or groups", refusal.message, enable)]


async def _scopes(cloud: Google, need: Need) -> list[str]:
    """The project first, as one answer there serves all its resources."""
    scopes = list(dict.fromkeys([f"projects/{need.project}", need.resource]))
    if (bucket := need.resource.removeprefix("projects/_/buckets/")) == need.resource:
        return scopes
    with suppress(GoogleError):  # A bucket's name does not tell which project it is in.
        number = await cloud.ask(cloud.storage.project_number, bucket)
        if number == await cloud.ask(cloud.rights.project_number, need.project):
            return scopes
    return [need.resource]


async def _ruling(cloud: Google, email: str, permission: str, resource: str) -> Ruling:
    if cloud.troubleshooter_refusal:
        raise cloud.troubleshooter_refusal.with_traceback(None)
    try:
        return await cloud.ask(cloud.rights.ruling, email, permission, resource)
    except GoogleError as error:
        if error.code in (StatusCode.PERMISSION_DENIED, StatusCode.RESOURCE_EXHAUSTED):
            cloud.troubleshooter_refusal = error
        raise


async def bound(cloud: Google, to: str, permissions: Iterable[str], scopes: list[str]) -> str:
    """The roles that give a member all these permissions with no condition, if some are seen."""
    missing, roles = set(permissions), []
    for scope in scopes:
        with suppress(GoogleError):
            for binding in (await cloud.policy(scope)).bindings:
                if to in binding.members and not binding.HasField("condition"):
                    with suppress(GoogleError):
                        if given := missing & await cloud.ask(
                            cloud.rights.permissions, binding.role
                        ):
                            missing -= given
                            roles.append(f"{binding.role} on {_shown(scope)}")
        if not missing:
            return " and ".join(roles)
    return ""


def _listed(permissions: Iterable[str]) -> str:
    """Those of one need differ only in their verbs."""
    first, *others = permissions
    subject, _, verb = first.rpartition(".")
    verbs = ",".join([verb, *(other.rpartition(".")[2] for other in others)])
    return f"{subject}.{{{verbs}}}" if others else first


def _shown(resource: str) -> str:
    collection, id = resource.split("/")[-2:]
    return f"{'account' if collection == 'serviceAccounts' else collection[:-1]} {id}"
