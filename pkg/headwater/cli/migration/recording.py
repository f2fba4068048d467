"""The first and last steps, which keep the record."""

import json
from collections import Counter
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from functools import partial

from headwater.apis.channel import Channel
from headwater.apis.common import CloudResource
from headwater.cli.installation.checks import RECORD
from headwater.cli.migration.record import Record, outline, short_id
from headwater.cli.migration.survey import Survey
from headwater.cli.migration.work import Task, Work
from headwater.gcp.credentials import Credentials
from headwater.kube.kinds import ConfigMap, Deployment
from headwater.kube.objects import Metadata, Unstructured
from headwater.runtime.lifecycle import Managed


async def record_of(seen: Survey) -> Record:
    """It is taken anew for as long as the old controller runs."""
    old, stored = seen.old_controller, seen.record
    if stored and not (old and (stored.finished or old.content["spec"]["replicas"])):
        return stored
    objects = seen.all(Managed)
    ready = frozenset(short_id(obj) for obj in objects if _works(obj))
    unready = frozenset(map(short_id, objects)) - ready
    project, manifest = await _default_project(seen), _restorable(old) if old else ""
    channels = (obj for obj in seen.objects.values() if isinstance(obj, Channel))
    return Record(project, manifest, ready, unready, outline(channels))


def _works(obj: Managed) -> bool:
    return obj.status.condition("Ready").status == "True"


async def _default_project(seen: Survey) -> str:
    """knative-gcp takes PROJECT_ID or else the node's project, which only statuses show."""
    if seen.old_controller:
        pod = Deployment.from_manifest(seen.old_controller.manifest()).spec.template.spec
        for variable in pod.containers[0].env:
            if variable.name == "PROJECT_ID" and variable.value:
                return variable.value
    defaulted = (obj.status.project_id for obj in seen.all(CloudResource) if not obj.spec.project)
    for project, _ in Counter(filter(None, defaulted)).most_common(1):
        return project
    return await Credentials().project() or ""


def _restorable(old: Unstructured) -> str:
    spec = {**old.content["spec"], "replicas": old.content["spec"]["replicas"] or 1}
    metadata = Metadata(old.metadata.name, old.metadata.namespace, labels=old.metadata.labels)
    return json.dumps(type(old)(metadata=metadata, content={"spec": spec}).manifest())


async def begin(work: Work, seen: Survey) -> AsyncIterator[Task]:
    if seen.record != work.record:
        config = ConfigMap(metadata=Metadata(RECORD.name, RECORD.namespace), data=work.record.data)
        write = work.kube.replace if seen.record else work.kube.create
        yield Task(f"write ConfigMap {RECORD}", partial(write, config))


async def finish(work: Work, seen: Survey) -> AsyncIterator[Task]:
    config = ConfigMap(metadata=Metadata(RECORD.name, RECORD.namespace))
    finished = {"data": {"finished": datetime.now(UTC).isoformat(timespec="seconds")}}
    yield Task(f"close ConfigMap {RECORD}", partial(work.kube.patch, config, finished))
