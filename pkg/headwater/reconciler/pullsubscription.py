"""PullSubscription: a subscription in Pub/Sub, a sink's URL, and an adapter between them."""

from headwater.apis.common import EventAttributes
from headwater.apis.delivery import checked_filters
from headwater.apis.pubsub import SUBSCRIBED, PullSubscription
from headwater.apis.topic import Topic
from headwater.events import catalog
from headwater.kube.kinds import Condition
from headwater.reconciler.access import NOT_PERMITTED
from headwater.reconciler.base import Base
from headwater.reconciler.fleets.autoscaling import AUTOSCALED, Autoscalers
from headwater.reconciler.fleets.controller import Fleets
from headwater.reconciler.fleets.readiness import Readiness
from headwater.reconciler.fleets.resources import ADAPTER, Fleet
from headwater.reconciler.lookout import Lookout
from headwater.reconciler.owners import on_topic_made
from headwater.reconciler.subscriptions import MISMATCH, Subscriptions
from headwater.reconciler.targets import SINK_PROVIDED, TRANSFORMER_PROVIDED, Targets
from headwater.reconciler.workload_identity import WorkloadIdentities
from headwater.runtime.lifecycle import Report
from headwater.runtime.parts import Runnable, Together
from headwater.runtime.tracker import Tracker

DEPLOYED, DELIVERING = "Deployed", "Delivering"
_SUBSCRIPTION_LOST = {"SubscriptionNotFound", "SubscriptionDetached"}


def new_controller(base: Base) -> Runnable:
    fleets = Fleets(base, PullSubscription, ADAPTER)
    tracker = base.new_tracker()
    steps = PullSubscriptionSteps(base, fleets, tracker)
    builder = base.builder(PullSubscription, steps.expire).tracks(tracker)
    controller = base.build(fleets.watched(builder), PullSubscription, steps)
    steps.autoscalers.wake = controller.impl.enqueue_key
    by_topic = base.cache.informer(PullSubscription).index(lambda ps: [ps.status.topic_id])

    def look_again(topic: Topic) -> None:
        for ps in by_topic[topic.spec.topic]:
            steps.subscriptions.doubt(ps)
            controller.impl.enqueue(ps)

    on_topic_made(base, look_again)
    lookout = Lookout(base, controller.impl, steps.subscriptions, steps.targets)
    return Together(fleets.beside(controller), lookout, steps.autoscalers)


class PullSubscriptionSteps:
    conditions = SINK_PROVIDED, SUBSCRIBED, DEPLOYED

    def __init__(self, base: Base, fleets: Fleets[PullSubscription], tracker: Tracker) -> None:
        self._base = base
        self._fleets = fleets
        self._readiness = Readiness(base.cache, fleets)
        self.subscriptions = Subscriptions(base)
        self.autoscalers = Autoscalers(base.cache, fleets.upkeep)
        self._identities = WorkloadIdentities(base, tracker)
        self.targets = Targets(base, tracker)

    def expire(self) -> None:
        for memory in (self._base.pubsub.subscriptions, self._identities, self.targets):
            memory.expire()

    async def reconcile(self, ps: PullSubscription, report: Report[PullSubscription]) -> None:
        # Neither waits for the other: while the sink is missing, the subscription keeps its events.
        await self.targets.resolve(report)
        await report.step(SUBSCRIBED, "SubscriptionReconcileFailed", self._subscribe(report))
        if hold := _why_held(report):
            report.set(adapter="")
            report.mark(DEPLOYED, hold.status, hold.reason, hold.message)
            report.clear(DELIVERING)
            if ps.autoscaled:
                await self.autoscalers.withdraw(report)
            return
        fleet = Fleet.of(report.object)
        report.set(adapter=fleet.deployment_for(ps))
        if failure := await self._identities.ensure(report):
            report.mark(DEPLOYED, "False", "WorkloadIdentityFailed", failure.message)
        # Just after a restart, what was last found stands until the fleet has been looked at.
        elif (
            fleet.key in self._fleets.outcomes or report.object.status.adapter != ps.status.adapter
        ):
            await report.step(DEPLOYED, "ReceiveAdapterCreateFailed", self._hear_adapter(report))
        if ps.autoscaled:
            could_wake = _holds(report, AUTOSCALED)
            await self.autoscalers.ensure(report, proven=_holds(report, DEPLOYED))
            if could_wake != _holds(report, AUTOSCALED):
                report.again(0)  # Whether it may rest was judged by the old answer.

    async def finalize(self, ps: PullSubscription, report: Report[PullSubscription]) -> bool:
        if not await report.step(
            SUBSCRIBED, "SubscriptionDeleteFailed", self.subscriptions.remove(ps)
        ):
            return False
        return await report.step(
            DEPLOYED, "WorkloadIdentityDeleteFailed", self._identities.release(ps)
        )

    async def _subscribe(self, report: Report[PullSubscription]) -> None:
        ps = report.object
        self._base.permit(ps, ps.spec.topic)
        self._base.pin_defaults(report)
        problems = {found.pull.reason for found in self._readiness.reports(ps) if found.pull}
        await self.subscriptions.ensure(report, doubted=bool(problems & _SUBSCRIPTION_LOST))
        report.set(ce_attributes=_plain_events(report.object))

    async def _hear_adapter(self, report: Report[PullSubscription]) -> None:
        reports = self._readiness.reports(report.object)
        if trouble := next((found.delivery for found in reports if found.delivery), None):
            report.mark(DELIVERING, "False", trouble.reason, trouble.message)
        elif any(found.pull is None for found in reports):
            report.mark(DELIVERING, "True")
        else:
            report.clear(DELIVERING)
        may_rest = _holds(report, AUTOSCALED) and _holds(report, DEPLOYED)
        self._readiness.require_working(report.object, may_rest)


def _holds(report: Report[PullSubscription], type: str) -> bool:
    """As this pass has found, or else the last."""
    return (report.marks.get(type) or report.object.status.condition(type)).status == "True"


def _why_held(report: Report[PullSubscription]) -> Condition | None:
    """Why no adapter may pull. Events then wait in the subscription."""
    spec, status = report.object.spec, report.object.status
    subscribed = report.marks.get(SUBSCRIBED)
    refused = subscribed and subscribed.reason in (NOT_PERMITTED, MISMATCH)
    if refused or not (status.sink_uri and status.subscription_id and status.identity):
        return Condition(DEPLOYED, "Unknown")
    if spec.transformer and not status.transformer_uri:
        return report.marks[TRANSFORMER_PROVIDED]
    try:
        checked_filters(spec.filters)
    except ValueError as error:
        return Condition(
            DEPLOYED, "False", reason="InvalidFilters", message=f"spec.filters: {error}"
        )
    if spec.suspend:
        message = "Events wait in Pub/Sub until spec.suspend is unset"
        return Condition(DEPLOYED, "False", reason="Suspended", message=message)
    return None


def _plain_events(ps: PullSubscription) -> tuple[EventAttributes, ...]:
    status = ps.status
    if ps.conversion not in ("pubsub", "pubsub_pull"):
        return ()
    source = (
        catalog.topic_source(status.topic_project_id or status.project_id, status.topic_id)
        if status.topic_id
        else catalog.subscription_source(status.project_id, status.subscription_id)
    )
    return (EventAttributes(catalog.PUBSUB_TYPE, source),)
