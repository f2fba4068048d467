"""The port that serves /metrics, /healthz and /readyz.

It runs on the standard library's server, which costs the adapter no memory. Each answer is made
on the event loop: collectors need no locks, and a stuck loop fails its liveness probe.
"""

import asyncio
import os
import re
import socket
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import prometheus_client
from loguru import logger
from prometheus_client import CollectorRegistry

_COUNT_TOTAL = re.compile(rb"^((?:# \w+ )?\w+_count)_total\b", re.MULTILINE)
_TIMEOUT = 10

Check = Callable[[], bool]


def new_registry() -> CollectorRegistry:
    """A registry that holds only the process's own figures: CPU, memory, files and tasks."""
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    prometheus_client.ProcessCollector(registry=registry)
    tasks = prometheus_client.Gauge("python_asyncio_tasks", "Unfinished tasks", registry=registry)
    tasks.set_function(_count_tasks)
    return registry


def _count_tasks() -> int:
    with suppress(RuntimeError):  # No loop runs.
        return len(asyncio.all_tasks())
    return 0


def render(registry: CollectorRegistry) -> bytes:
    """The metrics page. Counters named `*_count` get no `_total`, as Knative's have none."""
    return _COUNT_TOTAL.sub(rb"\1", prometheus_client.generate_latest(registry))


def _verdict(checks: Mapping[str, Check]) -> tuple[HTTPStatus, bytes]:
    """In the form that the API server gives its own."""
    failed = [name for name, check in checks.items() if not _passes(name, check)]
    if not failed:
        return HTTPStatus.OK, b"ok\n"
    lines = (f"[-]{name} failed\n" if name in failed else f"[+]{name} ok\n" for name in checks)
    return HTTPStatus.SERVICE_UNAVAILABLE, "".join(lines).encode()


def _passes(name: str, check: Check) -> bool:
    try:
        if isinstance(passed := check(), Coroutine):
            passed.close()
            raise TypeError("a health check must be a plain function")
    except Exception:
        logger.opt(exception=True).error("A health check failed", check=name)
        return False
    return passed


@asynccontextmanager
async def exporting(
    registry: CollectorRegistry,
    ready: Check | Mapping[str, Check],
    live: Mapping[str, Check] = {},
    shown: Check = lambda: True,
) -> AsyncIterator[int]:
    """Serve on `BIND_ADDRESS` (default: all) and `METRICS_PORT` (9090), and yield the port."""
    loop = asyncio.get_running_loop()
    probes = {"healthz": live, "readyz": {"ready": ready} if callable(ready) else ready}

    async def answer(path: str) -> tuple[HTTPStatus, bytes]:
        match path.split("/")[1:]:
            case ["metrics"]:
                return HTTPStatus.OK, render(registry) if shown() else b""
            case [probe] if probe in probes:
                return _verdict(probes[probe])
            case [probe, name] if name in probes.get(probe, ()):
                return _verdict({name: probes[probe][name]})
        return HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n"

    class Handler(BaseHTTPRequestHandler):
        timeout = _TIMEOUT

        def handle(self) -> None:
            # Or a caller that gave up, or a stuck loop, would put a bare traceback in the JSON log.
            with suppress(ConnectionError, TimeoutError):
                super().handle()

        def do_GET(self) -> None:
            asked = asyncio.run_coroutine_threadsafe(answer(self.path.partition("?")[0]), loop)
            status, body = asked.result(_TIMEOUT)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    address = os.environ.get("BIND_ADDRESS", "")
    everywhere = not address and socket.has_dualstack_ipv6()
    server = ThreadingHTTPServer((address, 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = socket.create_server(
        (address, int(os.environ.get("METRICS_PORT", "9090"))),
        family=socket.AF_INET6 if everywhere or ":" in address else socket.AF_INET,
        dualstack_ipv6=everywhere,
    )
    with server:
        threading.Thread(target=server.serve_forever, name="exporter", daemon=True).start()
        try:
            yield server.socket.getsockname()[1]
        finally:
            await asyncio.to_thread(server.shutdown)
