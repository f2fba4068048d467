"""One run: start, strike, let things settle, and check."""

import argparse
import asyncio
from pathlib import Path

from loguru import logger

from trial.checker import Checker
from trial.faults import Faults
from trial.flows import KINDS
from trial.planted import PLANTS
from trial.soak import Soak
from trial.users import Users
from trial.world import World, until

_START_SECONDS = 300


async def trial(options: argparse.Namespace, folder: Path) -> dict[str, object]:
    world = World()
    programs = {name: entry for plant in options.plant for name, entry in PLANTS[plant].items()}
    logger.info("Starting the cluster")
    async with world.running(folder, programs):
        checker, soak = Checker(world, options.patience), Soak(world)
        users = Users(world, options.seed, move_adapters=not options.soak)
        faults = Faults(world, options.seed, options.soak)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(users.run())
            await until(lambda: len(world.flowing) >= len(KINDS), _START_SECONDS)
            logger.info("Striking for {:g} s", options.seconds)
            if options.soak:
                tasks.create_task(soak.run(options.seconds))
            await faults.run(options.seconds, options.rate, options.only)
            users.ending = True

        for promise, check in {
            "Every source is Ready again": checker.ready_again,
            "No event is lost, or out of order": checker.delivered,
            "No cloud resource is leaked or doubled": checker.nothing_extra,
            "Then nothing is written": checker.idle,
            "Events flow without the API server": checker.flows_without_a_control_plane,
            "Deleting removes all that is ours, and no more": lambda: checker.all_cleaned_up(users),
        }.items():
            before = len(checker.problems)
            await check()
            logger.info("{}: {}", promise, "FAILED" if checker.problems[before:] else "ok")

    trends = dict(soak.trends())
    for trend, flat in trends.items():
        logger.info(trend)
        checker.problems += [] if flat else [f"it grows: {trend}"]
    for program in ("controller", "adapter", "publisher") if options.soak else ():
        if not any(program in trend for trend in trends):
            checker.problems.append(f"no {program} lasted through the soak")
    accounts = [account for flow in world.flows.values() for account in flow.accounts.values()]
    return {
        "seed": options.seed,
        "published": sum(len(account.owed) for account in accounts),
        "lost": checker.lost,
        "kept_by_topics": sum(len(flow.awaited) for flow in world.flows.values()),
        "duplicated": sum(account.duplicates for account in accounts),
        "leaked": len(checker.leaked),
        "faults": faults.struck.total(),
        "objects": len(world.flows),
        "user_actions": users.actions,
        "struck": dict(faults.struck.most_common()),
        "problems": checker.problems,
    }
