"""Runs command lines to their end, and keeps what each used."""

import os
import shlex
import signal
import subprocess
import time
from collections import defaultdict

from benchmarks.processes import installed
from benchmarks.report import Failed, Figures, medians


class Stopwatch:
    def __init__(self) -> None:
        self.env = dict(os.environ)
        self.env.pop("GRPC_ENABLE_FORK_SUPPORT", None)  # The commands run as they are shipped.
        self._ours: defaultdict[str, list[Figures]] = defaultdict(list)
        self._kubectl: defaultdict[str, list[Figures]] = defaultdict(list)

    def run(self, line: str) -> str:
        """What it printed. It is not counted."""
        return self._execute(line)[0]

    def time(
        self,
        command: str,
        arguments: str = "",
        *,
        beside: str = "",
        code: int = 0,
        refusal: str = "",
        until: str = "",
    ) -> None:
        """It must exit with `code`, or with 1 having printed its `refusal`.

        With `until`, it gets Ctrl-C once it has printed that.
        """
        line = f"{command} {arguments}"
        output, used = self._execute(line, 1 if refusal or until else code, until)
        if (expected := refusal or until) not in output:
            raise Failed(f"`{line}` did not say {expected!r}:\n{output[-2000:]}")
        self._ours[command].append(used)
        if beside:
            self._kubectl[command].append(self._execute(beside, code)[1])

    def has_timed(self, command: str) -> bool:
        return any(f"{timed} ".startswith(f"{command} ") for timed in self._ours)

    def results(self, items: int) -> dict[str, Figures]:
        """Each command's medians. Ours begin with their sums, and the most memory that one took."""
        each = list(map(medians, self._ours.values()))
        totals = {name: sum(used[name] for used in each) for name in ("wall_s", "cpu_s")}
        totals |= {"rss_mib": max(used["rss_mib"] for used in each), "items": items}
        return {"headwater": totals | _rows(self._ours), "kubectl": _rows(self._kubectl)}

    def _execute(self, line: str, code: int = 0, until: str = "") -> tuple[str, Figures]:
        program, *arguments = shlex.split(line)
        # Not the user's own ~/.kube, which would keep what it has learnt of this cluster.
        kubectl = ["kubectl", "--cache-dir=kubectl-cache"]
        command = kubectl if program == "kubectl" else [str(installed(program))]
        began, output = time.monotonic(), []
        with subprocess.Popen(
            [*command, *arguments],
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            assert process.stdout
            for said in process.stdout:
                output.append(said)
                if until and until in said:
                    process.send_signal(signal.SIGINT)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        used = {
            "wall_s": time.monotonic() - began,
            "cpu_s": usage.ru_utime + usage.ru_stime,
            "rss_mib": usage.ru_maxrss / 1024,
        }
        if process.returncode != code:
            raise Failed(f"`{line}` exited with {process.returncode}:\n{''.join(output)[-2000:]}")
        return "".join(output), used


def _rows(taken: dict[str, list[Figures]]) -> dict[str, float]:
    return {
        f"{command}: {name}": medians(rounds)[name]
        for command, rounds in taken.items()
        for name in ("wall_s", "cpu_s")
    }
