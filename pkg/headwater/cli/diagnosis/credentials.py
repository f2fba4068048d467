"""Whose Google credentials a pod has. A key is only looked into: never used, never shown."""

import re
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from grpc import StatusCode

from headwater.apis.common import SecretKey
from headwater.cli.diagnosis.findings import Finding, broken, ok, unchecked
from headwater.cli.diagnosis.google import Google
from headwater.cli.diagnosis.needs import account_project
from headwater.cli.diagnosis.once import Reader
from headwater.cli.place import Place
from headwater.gcp.errors import GoogleError
from headwater.gcp.iam import account_name
from headwater.kube.client import Client
from headwater.kube.errors import ApiError
from headwater.kube.kinds import Secret, ServiceAccount
from headwater.kube.objects import Key
from headwater.reconciler.cures import command, grant

LINK = "credentials"
_ANNOTATION = "iam.gke.io/gcp-service-account"
_USER_ROLE = "roles/iam.workloadIdentityUser"
_EMAIL = re.compile(r"\b[a-z0-9][-a-z0-9.]*@[-a-z0-9.]+\.gserviceaccount\.com\b")
_NEEDED = {
    "service_account": ("client_email", "private_key", "token_uri"),
    "authorized_user": ("client_id", "client_secret", "refresh_token"),
    "external_account": ("audience", "credential_source"),
}


@dataclass(frozen=True)
class Wearer:
    """Pods that share credentials."""

    account: Key
    """It has no name while the controller is yet to make it."""
    secret: SecretKey | None = None
    optional: bool = False
    """Whether they fall back on ambient credentials while the key is absent."""


@dataclass(frozen=True)
class Identified:
    finding: Finding | None
    """None for ambient credentials, of which nothing shows in the cluster."""
    email: str = ""
    keyed: bool = False


async def account_of(
    kube: Client, namespace: str, service_account: str, secret: SecretKey | None
) -> str:
    """The address in the key or, with no key, the one that Workload Identity gives. Or none."""
    wearer = Wearer(Key(namespace, service_account), secret, optional=True)
    return (await identify(Place(kube, namespace), Reader(kube), wearer)).email


async def identify(place: Place, reader: Reader, wearer: Wearer) -> Identified:
    key, wanted = wearer.account, wearer.secret
    try:
        account = await reader.get(ServiceAccount, key) if key.name else None
        if key.name and not account:
            create = create_account(place, key)
            return Identified(broken(LINK, f"ServiceAccount {key} does not exist", create))
        if wanted:
            secret = await reader.get(Secret, Key(key.namespace, wanted.name))
            if not wearer.optional or (secret and wanted.key in secret.data):
                return _in_key(place, key.namespace, wanted, secret)
    except ApiError as error:
        return Identified(unchecked(LINK, f"those of {key}", error))
    if not account or (email := account.metadata.annotations.get(_ANNOTATION)) is None:
        return Identified(None)
    if not _EMAIL.fullmatch(email):
        message = f"{_ANNOTATION} of ServiceAccount {key} is not a service account's address"
        return Identified(broken(LINK, message, link_account(place, key)))
    return Identified(ok(LINK, f"ServiceAccount {key} is annotated with {email}"), email)


def put_key(place: Place, namespace: str, secret: SecretKey) -> str:
    """Keeps the Secret's other keys, and leaves no copy of this one in an annotation."""
    create = place.command(
        *("kubectl", "create", "secret", "generic", secret.name, "-n", namespace),
        *(f"--from-file={secret.key}=KEY_FILE", "--dry-run=client", "-o", "yaml"),
    )
    manager = f"--field-manager=headwater-{secret.key}"
    apply = place.command("kubectl", "apply", "--server-side", "--force-conflicts", manager, "-f-")
    return f"{create} | {apply}"


def create_account(place: Place, account: Key) -> str:
    return place.command(
        "kubectl", "create", "serviceaccount", account.name, "-n", account.namespace
    )


def link_account(place: Place, account: Key, email: str = "GOOGLE_ACCOUNT") -> str:
    return place.command(
        *("kubectl", "annotate", "-n", account.namespace, f"serviceaccount/{account.name}"),
        *("--overwrite", f"{_ANNOTATION}={email}"),
    )


def _in_key(place: Place, namespace: str, wanted: SecretKey, secret: Secret | None) -> Identified:
    name, cure = f"Secret {namespace}/{wanted.name}", put_key(place, namespace, wanted)
    if secret is None or wanted.key not in secret.data:
        lack = f"has no key {wanted.key}" if secret else "does not exist"
        return Identified(broken(LINK, f"{name} {lack}", cure), keyed=True)
    file: dict[str, object] = {}
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        file = msgspec.json.decode(secret.data[wanted.key], type=dict[str, object])
    if not all(file.get(field) for field in ("type", *_NEEDED.get(str(file.get("type")), ()))):
        message = f"{wanted.key} of {name} is not a Google credentials file"
        return Identified(broken(LINK, message, cure), keyed=True)
    named = file.get("client_email") or file.get("service_account_impersonation_url")
    email = found[0] if (found := _EMAIL.search(str(named))) else ""
    return Identified(ok(LINK, f"{name} holds credentials{email and f' of {email}'}"), email, True)


async def binding(cloud: Google, account: Key, email: str, pool: str) -> Finding:
    """Workload Identity's other half. `pool` is the cluster's project, as far as that is known."""
    pods, resource = f".svc.id.goog[{account}]", account_name(email)
    wanted, what = (
        f"serviceAccount:{pool or 'CLUSTER_PROJECT'}{pods}",
        f"{account} may act as {email}",
    )
    cure, users = grant(resource, wanted, _USER_ROLE), []
    try:
        for scope in (resource, f"projects/{account_project(email)}"):
            for each in (await cloud.policy(scope)).bindings:
                if (
                    each.role == _USER_ROLE
                    and wanted in each.members
                    and not each.condition.ByteSize()
                ):
                    return ok(LINK, what)
                users += each.members
    except GoogleError as error:
        if error.code is not StatusCode.NOT_FOUND:
            return unchecked(LINK, f"that {what}", error, cure)
        create = command(
            *("gcloud", "iam", "service-accounts", "create", email.partition("@")[0]),
            f"--project={account_project(email)}",
        )
        return broken(LINK, f"the Google account {email} does not exist", create)
    federated = f"/subject/ns/{account.namespace}/sa/{account.name}"
    for user in users:
        if user.endswith((pods, federated)) or (
            user.startswith("principalSet:") and ".svc.id.goog/" in user
        ):
            why = f"{user} is bound, but in another pool, role or form, or under a condition"
            return unchecked(LINK, f"that {what}", why, cure)
    return broken(LINK, f"nothing lets ServiceAccount {account} act as {email}", cure)
