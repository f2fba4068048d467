import io
import json
import logging
import socket
import struct

import aiohttp
import pytest
from loguru import logger
from prometheus_client import Counter
from prometheus_client.parser import text_string_to_metric_families

from headwater.apis.definitions import KINDS
from headwater.telemetry import logs
from headwater.telemetry.exporter import exporting, new_registry, render
from headwater.telemetry.stats import OpenCensusReporter


@pytest.fixture
def lines():
    stream = io.StringIO()
    logs.configure("test", "info", stream)
    yield lambda: [json.loads(line) for line in stream.getvalue().splitlines()]
    logs.configure("test")


def test_a_terminal_gets_plain_lines(lines):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    logs.configure("test", "info", terminal := Terminal())
    logger.warning("Reconcile failed", key="ns/a")
    assert terminal.getvalue().endswith('Z WARN  Reconcile failed  key="ns/a"\n')


def test_logs_are_zap_shaped_json(lines):
    logger.debug("hidden")
    logger.warning("two\nlines", key="ns/a")
    logging.getLogger("grpc").error("from a {library}")

    ours, theirs = lines()
    assert (ours["level"], ours["logger"], ours["msg"]) == ("warn", "test", "two\nlines")
    assert ours["key"] == "ns/a"
    assert ours["ts"].endswith("Z")
    assert (theirs["level"], theirs["msg"]) == ("error", "from a {library}")


def test_a_stack_trace_shows_no_values(lines):
    token = "".join(["s3", "cret"])
    try:
        {}[len(token)]
    except KeyError:
        logger.opt(exception=True).error("failed")

    assert "KeyError" in lines()[0]["stacktrace"]
    assert token not in str(lines())


def test_ready_measures_reach_the_page_under_knatives_names():
    registry, reporter = new_registry(), OpenCensusReporter()
    registry.register(reporter)
    reporter.report_ready("CloudPubSubSource", "shop", "a", 0.7)
    reporter.report_ready("CloudPubSubSource", "shop", "b", 3)

    page = render(registry).decode()

    assert "# TYPE pubsub_ready_count counter\n" in page
    assert 'pubsub_ready_count{namespace_name="shop"} 2.0' in page
    assert 'pubsub_ready_latency_sum{namespace_name="shop"} 3700.0' in page
    assert 'pubsub_ready_latency_bucket{le="1000",namespace_name="shop"} 1.0' in page
    assert 'pubsub_ready_latency_bucket{le="+Inf",namespace_name="shop"} 2.0' in page
    assert "pullsubscription_ready_count{" not in page
    assert list(text_string_to_metric_families(page))


def test_every_kind_has_its_pair_of_measures():
    registry, reporter = new_registry(), OpenCensusReporter()
    registry.register(reporter)
    for kind in KINDS:
        reporter.report_ready(kind.api.kind, "shop", "a", 1)

    page = render(registry).decode()
    prefixes = "pubsub storage scheduler cloudauditlogssource"
    prefixes += " cloudbuildsource pullsubscription topic channel"
    for prefix in prefixes.split():
        assert f'\n{prefix}_ready_count{{namespace_name="shop"}} 1.0' in page
        assert f'\n{prefix}_ready_latency_sum{{namespace_name="shop"}} 1000.0' in page


async def test_the_port_serves_metrics_and_probes(monkeypatch):
    monkeypatch.setenv("METRICS_PORT", "0")
    registry, ready = new_registry(), []
    Counter("jobs", "Jobs", registry=registry).inc()
    async with (
        exporting(registry, lambda: bool(ready)) as port,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http,
    ):
        assert "jobs_total 1.0" in await (await http.get("/metrics")).text()
        assert (await http.get("/healthz")).status == 200
        assert (await http.get("/readyz")).status == 503
        ready.append(True)
        assert (await http.get("/readyz")).status == 200
        assert (await http.get("/other")).status == 404


async def test_a_scraper_that_gives_up_leaves_nothing_in_the_log(monkeypatch, capfd):
    monkeypatch.setenv("METRICS_PORT", "0")
    async with exporting(new_registry(), lambda: True) as port:
        with socket.create_connection(("127.0.0.1", port)) as scraper:
            scraper.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            scraper.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/readyz") as answer:
            assert answer.ok
    assert capfd.readouterr().err == ""
