"""One namespace in which everything goes on, and goes wrong, while Prometheus watches."""

import asyncio
import json
import re
import time
import uuid
from contextlib import AsyncExitStack

import aiohttp
import pytest
import pytest_asyncio

from headwater.apis.channel import Channel
from headwater.apis.topic import Topic
from headwater.kube.client import connect
from headwater.kube.config import from_kubeconfig
from headwater.kube.kinds import Namespace
from headwater.kube.objects import Metadata
from headwater.local.cloud.errors import CloudError, Code
from headwater.testing import eventually
from tests.fixtures.sink import Sink
from tests.monitoring.prometheus import RULES, SHIPPED, WINDOW, scraping
from tests.tenant import Tenant

pytestmark = pytest.mark.asyncio(loop_scope="module")

EVENT = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "/shop", "ce-type": "com.example.a"}
OWNER = {"namespace_name", "name", "resource_group"}
ANSWER = {"response_code", "response_code_class"}
BROKER = {"namespace_name", "broker_name", "pod_name", "container_name"}
TRIGGER = BROKER | {"trigger_name", "filter_type"}
PASS = {"reconciler", "success", "namespace_name"}
KNATIVE_GCP = {
    "source_event_count": OWNER | ANSWER | {"event_type", "event_source"},
    "channel_event_count": OWNER | ANSWER | {"event_type", "event_source", "trigger_name"},
    "broker_event_count": BROKER | ANSWER | {"event_type"},
    "trigger_event_count": TRIGGER | ANSWER,
    "trigger_event_dispatch_latencies_sum": TRIGGER | ANSWER,
    "trigger_event_processing_latencies_sum": TRIGGER,
    "controller_reconcile_count": PASS,
    "controller_reconcile_latency_sum": PASS,
    "controller_work_queue_depth": {"reconciler"},
    "controller_workqueue_adds_total": {"name"},
    "controller_workqueue_retries_total": {"name"},
    "controller_workqueue_depth": {"name"},
    "controller_workqueue_queue_latency_seconds_sum": {"name"},
    "controller_workqueue_work_duration_seconds_sum": {"name"},
    "controller_workqueue_unfinished_work_seconds": {"name"},
    "controller_workqueue_longest_running_processor_seconds": {"name"},
    "controller_client_results": set(),
    "controller_client_latency_sum": set(),
    "pubsub_ready_count": {"namespace_name"},
    "channel_ready_latency_sum": {"namespace_name"},
}


class Scene:
    def __init__(self, cluster, tenant, prometheus):
        self.cluster, self.tenant, self.prometheus = cluster, tenant, prometheus
        self.sinks = {name: Sink() for name in ("well", "hung", "refusing", "old")}
        self.ours = f'namespace_name="{tenant.namespace}"'

    async def set(self):
        tenant, cloud, call = self.tenant, self.cluster.cloud, self.cluster.call
        to = {name: {"uri": sink.url} for name, sink in self.sinks.items()}
        self.sinks["hung"].hold()
        self.sinks["refusing"].status, self.sinks["old"].status = 400, 503
        call(cloud.pubsub.create_topic, tenant.topic_name)
        call(cloud.pubsub.create_topic, f"{tenant.topic_name}-old")
        await tenant.source("topicless", topic=f"{tenant.topic}-missing")
        letters = {"deadLetterSink": to["well"]}
        subscribers = [
            {"uid": "a", "subscriberUri": self.sinks["refusing"].url, "delivery": letters}
        ]
        made = [
            await tenant.source(
                "old", topic=f"{tenant.topic}-old", sink=to["old"], retentionDuration="10m"
            ),
            await tenant.source("well", sink=to["well"]),
            await tenant.source("hung", sink=to["hung"]),
            await tenant.source("refused", sink=to["refusing"], delivery=letters),
            await tenant.create(Topic, "open", spec={"topic": tenant.topic}),
            await tenant.create(Topic, "shut", spec={"topic": f"{tenant.topic}-shut"}),
            await tenant.create(Channel, "fan", spec={"subscribers": subscribers}),
        ]
        old = await tenant.ready(made[0])
        call(self._publish_six_minutes_ago, old.status.subscription_id)
        self.addresses = [(await tenant.ready(each)).status.address.url for each in made[4:]]
        self.fault = call(cloud.faults.before, "Publish", self._refuse_one_topic)

    def _refuse_one_topic(self, call):
        if call.resource == f"{self.tenant.topic_name}-shut":
            raise CloudError(Code.PERMISSION_DENIED, "No")

    def _publish_six_minutes_ago(self, subscription):
        pubsub = self.cluster.cloud.pubsub
        pubsub.publish(f"{self.tenant.topic_name}-old", b"old")
        (message,) = pubsub.messages(f"projects/test-project/subscriptions/{subscription}")
        # By the adapter's clock, as other tests move the stand-in's on.
        message.publish_time.seconds = int(time.time()) - 360

    async def send_steadily(self):
        async with aiohttp.ClientSession(proxy=self.cluster.env["HEADWATER_DEV_PROXY"]) as http:
            while True:
                for address in self.addresses:
                    (await http.post(address, data=b"a", headers=EVENT)).release()
                await asyncio.sleep(0.5)

    async def finds(self, query):
        async def found():
            series = await self.prometheus.series(query)
            assert series, query
            return series

        return await eventually(found)

    async def firing(self, alert):
        query = f'ALERTS{{alertname="Headwater{alert}", alertstate="firing", {self.ours}}}'
        return {labels["name"] for labels in await self.prometheus.series(query)}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def scene(cluster, tmp_path_factory):
    async with AsyncExitStack() as stack:
        enter, login = stack.enter_async_context, from_kubeconfig(cluster.control_plane.kubeconfig)
        prometheus = await enter(scraping(cluster, tmp_path_factory.mktemp("prometheus")))
        kube = await enter(connect("test", login))
        made = await kube.create(Namespace(metadata=Metadata(f"seen-{uuid.uuid4().hex[:8]}")))
        scene = Scene(cluster, Tenant(kube, made.metadata.name), prometheus)
        for sink in scene.sinks.values():
            await sink.start()
            stack.push_async_callback(sink.stop)
        stack.push_async_callback(kube.delete, made)
        await scene.set()
        stack.callback(cluster.call, scene.fault.remove)
        stack.push_async_callback(scene.tenant.delete, await scene.tenant.find(Channel, "fan"))
        stack.callback(asyncio.create_task(scene.send_steadily()).cancel)
        yield scene


async def test_knative_gcps_metrics_have_their_names_and_labels(scene):
    scraped = {"__name__", "job", "instance", "namespace", "pod", "component"}
    for name, labels in KNATIVE_GCP.items():
        selector = scene.ours if "namespace_name" in labels else ""
        for found in await scene.finds(f"{name}{{{selector}}}"):
            assert found.keys() - scraped == labels, name

    reconciler = "github.com.google.knative-gcp.pkg.reconciler.events.pubsub.Reconciler"
    await scene.finds(f'controller_reconcile_count{{reconciler="{reconciler}", success="true"}}')
    await scene.finds(f'broker_event_count{{{scene.ours}, broker_name="fan", event_type="custom"}}')
    group = 'resource_group="cloudpubsubsources.events.cloud.google.com"'
    await scene.finds(f'source_event_count{{{scene.ours}, name="well", {group}}}')


async def test_a_stalled_source_fires_until_its_sink_answers(scene):
    await eventually(lambda: scene.firing("SourceStalled"), until=lambda f: f == {"hung", "old"})
    scene.sinks["hung"].release()
    await eventually(lambda: scene.firing("SourceStalled"), until=lambda f: f == {"old"})


@pytest.mark.parametrize(
    ("alert", "name"),
    [
        ("SinkFailing", "refused"),
        ("SinkFailing", "fan"),
        ("DeadLettering", "refused"),
        ("PublishingFailing", "shut"),
        ("NotReady", "topicless"),
        ("RetentionHalfGone", "old"),
    ],
)
async def test_an_alert_names_what_is_wrong_and_nothing_that_is_well(scene, alert, name):
    def right(firing):
        return name in firing and not firing & {"well", "open"}

    await eventually(lambda: scene.firing(alert), until=right)


async def test_every_series_that_the_rules_ask_for_is_there(scene):
    for rule in RULES:
        selectors = re.findall(r"\w+\{.*?\}", rule["expr"])
        assert selectors
        for selector in selectors:
            await scene.finds(selector)
    no_leader = 'ALERTS{alertname="HeadwaterNoLeader"}'
    await eventually(lambda: scene.prometheus.series(no_leader), until=lambda found: found == [])
    (loaded,) = (await scene.prometheus.ask("rules"))["groups"]
    assert {rule["health"] for rule in loaded["rules"]} == {"ok"}


async def test_every_query_of_the_dashboard_finds_data(scene):
    text = (SHIPPED / "dashboard.json").read_text().replace("$__rate_interval", WINDOW)
    dashboard = json.loads(
        text.replace("$namespace", scene.tenant.namespace).replace("$name", ".*")
    )
    _, *variables = dashboard["templating"]["list"]
    wanted = [re.fullmatch(r"label_values\((.*), (\w+)\)", v["query"]).groups() for v in variables]
    for panel in (panel for panel in dashboard["panels"] if panel["type"] != "row"):
        wanted += [(each["expr"], each["legendFormat"]) for each in panel["targets"]]
    for query, legend in wanted:
        found = await scene.finds(query)
        assert set(re.findall(r"\w+", legend)) <= {label for each in found for label in each}, query


async def test_an_objects_series_go_with_it(scene):
    tenant = scene.tenant
    source = await tenant.source("brief", sink={"uri": scene.sinks["well"].url})
    topic = await tenant.create(Topic, "brief", spec={"topic": f"{tenant.topic}-brief"})
    its = f'{{{scene.ours}, name="brief"}}'
    for name in ("source_event_count", "publisher_request_count", "controller_object_ready"):
        await scene.finds(name + its)
    for each in (source, topic):
        await tenant.delete(each)

    async def shown():
        """With their neighbours, as a failed scrape would take away those too."""
        query = f'{{job="headwater", {scene.ours}, name=~"brief|well|open"}}'
        return {(s["name"], s["component"]) for s in await scene.prometheus.series(query)}

    left = {
        ("well", "adapter"),
        ("well", "controller"),
        ("open", "publisher"),
        ("open", "controller"),
    }
    await eventually(shown, until=lambda found: found == left)
