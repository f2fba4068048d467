"""Hierarchical namespaces: the controller and its webhooks."""

import os
import sys
from copy import replace

from loguru import logger

from headwater.hierarchy import flags
from headwater.runtime.main import run
from headwater.runtime.manager import Manager


def main() -> None:
    program, elect = flags.parse(sys.argv[1:])
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ

    def setup(manager: Manager) -> None:
        if program.admits and not in_pod:
            logger.warning("Not serving admission: the API server asks only pods of the Service")
        replace(program, admits=program.admits and in_pod).setup(manager)

    run("headwater-hierarchy", setup, elect)
