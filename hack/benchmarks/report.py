"""A suite's figures, as a table and as JSON."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from statistics import median

Figures = Mapping[str, float]
"""At least `wall_s`, `cpu_s`, `rss_mib` and `items`."""


class Failed(Exception):
    """What was being measured did not do its job, so there are no figures."""


def throughput(items: float, wall: float, cpu: float) -> dict[str, float]:
    return {
        "items": items,
        "wall_s": wall,
        "cpu_s": cpu,
        "events_per_cpu_s": items / cpu,
        "events_per_s": items / wall,
    }


def medians(rounds: Sequence[Figures]) -> Figures:
    return {name: median(each[name] for each in rounds) for name in rounds[0]}


async def in_turns(
    rounds: int, measure: Callable[[Path], Awaitable[Figures]], **given: Path | None
) -> dict[str, Figures]:
    """The medians of each, measured alternately so that both meet the same noise."""
    programs = {name: program for name, program in given.items() if program}
    taken: dict[str, list[Figures]] = {name: [] for name in programs}
    for _ in range(rounds):
        for name, program in programs.items():
            taken[name].append(await measure(program))
    return {name: medians(figures) for name, figures in taken.items()}


def show(results: Mapping[str, Figures], *, as_json: bool) -> None:
    """A column for each of `results`, and the ratio of Headwater's figure to each other one."""
    ours, others = results["headwater"], [name for name in results if name != "headwater"]
    width = max(24, *map(len, ours))
    print(f"{'':{width}}{'headwater':>12}" + "".join(f"{name:>12}{'ratio':>8}" for name in others))
    for name, value in ours.items():
        row = f"{name:{width}}{_number(value)}"
        for theirs in (results[other].get(name) for other in others):
            row += " " * 12 if theirs is None else _number(theirs)
            row += f"{value / theirs:8.2f}" if theirs else " " * 8
        print(row.rstrip())
    if as_json:
        print(json.dumps(results))


def _number(value: float) -> str:
    return f"{value:12,.0f}" if value >= 100 or value == int(value) else f"{value:12.2f}"
