"""The `kubectl hns` plugin."""

import atexit
import gc

from headwater.cli.hns.commands import hns


def main() -> None:
    atexit.register(gc.freeze)  # Python's last collections would take a seventh of a command.
    hns(prog_name="kubectl hns")
