"""What loses events with no sign is noticed with no resync."""

import pytest

from headwater.apis.sources import CloudStorageSource
from headwater.local.cloud import Code
from headwater.reconciler import lookout
from headwater.testing import eventually
from tests.tenant import PROJECT

LETTERS = f"projects/{PROJECT}/topics/letters"


@pytest.fixture(autouse=True)
async def looking(controllers, quick_cloud):
    async with controllers.running(lookout=0.05):
        yield


async def succeeded(tenant, source):
    source = await tenant.until(source, lambda s: s.status.subscription_id.endswith("_2"))
    return f"projects/{PROJECT}/subscriptions/{source.status.subscription_id}"


@pytest.mark.parametrize(
    ("few", "may_list", "call"),
    [(1, True, "GetSubscription"), (0, True, "ListSubscriptions"), (0, False, "GetSubscription")],
)
async def test_a_users_topic_that_is_made_again_is_subscribed_to_again(
    controllers, tenant, cloud, monkeypatch, few, may_list, call
):
    monkeypatch.setattr(lookout, "FEW_TOPICS", few)
    if not may_list:
        cloud.faults.fail("ListSubscriptions", Code.PERMISSION_DENIED, times=10_000)
    sources = [await tenant.source(name) for name in "abc"]
    for source in sources:
        await tenant.ready(source)
    await eventually(lambda: cloud.calls.count(call) > 2)
    cloud.calls.clear()
    await eventually(lambda: cloud.calls.count(call) > 2)
    asked = {(each.method, each.resource) for each in cloud.calls.recent if each.kind == "read"}
    assert len(asked) == (1 if may_list else 2), asked
    assert cloud.calls.count(kind="write") == 0

    cloud.faults.fail(call, Code.UNAVAILABLE, times=1)
    cloud.pubsub.delete_topic(tenant.topic_name)
    cloud.pubsub.create_topic(tenant.topic_name)
    successors = [await succeeded(tenant, source) for source in sources]
    cloud.pubsub.publish(tenant.topic_name, b"kept")
    assert [cloud.pubsub.backlog(name) for name in successors] == [1, 1, 1]


async def test_a_topic_of_ours_that_is_deleted_is_made_again(tenant, cloud):
    source = await tenant.ready(await tenant.source(kind=CloudStorageSource))
    topic = f"projects/{PROJECT}/topics/{source.status.topic_id}"
    cloud.pubsub.delete_topic(topic)

    successor = await succeeded(tenant, source)
    await eventually(lambda: cloud.iam.members("roles/pubsub.publisher", topic))
    cloud.storage.upload(tenant.bucket, "cat.png", b"meow")
    assert cloud.pubsub.backlog(successor) == 1


async def test_a_dead_letter_topic_that_loses_its_subscription_is_given_up(tenant, cloud):
    keeper = f"projects/{PROJECT}/subscriptions/letters"
    cloud.pubsub.create_topic(LETTERS)
    cloud.pubsub.create_subscription(keeper, LETTERS)
    source = await tenant.source(delivery={"deadLetterSink": {"uri": "pubsub://letters"}})
    await tenant.ready(source)

    cloud.pubsub.delete_subscription(keeper)
    assert "would be lost" in await tenant.stuck(source, "InvalidDeadLetterSink")
    assert not (await tenant.find(type(source), "orders")).status.dead_letter_sink_uri
