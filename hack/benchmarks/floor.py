"""The publisher's server and bounds, under an application that only answers 202."""

import asyncio
from typing import Any

from headwater.dataplane.publisher.limits import Limits
from headwater.dataplane.publisher.listener import Listener
from headwater.dataplane.tuning import tune_process
from headwater.runtime import process

_ACCEPTED = {"type": "http.response.start", "status": 202, "headers": [(b"content-length", b"0")]}


async def _answer(scope: Any, receive: Any, send: Any) -> None:
    await receive()
    await send(_ACCEPTED)
    await send({"type": "http.response.body"})


async def _serve(stop: asyncio.Event) -> None:
    await Listener(_answer, Limits(), stop).serve()


if __name__ == "__main__":
    tune_process()
    process.run("publisher", _serve)
