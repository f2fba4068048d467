"""Topic: a Pub/Sub topic as a Kubernetes object."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

from headwater.apis.common import CloudResource, CloudSpec, CloudStatus, Link, pubsub_id
from headwater.apis.names import INTERNAL
from headwater.kube.objects import Api, Struct
from headwater.kube.schema import doc, immutable

TOPIC_EXISTS = "TopicExists"


class TopicSpec(CloudSpec, frozen=True, kw_only=True):
    topic: Annotated[str, doc("The topic's ID.", pubsub_id(), maxLength=1024)]
    propagation_policy: Annotated[
        Literal["CreateDelete", "CreateNoDelete", "NoCreateNoDelete"],
        doc(
            "`CreateDelete`, `CreateNoDelete` or `NoCreateNoDelete`: whether a missing topic is"
            " made, and whether one made so is deleted with this object.",
            default="CreateNoDelete",
        ),
    ] = "CreateNoDelete"
    publisher: Annotated[
        bool, doc("Whether to serve an HTTP endpoint that publishes.", default=True)
    ] = True

    rules: ClassVar = (immutable("topic", "a topic cannot be renamed"),)


class Address(Struct, frozen=True):
    url: str = ""


class TopicStatus(CloudStatus, frozen=True, kw_only=True):
    address: Annotated[Address | None, doc("Its `url` takes CloudEvents.")] = None
    publisher: Annotated[str, doc("The Deployment that serves the address.")] = ""
    made_time: Annotated[datetime | None, doc("When the controller last made the topic.")] = None
    mapped_account: Link = None


class Topic(CloudResource, frozen=True, kw_only=True):
    """A Pub/Sub topic. Storage, Scheduler and Audit Logs sources each make one."""

    api: ClassVar[Api] = Api(f"{INTERNAL}/v1", "Topic", "topics")
    spec: TopicSpec
    status: TopicStatus = TopicStatus()

    @property
    def served_by(self) -> str:
        return "" if self.deleting else self.status.publisher
