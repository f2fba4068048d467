"""One object of each kind, and the way in which Google or a sender gives it a numbered event."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any, ClassVar

import aiohttp

from headwater.local.cloud import Cloud
from trial.ledger import ORDERING_KEYS, Account, numbers_in, token

type Json = dict[str, Any]


@dataclass(eq=False)
class Flow:
    kind: ClassVar[str]
    api_version: ClassVar[str] = "events.cloud.google.com/v1"
    receivers: ClassVar[tuple[str, ...]] = ("sink",)
    producer: ClassVar[str] = ""
    """The kind of cloud resource that feeds the topic which the controller makes."""
    ordered: ClassVar[bool] = False

    name: str
    namespace: str
    cloud: Cloud
    sink_url: str
    accounts: dict[str, Account] = field(init=False)
    sent: int = 0
    flowing: bool = False
    """It has been Ready, and is not being deleted."""
    sabotaged: bool = False
    """The run deleted a cloud resource of its, and no event has got through since."""
    unsubscribed: bool = False
    """Likewise, where that was a subscription."""
    awaited: set[int] = field(default_factory=set)
    """Events that only a topic made again has kept, for the subscriptions that are to follow."""

    def __post_init__(self) -> None:
        self.accounts = {receiver: Account() for receiver in self.receivers}

    @property
    def collection(self) -> str:
        return f"/apis/{self.api_version}/namespaces/{self.namespace}/{self.kind.lower()}s"

    @property
    def path(self) -> str:
        return f"{self.collection}/{self.name}"

    @property
    def drained(self) -> bool:
        return not any(account.missing for account in self.accounts.values())

    def url(self, receiver: str = "sink") -> str:
        return f"{self.sink_url}/{self.name}/{receiver}"

    def manifest(self) -> Json:
        about = {"apiVersion": self.api_version, "kind": self.kind, "metadata": {"name": self.name}}
        return about | {"spec": {"sink": {"uri": self.url()}} | self.prepare()}

    def prepare(self) -> Json:
        """Make what the user provides, and give the rest of the spec."""
        raise NotImplementedError

    def produce(self, text: str) -> None:
        raise NotImplementedError

    def edits(self, random: Random) -> list[Json]:
        """Changes to the spec after which the same events still arrive."""
        dead_letters = random.choice([None, {"uri": f"{self.url()}?dead"}])
        retries = {"retry": random.randrange(3), "backoffDelay": "PT0.1S", "timeout": "PT3S"}
        return [
            {"sink": {"uri": f"{self.url()}?edition={random.randrange(9)}"}},
            {"ceOverrides": {"extensions": {"edition": str(random.randrange(9))}}},
            {"delivery": retries | {"deadLetterSink": dead_letters}},
            {"delivery": {"maxConcurrency": random.choice([2, 50])}},
        ]

    def subscriptions(self) -> list[str]:
        return [name for name in self.cloud.pubsub.subscriptions if self.name in name]

    def backlog(self) -> int:
        return sum(map(self.cloud.pubsub.backlog, self.subscriptions()))

    async def send(self, http: aiohttp.ClientSession) -> None:
        """An event that enters no subscription is lost too, unless the run broke its way in."""
        self.sent, before = self.sent + 1, self.backlog()
        self.produce(token(self.name, self.sent))
        self.sabotaged &= self.backlog() == before
        self._owe(self.sent, whole=not self.sabotaged)

    def _owe(self, number: int, whole: bool) -> None:
        self.unsubscribed &= self.sabotaged
        if not whole and not self.unsubscribed and self._is_kept(number):
            self.awaited.add(number)
        if whole or number in self.awaited:
            for account in self.accounts.values():
                account.owed.add(number)

    def _is_kept(self, number: int) -> bool:
        topics = [t for name, t in self.cloud.pubsub.topics.live.items() if self.name in name]
        latest = [message for topic in topics for message in topic.history.messages()[-1:]]
        return any(number in numbers_in(message.proto.data, self.name) for message in latest)

    def sabotage(self) -> Iterator[Callable[[], None]]:
        """The ways to delete one of its cloud resources from outside."""
        pubsub = self.cloud.pubsub
        yield from (partial(self._delete_subscription, name) for name in self.subscriptions())
        if self.producer:
            yield from (partial(self.delete_topic, t) for t in pubsub.topics if self.name in t)

    def _excuse_awaited(self) -> None:
        for account in self.accounts.values():
            account.owed -= self.awaited - account.received.keys()

    def delete_topic(self, name: str) -> None:
        self._excuse_awaited()
        self.cloud.pubsub.delete_topic(name)

    def _delete_subscription(self, name: str) -> None:
        self.unsubscribed = True
        self._excuse_awaited()
        for message in self.cloud.pubsub.messages(name):
            for account in self.accounts.values():
                account.owed -= numbers_in(message.data, self.name)
        self.cloud.pubsub.delete_subscription(name)


class PubSub(Flow):
    kind = "CloudPubSubSource"

    @property
    def topic(self) -> str:
        return f"projects/{self.cloud.project}/topics/users-{self.name}"

    def prepare(self) -> Json:
        self.cloud.pubsub.create_topic(self.topic)
        return {"topic": f"users-{self.name}", "ordered": self.ordered}

    def produce(self, text: str) -> None:
        key = str(self.sent % ORDERING_KEYS) if self.ordered else ""
        self.cloud.pubsub.publish(self.topic, text.encode(), key, token=text)

    def edits(self, random: Random) -> list[Json]:
        return [*super().edits(random), {"ackDeadline": random.choice(["10s", "20s"])}]


class Ordered(PubSub):
    ordered = True


class Build(Flow):
    kind = "CloudBuildSource"

    def prepare(self) -> Json:
        return {}

    def produce(self, text: str) -> None:
        topic = f"projects/{self.cloud.project}/topics/cloud-builds"
        data = json.dumps({"id": text}).encode()
        self.cloud.pubsub.publish(topic, data, buildId=text, status="SUCCESS")


class Storage(Flow):
    kind, producer = "CloudStorageSource", "notification"

    def prepare(self) -> Json:
        self.cloud.storage.create_bucket(self.name)
        return {"bucket": self.name}

    def produce(self, text: str) -> None:
        self.cloud.storage.upload(self.name, text, b"")

    def edits(self, random: Random) -> list[Json]:
        return [*super().edits(random), {"objectNamePrefix": random.choice([None, "f"])}]

    def sabotage(self) -> Iterator[Callable[[], None]]:
        yield from super().sabotage()
        for found in self.cloud.storage.notifications(self.name):
            yield partial(self.cloud.storage.delete_notification, self.name, found["id"])


class Scheduler(Flow):
    kind, producer = "CloudSchedulerSource", "job"

    def prepare(self) -> Json:
        return {"location": "us-central1", "schedule": "0 0 1 1 *", "data": "tick"}

    def _jobs(self) -> list[Any]:
        jobs = self.cloud.scheduler.jobs.values()
        return [job for job in jobs if self.name in job.pubsub_target.topic_name]

    def produce(self, text: str) -> None:
        """A job's data never varies, so the number is put in for the length of one tick."""
        for job in self._jobs():
            usual, job.pubsub_target.data = job.pubsub_target.data, text.encode()
            self.cloud.scheduler.fire(job.name)
            job.pubsub_target.data = usual

    def edits(self, random: Random) -> list[Json]:
        return [*super().edits(random), {"schedule": f"{random.randrange(60)} 0 1 1 *"}]

    def sabotage(self) -> Iterator[Callable[[], None]]:
        yield from super().sabotage()
        yield from (partial(self.cloud.scheduler.delete_job, job.name) for job in self._jobs())


class AuditLogs(Flow):
    kind, producer = "CloudAuditLogsSource", "log sink"

    def prepare(self) -> Json:
        return {"serviceName": "shop.example.com", "methodName": self.name}

    def produce(self, text: str) -> None:
        self.cloud.logging.audit(self.cloud.project, "shop.example.com", self.name, text)

    def sabotage(self) -> Iterator[Callable[[], None]]:
        yield from super().sabotage()
        logging = self.cloud.logging
        yield from (partial(logging.delete_sink, s) for s in logging.sinks if self.name in s)


class Channel(Flow):
    kind, api_version, producer = "Channel", "messaging.cloud.google.com/v1beta1", "sender"
    receivers = "first", "second"

    def manifest(self) -> Json:
        return super().manifest() | {"spec": self.prepare()}

    def prepare(self, retry: int = 0) -> Json:
        delivery = {"retry": retry, "backoffDelay": "PT0.1S"}
        return {
            "subscribers": [
                {"uid": receiver, "subscriberUri": self.url(receiver), "delivery": delivery}
                for receiver in self.receivers
            ]
        }

    def edits(self, random: Random) -> list[Json]:
        return [self.prepare(random.randrange(3))]

    async def send(self, http: aiohttp.ClientSession) -> None:
        """A 202 is a promise, unless the run has left a subscriber without a subscription."""
        self.sent = number = self.sent + 1
        self.sabotaged &= not self._subscribed()
        whole = not self.sabotaged
        host = "default-brokercell-ingress.cloud-run-events.svc.cluster.local"
        event = {"id": str(number), "type": "numbered", "source": "torture", "specversion": "1.0"}
        try:
            async with http.post(
                f"http://{host}/channel/{self.namespace}/{self.name}",
                data=token(self.name, number),
                headers={f"ce-{name}": value for name, value in event.items()},
            ) as response:
                accepted = response.status == 202
        except aiohttp.ClientError, TimeoutError:
            return
        if accepted:
            self._owe(number, whole and not self.sabotaged)

    def _subscribed(self) -> bool:
        pubsub = self.cloud.pubsub
        attached = [
            s for s in self.subscriptions() if pubsub.subscriptions[s].topic in pubsub.topics
        ]
        return len(attached) >= len(self.receivers)


KINDS = PubSub, Ordered, Storage, Scheduler, AuditLogs, Build, Channel
