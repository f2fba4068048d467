"""The `headwater` command."""

import atexit
import gc

from headwater.cli.root import headwater


def main() -> None:
    atexit.register(gc.freeze)  # Python's last collections would take a seventh of a command.
    headwater(prog_name="headwater")
