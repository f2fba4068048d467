"""Where events go and how: Knative's Destination, DeliverySpec and Trigger filters."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import field

from headwater.events.filters import Filter, compile_filters
from headwater.kube.objects import Struct
from headwater.kube.schema import Rule, doc

TOPIC_SCHEME = "pubsub://"

_WEB_URL = (
    "isURL(self.uri) && url(self.uri).getScheme() in ['http', 'https']"
    " && url(self.uri).getHostname() != ''"
)
_TOPIC_URL = (
    "self.uri.matches('^pubsub://(projects/[^/]+/topics/)?[A-Za-z][-A-Za-z0-9_.~+%]{2,254}$')"
)
_PERIOD = Rule(
    "self.matches('^P([0-9]{1,4}D)?(T([0-9]{1,6}H)?([0-9]{1,6}M)?([0-9]{1,6}([.][0-9]+)?S)?)?$')"
    " && !self.matches('[PT]$')",
    "must be an ISO 8601 duration, such as PT0.5S or PT1M",
)
_NAMES = Rule(
    "self.all(name, name.matches('^[a-z0-9]+$'))", "an attribute's name has only a-z and 0-9"
)


class Reference(Struct, frozen=True):
    api_version: Annotated[str, doc("Such as `v1` or `serving.knative.dev/v1`.", minLength=1)]
    kind: Annotated[str, doc("`Service`, or any kind with `status.address`.", minLength=1)]
    name: Annotated[str, doc("The object's name.", minLength=1)]
    namespace: Annotated[str, doc("Defaults to that of the referring object.")] = ""
    address: Annotated[str, doc("Picks one of the object's `status.addresses` by name.")] = ""


class Addressed(Struct, frozen=True):
    ref: Annotated[Reference | None, doc("A Service or an Addressable.")] = None
    uri: Annotated[
        str, doc("A URL or, beside `ref`, a reference relative to its URL.", maxLength=4096)
    ] = ""
    ca_certs: Annotated[
        str, doc("PEM authorities to trust, in place of the system's.", maxLength=65_536)
    ] = field(default="", name="CACerts")
    audience: Annotated[str, doc("Send an OIDC token for this audience.", maxLength=1024)] = ""

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule("has(self.ref) || has(self.uri)", "give ref, uri or both"),
        Rule(
            "!has(self.ref) || !has(self.uri) || !self.uri.matches('^[A-Za-z][-A-Za-z0-9+.]*:')",
            "beside ref, uri must be relative, such as /events",
            "uri",
        ),
    )


class Destination(Addressed, frozen=True):
    rules: ClassVar = (
        Rule(
            f"has(self.ref) || !has(self.uri) || {_WEB_URL}",
            "without ref, uri needs http:// or https:// and a host",
            "uri",
        ),
    )


class DeadLetterSink(Addressed, frozen=True):
    rules: ClassVar = (
        Rule(
            f"has(self.ref) || !has(self.uri) || {_TOPIC_URL} || {_WEB_URL}",
            "without ref, uri is pubsub://TOPIC, or needs http:// or https:// and a host",
            "uri",
        ),
    )

    @property
    def topic(self) -> str | None:
        return self.uri.removeprefix(TOPIC_SCHEME) if self.uri.startswith(TOPIC_SCHEME) else None


class Delivery(Struct, frozen=True):
    retry: Annotated[
        int, doc("Tries after the first, before giving up for now.", minimum=0, maximum=2**31 - 1)
    ] = 0
    backoff_policy: Annotated[
        Literal["linear", "exponential"] | None, doc("`exponential` (the default) or `linear`.")
    ] = None
    backoff_delay: Annotated[
        str, doc("The unit of the waits between tries.", _PERIOD, maxLength=64)
    ] = ""
    timeout: Annotated[
        str,
        doc(
            "For each request.",
            _PERIOD,
            Rule("self.matches('[1-9]')", "must be above zero"),
            maxLength=64,
        ),
    ] = ""
    retry_after_max: Annotated[
        str, doc("Obey Retry-After on 429 and 503, up to this long.", _PERIOD, maxLength=64)
    ] = ""
    format: Annotated[
        Literal["binary", "json"] | None,
        doc("`binary` (the default), or `json` for structured mode."),
    ] = None
    dead_letter_sink: Annotated[
        DeadLetterSink | None,
        doc("Gets what the sink will not take. `uri` may be `pubsub://TOPIC`."),
    ] = None
    max_concurrency: Annotated[
        int | None, doc("Requests at once, for each replica.", minimum=1, maximum=10_000)
    ] = None
    max_rate: Annotated[
        float | None, doc("Events a second, for each replica.", minimum=0, exclusiveMinimum=True)
    ] = None


def period(text: str) -> float | None:
    """The seconds of an ISO 8601 duration, or None for an empty one."""
    return msgspec.convert(text, timedelta).total_seconds() if text else None


_Comparison = Mapping[str, str] | None


class EventFilter(Struct, frozen=True):
    """A schema cannot recurse, so nested filters are checked by `checked_filters`."""

    exact: Annotated[
        _Comparison, doc("Attributes that equal these.", _NAMES, minProperties=1, maxProperties=100)
    ] = None
    prefix: Annotated[
        _Comparison, doc("Attributes that start so.", _NAMES, minProperties=1, maxProperties=100)
    ] = None
    suffix: Annotated[
        _Comparison, doc("Attributes that end so.", _NAMES, minProperties=1, maxProperties=100)
    ] = None
    all: Annotated[
        tuple[Mapping[str, Any], ...] | None, doc("Filters that all match.", minItems=1)
    ] = None
    any: Annotated[
        tuple[Mapping[str, Any], ...] | None, doc("Filters of which one matches.", minItems=1)
    ] = None
    not_: Annotated[Mapping[str, Any] | None, doc("A filter that does not match.")] = field(
        default=None, name="not"
    )

    rules: ClassVar = (
        Rule(
            "[has(self.exact), has(self.prefix), has(self.suffix), has(self.all), has(self.any),"
            " has(self.not)].exists_one(given, given)",
            "give exactly one of exact, prefix, suffix, all, any and not",
        ),
    )


def checked_filters(filters: tuple[EventFilter, ...]) -> tuple[Filter, ...]:
    """Raises ValueError, naming the one at fault."""
    try:
        written = msgspec.json.encode(filters, order="sorted")
        checked = msgspec.json.decode(written, type=tuple[Filter, ...])
    except RecursionError:
        raise ValueError("they are nested too deeply") from None
    compile_filters(checked)
    if msgspec.json.encode(checked, order="sorted") != written:
        raise ValueError("a nested filter has a key beside exact, prefix, suffix, all, any or not")
    return checked
