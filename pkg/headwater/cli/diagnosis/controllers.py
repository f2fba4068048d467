"""The installation: controllers that run and lead, their settings, and their Google rights."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from headwater.apis.common import SecretKey
from headwater.cli.diagnosis import credentials, permissions
from headwater.cli.diagnosis.credentials import Wearer
from headwater.cli.diagnosis.examination import Examination
from headwater.cli.diagnosis.findings import Finding, broken, ok, unchecked
from headwater.cli.diagnosis.leaders import leases_of, said_by_leader
from headwater.cli.diagnosis.needs import Need, account_project, needs_of, project_of
from headwater.cli.diagnosis.once import Reader
from headwater.cli.diagnosis.pods import not_running
from headwater.kube.errors import ApiError
from headwater.kube.kinds import ConfigMap, Deployment
from headwater.kube.objects import Key
from headwater.reconciler.access import NOT_PERMITTED, AccessConfig
from headwater.reconciler.fleets.settings import DataplaneConfig
from headwater.reconciler.leadership import PRINCIPAL_ANNOTATION, PROJECT_ANNOTATION, Leadership
from headwater.reconciler.settings import AuthConfig, LogLevels, Observability, Residency, Tracing
from headwater.runtime.lifecycle import Managed

_LINK = "controller"
_EVERY_SOURCE_USES = "PullSubscription"
SETTINGS: Mapping[str, Callable[[Mapping[str, str]], object]] = {
    "config-access": AccessConfig.parse,
    "config-dataplane": DataplaneConfig.parse,
    "config-dataresidency": Residency.parse,
    "config-gcp-auth": AuthConfig.parse,
    "config-leader-election": Leadership.parse,
    "config-logging": LogLevels.parse,
    "config-observability": Observability.parse,
    "config-tracing": Tracing.parse,
}


async def check_installation(exam: Examination, objects: Sequence[Managed]) -> list[Finding]:
    """It also fills in what `exam` knows of the controllers."""
    with suppress(ApiError):
        exam.project = await default_project(exam.reader, exam.system)
        exam.pool = await _variable(exam.reader, exam.system, "CLUSTER_PROJECT_ID")
    needs = needs_by_kind(objects, exam.project)
    kinds = sorted({_EVERY_SOURCE_USES, *needs, *(obj.api.kind for obj in objects)})
    findings = [*await _leaders(exam, kinds), *await _settings(exam)]
    by_account: defaultdict[str, set[Need]] = defaultdict(set)
    for kind in kinds:
        email, found = await _account(exam, kind)
        by_account[email] |= needs[kind]
        findings += found
    for email, its in by_account.items():
        findings += await permissions.holds_all(exam.cloud, "the controller", email, its)
    return list(dict.fromkeys(findings))


def needs_by_kind(objects: Iterable[Managed], default: str) -> defaultdict[str, set[Need]]:
    """What the controller of each kind must be allowed, to look after these objects."""
    needs: defaultdict[str, set[Need]] = defaultdict(set)
    for obj in objects:
        # One that is refused makes the controller use none of its rights.
        if (project := project_of(obj, default)) and obj.ready.reason != NOT_PERMITTED:
            for kind, need in needs_of(obj, project):
                needs[kind].add(need)
    return needs


def runs(deployment: Deployment, kind: str) -> bool:
    programs = ("headwater-controller",), (f"headwater-{kind.lower()}-controller",)
    return deployment.spec.template.spec.containers[0].command[:1] in programs


async def default_project(reader: Reader, system: str) -> str:
    said = await said_by_leader(reader, system, _EVERY_SOURCE_USES, PROJECT_ANNOTATION)
    return said or await _variable(reader, system, "PROJECT_ID")


async def _variable(reader: Reader, system: str, name: str) -> str:
    if not (deployment := await _deployment(reader, system, _EVERY_SOURCE_USES)):
        return ""
    container, values = deployment.spec.template.spec.containers[0], dict[str, str]()
    for each in container.env_from:
        if each.config_map_ref:
            config = await reader.get(ConfigMap, Key(system, each.config_map_ref.name))
            values |= config.data if config else {}
    return (values | {each.name: each.value for each in container.env}).get(name, "")


async def _deployment(reader: Reader, system: str, kind: str) -> Deployment | None:
    found = [each for each in await reader.all(Deployment, system) if runs(each, kind)]
    return max(found, key=lambda deployment: deployment.status.ready_replicas, default=None)


async def _leaders(exam: Examination, kinds: Iterable[str]) -> list[Finding]:
    states: defaultdict[Finding, list[str]] = defaultdict(list)
    try:
        for kind in kinds:
            states[await _leader(exam, kind)].append(kind)
    except ApiError as error:
        return [unchecked(_LINK, "that the controllers run", error)]
    return [
        Finding(_LINK, state.verdict, f"{state.message} ({', '.join(its)})", state.cure)
        for state, its in states.items()
    ]


async def _leader(exam: Examination, kind: str) -> Finding:
    if leases := await leases_of(exam.reader, exam.system, kind):
        holders = {lease.spec.holder_identity.partition("_")[0] for lease in leases}
        return ok(_LINK, f"led by {', '.join(sorted(holders))}")
    exam.leaderless.add(kind)
    if not (deployment := await _deployment(exam.reader, exam.system, kind)):
        install = exam.place.command("headwater", "install", "--image", "IMAGE")
        return broken(_LINK, f"there is none in namespace {exam.system}", install)
    logs = exam.kubectl("logs", exam.system, f"deployment/{deployment.metadata.name}")
    return not_running(exam, _LINK, deployment) or broken(
        _LINK, f"Deployment {deployment.key} runs, but does not hold its Leases", logs
    )


async def _settings(exam: Examination) -> list[Finding]:
    try:
        configs = {c.metadata.name: c for c in await exam.reader.all(ConfigMap, exam.system)}
    except ApiError as error:
        return [unchecked("settings", "the ConfigMaps", error)]
    findings = []
    for name in sorted(SETTINGS.keys() & configs.keys()):
        try:
            SETTINGS[name](configs[name].data)
        except ValueError as error:
            message = f"ConfigMap {name} cannot be read: {error}"
            findings.append(broken("settings", message, exam.edit(configs[name])))
    return findings or [ok("settings", "every ConfigMap can be read")]


async def _account(exam: Examination, kind: str) -> tuple[str, list[Finding]]:
    """Whom a controller acts as: by its own word if it gives one, else by its Deployment."""
    said, findings, email = "", list[Finding](), ""
    try:
        said = await said_by_leader(exam.reader, exam.system, kind, PRINCIPAL_ANNOTATION)
        deployment = await _deployment(exam.reader, exam.system, kind)
    except ApiError as error:
        return said, [unchecked(credentials.LINK, "the controller's", error)]
    if deployment:
        who, findings = await exam.identify(wearer_of(deployment))
        email = who.email
        exam.project = exam.project or (account_project(email) if who.keyed else "")
    if said and email and said != email:
        assert deployment
        restart = exam.kubectl(
            "rollout restart", exam.system, f"deployment/{deployment.metadata.name}"
        )
        message = f"the controller is set up as {email}, but still acts as {said}"
        findings.append(broken(credentials.LINK, message, restart))
    elif said and not findings:
        findings.append(ok(credentials.LINK, f"the controller says that it acts as {said}"))
    elif not findings:
        why = "it has no key or annotation, and has not named its account"
        findings.append(unchecked(credentials.LINK, "the controller's", why))
    return said or email, findings


def wearer_of(deployment: Deployment) -> Wearer:
    pod = deployment.spec.template.spec
    account = Key(deployment.metadata.namespace, pod.service_account_name or "default")
    env = {each.name: each.value for each in pod.containers[0].env}
    file = PurePosixPath(env.get("GOOGLE_APPLICATION_CREDENTIALS", ""))
    secrets = {volume.name: volume.secret for volume in pod.volumes}
    for mount in pod.containers[0].volume_mounts:
        if PurePosixPath(mount.mount_path) == file.parent and (secret := secrets.get(mount.name)):
            key = next((item.key for item in secret.items if item.path == file.name), file.name)
            return Wearer(account, SecretKey(secret.secret_name, key), bool(secret.optional))
    return Wearer(account)
