"""The adapter with its defaults, between a bare Pub/Sub and a bare sink.

The peer is knative-gcp's receive_adapter. They take turns, and medians are reported.

By default the backlog is endless, and the figure is events delivered and acked per second of the
adapter's own CPU time. With --rate it is the time from publishing to the sink, and with --idle the
private memory of that many sources. --matrix runs every case that has a goal, in ten minutes.
"""

import argparse
import copy
import sys
from functools import partial

from benchmarks import delivery_backlog, delivery_idle, delivery_steady
from benchmarks.processes import installed
from benchmarks.report import Failed, Figures, in_turns
from headwater.dataplane.tuning import tune_process
from headwater.events.conversions import CONVERSIONS

_BACKLOG = "--warm-up 1 --seconds 2"
_SPEED = "events_per_cpu_s"
# Each case's options, the figure that is compared, and the goal for its ratio to the peer's.
_MATRIX = (
    ("--size 1024", _SPEED, "3 or more"),
    *(
        (case, _SPEED, "2 or more")
        for case in (
            "--all-on",
            "--size 100",
            "--size 65536",
            "--size 1000000",
            "--attributes 50",
            *(f"--conversion {name}" for name in CONVERSIONS if name != "pubsub"),
            "--tls --warm-up 3",
            "--sink-delay 0.05 --warm-up 2",
            "--subscriptions 32 --warm-up 3",
            "--subscriptions 1000 --warm-up 4",
            "--cluster",
        )
    ),
    ("--rate 1000 --seconds 3", "p99_ms", "1 or less"),
    ("--idle 100 --rounds 1", "private_mib", "0.1 or less"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--matrix", action="store_true", help="every case, with one figure for each")
    add("--size", type=int, default=1024, help="bytes in a Pub/Sub message (%(default)s)")
    add("--attributes", type=int, default=2, help="attributes on it (%(default)s)")
    add("--conversion", choices=CONVERSIONS, default="pubsub", help="with its service's messages")
    add("--tls", action="store_true", help="to the sink")
    add("--sink-delay", type=float, default=0, metavar="SECONDS", help="before each answer")
    add("--all-on", action="store_true", help="filters, ordering and retries; not the peer")
    add("--subscriptions", type=int, default=1, metavar="COUNT", help="(%(default)s)")
    add("--peers", type=int, default=32, metavar="COUNT", help="at most, with one of those each")
    add("--cluster", action="store_true", help="as a pod, with TLS and tokens; not the peer")
    add("--rate", type=int, help="events a second over all subscriptions, in place of a backlog")
    add("--hung", action="store_true", help="half of the sinks, with large messages; needs --rate")
    add("--hung-size", type=int, default=10**6, metavar="BYTES", help="of those (%(default)s)")
    add("--burst", action="store_true", help="those messages come at once, to open streams")
    add("--idle", type=int, metavar="COUNT", help="sources in the local cluster, or peers")
    add("--warm-up", type=float, default=2, metavar="SECONDS", help="(%(default)s)")
    add("--seconds", type=float, default=4, help="measured in each round (%(default)s)")
    add("--rounds", type=int, default=3, help="(%(default)s)")


async def run(options: argparse.Namespace) -> dict[str, Figures]:
    tune_process()  # The pauses of this process would count as the adapter's.
    return await (_matrix if options.matrix else _case)(options)


async def _case(options: argparse.Namespace) -> dict[str, Figures]:
    if options.hung and (not options.rate or options.subscriptions < 2 or options.peer):
        raise Failed("--hung needs --rate and --subscriptions, and takes no peer")
    if options.cluster and (
        options.rate
        or options.all_on
        or options.subscriptions > 1
        or options.conversion != "pubsub"
    ):
        raise Failed("--cluster runs one plain CloudPubSubSource, with a backlog")
    kind = delivery_idle if options.idle else delivery_steady if options.rate else delivery_backlog
    measure = partial(kind.measure, options=options)
    ours = installed("headwater-adapter")
    return await in_turns(options.rounds, measure, headwater=ours, peer=options.peer)


async def _matrix(options: argparse.Namespace) -> dict[str, Figures]:
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    table: dict[str, dict[str, float]] = {}
    for case, figure, goal in _MATRIX:
        print(f"Measuring {case}", file=sys.stderr)
        own = parser.parse_args(f"{_BACKLOG} {case}".split(), copy.copy(options))
        try:
            results = await _case(own)
        except Failed as failure:  # The other cases are still worth having.
            print(failure, file=sys.stderr)
            table.setdefault("headwater", {})[f"{case}: FAILED"] = 0
            continue
        for name, figures in results.items():
            table.setdefault(name, {})[f"{case}: {figure} (goal: {goal})"] = figures[figure]
    return {**table}
