"""The names that `hnc.x-k8s.io` fixes."""

import re
from enum import StrEnum

GROUP = "hnc.x-k8s.io"
HIERARCHY = "hierarchy"
CONFIG = "config"

DEPTH = f".tree.{GROUP}/depth"
INCLUDED = f"{GROUP}/included-namespace"
SUBNAMESPACE_OF = f"{GROUP}/subnamespace-of"
MANAGED_BY = f"{GROUP}/managed-by"
INHERITED_FROM = f"{GROUP}/inherited-from"

ANCHOR_FINALIZER = GROUP
HAS_SUBNAMESPACE = f"{GROUP}/hasSubnamespace"

HALTED = "ActivitiesHalted"
BAD_CONFIGURATION = "BadConfiguration"


class Mode(StrEnum):
    PROPAGATE = "Propagate"
    ALLOW = "AllowPropagate"
    REMOVE = "Remove"
    IGNORE = "Ignore"

    @classmethod
    def of(cls, text: str) -> Mode:
        """No mode means Propagate. An unknown one must not copy or delete anything."""
        return next((mode for mode in cls if mode == (text or cls.PROPAGATE)), cls.IGNORE)

    @property
    def propagates(self) -> bool:
        return self in (Mode.PROPAGATE, Mode.ALLOW)


def of_resource(plural: str, group: str) -> str:
    """As kubectl writes it, such as `secrets` or `deployments.apps`."""
    return f"{plural}.{group}" if group else plural


def is_reserved(key: str) -> bool:
    """Whether a label or annotation key is one of the hierarchy's own."""
    return key.rpartition("/")[0].endswith(GROUP)


def is_namespace_name(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text))
