import json
import re
from datetime import UTC, datetime, timedelta

import click
import pytest

from headwater.apis.channel import Channel
from headwater.apis.definitions import KINDS
from headwater.apis.health import Problem
from headwater.apis.sources import CloudStorageSource
from headwater.apis.topic import Topic
from headwater.cli.diagnosis.status import status
from headwater.testing import eventually


@pytest.fixture
def shown(clinic, capsys):
    async def run(source=None, output=None, everywhere=False):
        capsys.readouterr()
        await status(clinic.place, source, everywhere, output, clinic.system)
        text = capsys.readouterr().out.replace(clinic.place.namespace, "shop")
        return json.loads(text) if output else re.sub(r"(cre|headwater)-\S+", "ID", text)

    return run


async def test_trees_show_where_events_stop(clinic, tenant, cloud, adapters, shown):
    async with clinic.controllers():
        sink = {"uri": "http://me:hunter2@127.0.0.1:1/in?token=hunter2"}
        uploads = await tenant.source("uploads", CloudStorageSource, sink=sink)
        lost = await tenant.source("lost", topic="absent")
        await tenant.stuck(lost, "SubscriptionReconcileFailed")
        await tenant.condition(uploads, "Delivering", "True")
        await tenant.ready(uploads)
        assert await shown("cloudstoragesources/uploads") == (
            "✓ CloudStorageSource shop/uploads  Ready\n"
            "└─ ✓ bucket gs://shop\n"
            "   └─ ✓ topic ID\n"
            "      └─ ✓ subscription ID\n"
            "         └─ ✓ adapter ID\n"
            "            └─ ✓ sink http://127.0.0.1:1/in?...\n"
        )
        adapters.report(delivery=Problem("SinkFailing", "it says \x1b[2J"))
        await tenant.condition(uploads, "Delivering", "False")

    text = await shown()
    assert "✗ CloudStorageSource shop/uploads  SinkFailing\n" in text
    assert r"✗ sink http://127.0.0.1:1/in?...  SinkFailing: it says \x1b[2J" in text
    assert re.search("✗ subscription.*gcloud pubsub topics create absent", text)
    assert text.count("gcloud") == 1
    data = await shown(output="json")
    assert [(each["name"], each["health"]) for each in data["items"]] == [
        ("lost", "broken"),
        ("uploads", "broken"),
    ]
    assert not data["warnings"] and "hunter2" not in str(data)
    with pytest.raises(click.ClickException, match="there is no topic/lost in namespace"):
        await shown("topic/lost")

    await clinic.lead(when=datetime.now(UTC) - timedelta(hours=1))
    assert "may be out of date" in (await shown(output="json"))["warnings"][0]


async def test_a_channel_shows_its_parts_in_the_system_namespace(
    clinic, tenant, controllers, capsys
):
    async def subscribed(name=None, everywhere=False):
        await status(clinic.place, name, everywhere, None, "cloud-run-events")
        return re.search(r"(?s)Channel .*publisher.*✓ topic.*✓ subscription.*sink", shown())

    def shown():
        return capsys.readouterr().out

    subscribers = [{"uid": "1", "subscriberUri": "http://127.0.0.1:1/"}]
    async with controllers.running():
        await tenant.create(Channel, "news", spec={"subscribers": subscribers})
        await eventually(subscribed)
        await eventually(lambda: subscribed("news", everywhere=True))


async def test_more_sources_cost_no_more_calls(tenant, shown, monkeypatch):
    request, calls = tenant.kube.request, []

    async def counted(method, path, *arguments, **options):
        calls.append(method)
        return await request(method, path, *arguments, **options)

    await tenant.create(Topic, "out", spec={"topic": "out"})
    for number in range(20):
        await tenant.source(f"s{number}")
    with monkeypatch.context() as patched:
        patched.setattr(tenant.kube, "request", counted)
        items = (await shown(output="json", everywhere=True))["items"]
    assert calls == ["GET"] * (len(KINDS) + 1)
    assert [each["health"] for each in items if each["namespace"] == "shop"] == ["unknown"] * 21
