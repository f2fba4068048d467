"""What a failed call to Pub/Sub means for health.

Pub/Sub's own words go to the log instead. They vary, and each change of health is a write.
"""

from grpc import StatusCode

from headwater.dataplane.route import Health, State
from headwater.gcp.errors import GoogleError
from headwater.gcp.publisher import Publisher
from headwater.gcp.subscriber import Subscriber


def of_pulling(error: GoogleError, name: str, client: Subscriber) -> Health:
    doing = f"Pulling from {name}"
    match error.code:
        case StatusCode.NOT_FOUND:
            found = "SubscriptionNotFound", f"{name} does not exist"
        case StatusCode.FAILED_PRECONDITION:
            cause = "is detached from its topic, or is not a pull subscription"
            found = "SubscriptionDetached", f"{name} {cause}"
        case StatusCode.RESOURCE_EXHAUSTED:
            found = "QuotaExceeded", f"A Pub/Sub quota stops pulls from {name}"
        case _:
            found = _usual(error, doing, "subscriber", client.target, otherwise="PullRefused")
    return Health(State.FAILING, *found, client.principal)


def of_publishing(error: GoogleError, topic: str, client: Publisher) -> Health:
    doing = f"Publishing to {topic}"
    if error.code is StatusCode.NOT_FOUND:
        found = "TopicNotFound", f"{topic} does not exist"
    else:
        found = _usual(error, doing, "publisher", client.target, otherwise="PubSubUnreachable")
    return Health(State.FAILING, *found, client.principal)


def _usual(
    error: GoogleError, doing: str, role: str, target: str, otherwise: str
) -> tuple[str, str]:
    if error.code is StatusCode.UNAUTHENTICATED:
        return "CredentialsUnavailable", f"No usable Google credentials: {error.message}"
    if error.code is StatusCode.PERMISSION_DENIED:
        return "PermissionDenied", f"{doing} needs the role roles/pubsub.{role}"
    if error.transient and error.code is not StatusCode.RESOURCE_EXHAUSTED:
        return "PubSubUnreachable", f"Pub/Sub is not answering at {target}"
    return otherwise, f"{doing} gives {error.code.name}"
