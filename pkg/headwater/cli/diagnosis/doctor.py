"""`headwater doctor`: every link between a producer and its sink, checked where it is."""

from collections import Counter
from collections.abc import Sequence

import click

from headwater.apis.channel import Channel
from headwater.apis.common import CloudResource, Source, located
from headwater.cli.diagnosis import permissions
from headwater.cli.diagnosis.controllers import check_installation
from headwater.cli.diagnosis.estate import Chain, chosen, where
from headwater.cli.diagnosis.examination import Examination
from headwater.cli.diagnosis.findings import Finding, Verdict, broken, ok, unchecked
from headwater.cli.diagnosis.google import google
from headwater.cli.diagnosis.needs import project_of
from headwater.cli.diagnosis.once import Reader
from headwater.cli.diagnosis.pods import Server
from headwater.cli.diagnosis.resources import check_producer, check_subscription, check_topic
from headwater.cli.diagnosis.sinks import check_sinks
from headwater.cli.output import counted, emit
from headwater.cli.place import Place
from headwater.cli.progress import progress
from headwater.gcp.pubsub import topic_name
from headwater.kube.objects import Struct
from headwater.reconciler.access import NOT_PERMITTED
from headwater.runtime.concurrently import each

_BULK = 20


class Section(Struct, frozen=True):
    kind: str
    namespace: str
    name: str
    findings: Sequence[Finding]


async def doctor(
    place: Place,
    source: str | None,
    all_namespaces: bool,
    output: str | None,
    verbose: bool,
    strict: bool,
    system: str,
) -> bool:
    """Whether all is well."""
    sections = await examine(place, source, all_namespaces, system)
    tally = Counter(finding.verdict for section in sections for finding in section.findings)
    if output:
        emit({"items": sections, "summary": {v.value: tally[v] for v in Verdict}}, output)
    else:
        for section in sections:
            click.echo(_text(section, verbose or bool(source)))
        if len(sections) == 1:
            click.echo(f"No sources in {where(place, all_namespaces)}.", err=True)
        click.echo(
            f"{counted(tally.total(), 'check')}: {tally[Verdict.OK]} passed,"
            f" {tally[Verdict.BROKEN]} failed, {tally[Verdict.UNKNOWN]} could not be made."
        )
    return not tally[Verdict.BROKEN] and not (strict and tally[Verdict.UNKNOWN])


async def examine(place: Place, source: str | None, everywhere: bool, system: str) -> list[Section]:
    chains, gaps = await chosen(place, source, everywhere, system)
    async with google() as cloud:
        cloud.in_bulk = len(chains) > _BULK
        exam = Examination(place, Reader(place.kube), cloud, system)
        with progress("Checking the controllers"):
            shared = await check_installation(exam, [o for chain in chains for o in chain.objects])
        with progress("Checking", len(chains)) as step:

            async def check(chain: Chain) -> Section:
                findings = list(dict.fromkeys(await _check(exam, chain)))
                step()
                return Section(chain.head.api.kind, *chain.head.key, findings)

            sections = await each(check, chains)
    shared += permissions.without_troubleshooter(cloud)
    shared += [unchecked("objects", "them all", gap) for gap in gaps]
    return [Section("Installation", "", system, shared), *sections]


async def _check(exam: Examination, chain: Chain) -> list[Finding]:
    head, topic = chain.head, chain.topic
    findings = [_access(exam, chain)]
    if head.deleting or findings[0].verdict is Verdict.BROKEN:
        return [*findings, _ready(exam, chain)]
    project = project_of(topic or head, exam.project)
    if isinstance(head, CloudResource):
        own = topic_name(project, topic.spec.topic) if topic and project else ""
        findings += await check_producer(exam, head, own)
    if topic and topic.spec.publisher:
        findings += await Server(exam, topic).check()
    if topic and project:
        maker = None if topic.spec.propagation_policy == "NoCreateNoDelete" else topic
        findings.append(await check_topic(exam, "topic", project, topic.spec.topic, maker))
    for ps in chain.pulls:
        home, id = located(ps.spec.topic, project)
        if not topic and home and id:
            findings.append(await check_topic(exam, "topic", home, id))
        adapter = Server(exam, ps)
        findings += await check_subscription(exam, ps)
        findings += await adapter.check()
        findings += await check_sinks(exam, head, ps, adapter)
    if not (topic if isinstance(head, Channel) else chain.pulls or topic is head):
        why = "they have not been made, or are where you may not look"
        findings.append(unchecked("parts", "its subscriptions, adapter and sinks", why))
    return [*findings, _ready(exam, chain)]


def _access(exam: Examination, chain: Chain) -> Finding:
    """As the controller found, since only it knows its project and whose each bucket is."""
    for obj in chain.objects:
        for condition in obj.status.conditions:
            if condition.reason == NOT_PERMITTED:
                edit = exam.kubectl("edit", exam.system, "configmap/config-access")
                return broken("access", condition.message, edit)
    head = chain.head
    current = head.status.observed_generation == head.metadata.generation
    if getattr(head.status, "project_id", "") and current and not _is_stale(exam, chain):
        return ok("access", "config-access allows it")
    return unchecked("access", "config-access", "no controller has ruled on the present spec")


def _ready(exam: Examination, chain: Chain) -> Finding:
    head, ready = chain.head, chain.head.ready
    if isinstance(head, Source) and head.spec.suspend and not head.deleting:
        resume = exam.kubectl(
            *("patch", head.metadata.namespace, f"{head.api.resource}/{head.metadata.name}"),
            *("--type=merge", "-p", '{"spec":{"suspend":false}}'),
        )
        return broken("status", "it is suspended, and events wait in Pub/Sub", resume)
    if ready.status == "True" and not head.deleting:
        if _is_stale(exam, chain):
            return unchecked("status", "it", "it says Ready, but no controller keeps that true")
        refusals = head.status.subscribers if isinstance(head, Channel) else ()
        if refused := next((one for one in refusals if one.ready == "False"), None):
            return broken("status", f"subscriber {refused.uid}: {refused.message}", exam.edit(head))
        return ok("status", "Ready")
    state = "being deleted" if head.deleting else "not Ready"
    why = ": ".join(filter(None, [ready.reason, ready.message]))
    return broken("status", f"it is {state}{why and f'. {why}'}", exam.describe(head))


def _is_stale(exam: Examination, chain: Chain) -> bool:
    return any(obj.api.kind in exam.leaderless for obj in chain.objects)


def _text(section: Section, whole: bool) -> str:
    title = f"{section.kind} {section.namespace and f'{section.namespace}/'}{section.name}"
    shown = [one for one in section.findings if whole or one.verdict is not Verdict.OK]
    if not shown:
        return f"{title}: {Verdict.OK.sign} {counted(len(section.findings), 'check')} passed"
    return "\n".join([title, *(finding.text() for finding in shown)])
