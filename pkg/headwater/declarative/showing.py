"""Objects and their changes as text, without the values of Secrets."""

import difflib
from collections.abc import Iterator
from typing import Any

import yaml

from headwater.declarative.live import DIGEST, Live, unserved
from headwater.declarative.manifests import Manifest, Ref, dig, with_metadata
from headwater.declarative.outcome import Step
from headwater.declarative.secrets import HIDDEN
from headwater.declarative.survey import PART_OF

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_BOOKKEEPING = DIGEST, PART_OF, _LAST_APPLIED


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def text(self: Any, value: str) -> yaml.ScalarNode:
        # kubectl takes more for a number or a boolean than PyYAML does, such as `1e3` and `y`.
        doubtful = value[:1] in "+-.0123456789" or value in ("y", "Y", "n", "N")
        style = "|" if "\n" in value else '"' if doubtful else None
        node: yaml.ScalarNode = self.represent_scalar("tag:yaml.org,2002:str", value, style)
        return node

    yaml_representers = {**yaml.CSafeDumper.yaml_representers, str: text}  # noqa: RUF012


def as_yaml(*manifests: Manifest) -> str:
    return yaml.dump_all(manifests, Dumper=_Dumper, width=10_000, allow_unicode=True)


def hidden(manifest: Manifest, other: Manifest | None = None, side: str = "") -> Manifest:
    """A Secret's values as stars, with `side` where `other` has another value.

    They are all under `data`, so the API server would refuse the stars rather than store them.
    """
    if Ref.of(manifest).group_kind != "Secret":
        return manifest
    values = {**(manifest.get("data") or {}), **(manifest.get("stringData") or {})}
    data = {
        key: HIDDEN if dig(other, "data", key) in (None, value) else f"{HIDDEN} ({side})"
        for key, value in values.items()
    }
    rest = {key: value for key, value in manifest.items() if key not in ("data", "stringData")}
    return _without({**rest, "data": data} if data else rest, _LAST_APPLIED)


def difference(step: Step) -> Iterator[str]:
    """The lines of a unified diff."""
    before, after = _essence(step.before), _essence(step.after)
    old = as_yaml(hidden(before, after, "before")) if before else ""
    new = as_yaml(hidden(after, before, "after")) if after else ""
    name = f"{step.ref.group_kind}/{step.ref.key}"
    titles = f"live/{name}" if old else "/dev/null", f"package/{name}" if new else "/dev/null"
    return difflib.unified_diff(old.splitlines(), new.splitlines(), *titles, lineterm="")


def _essence(obj: Live | None) -> Manifest | None:
    if not obj:
        return None
    manifest = unserved(obj.manifest())
    manifest.pop("status", None)
    return _without(manifest, *_BOOKKEEPING)


def _without(manifest: Manifest, *keys: str) -> Manifest:
    about = manifest["metadata"]
    kept = {
        field: {k: v for k, v in (about.get(field) or {}).items() if k not in keys} or None
        for field in ("labels", "annotations")
    }
    return with_metadata(manifest, **kept)
