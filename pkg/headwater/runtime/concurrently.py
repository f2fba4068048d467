"""Many calls, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

_WIDTH = 16


async def each[T, U](work: Callable[[T], Awaitable[U]], items: Iterable[T]) -> list[U]:
    """The results in order, of `_WIDTH` calls at a time. The first failure ends the others."""
    waiting = list(enumerate(items))[::-1]
    results: dict[int, U] = {}

    async def worker() -> None:
        while waiting:
            number, item = waiting.pop()
            results[number] = await work(item)

    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(_WIDTH, len(waiting))):
                tasks.create_task(worker())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[number] for number in range(len(results))]
