"""The manifests of `config/`, which ship inside the package, read without kustomize."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from headwater.declarative import ApplySet, Manifest, Step
from headwater.kube.client import Client
from headwater.kube.kinds import ConfigMap
from headwater.kube.objects import Metadata

CONFIG = Path(__file__).with_name("config")
SPLIT, COMPACT = CONFIG, CONFIG / "compact"
NAMESPACE = "cloud-run-events"

_KUSTOMIZATION = "kustomization.yaml"
_INERT = {"apiVersion", "kind", "resources", "configurations"}
_IMAGE = "headwater"


def installation(client: Client, report: Callable[[Step], object] = lambda step: None) -> ApplySet:
    """The set that either form's objects are applied as."""
    return ApplySet(client, ConfigMap(metadata=Metadata("headwater", NAMESPACE)), report=report)


def load(folder: Path) -> list[Manifest]:
    """The objects that the folder's kustomization lists, or else those of its YAML files."""
    if (folder / _KUSTOMIZATION).exists():
        [kustomization] = _read(folder / _KUSTOMIZATION)
        if others := ", ".join(sorted(kustomization.keys() - _INERT)):
            raise ValueError(f"{folder / _KUSTOMIZATION} may only list resources, and has {others}")
        paths = [folder / name for name in kustomization.get("resources", ())]
    else:
        paths = sorted(folder.glob("*.yaml"))
    return [manifest for path in paths for manifest in (load if path.is_dir() else _read)(path)]


def with_image(folder: Path, image: str) -> list[Manifest]:
    """The folder's objects, with `image` for the controllers and for the pods that they make."""
    manifests = load(folder)
    for container in containers(manifests):
        if container["image"] == _IMAGE:
            container["image"] = image
        for variable in container.get("env", ()):
            if variable["name"] == "HEADWATER_IMAGE":
                variable["value"] = image
    return manifests


def as_yaml(manifests: list[Manifest]) -> str:
    return yaml.dump_all(manifests, Dumper=yaml.CSafeDumper, sort_keys=False, width=100)


def of_kind(manifests: list[Manifest], kind: str) -> list[Manifest]:
    return [manifest for manifest in manifests if manifest["kind"] == kind]


def containers(manifests: list[Manifest]) -> list[dict[str, Any]]:
    pods = (each["spec"]["template"]["spec"] for each in of_kind(manifests, "Deployment"))
    return [container for pod in pods for container in pod["containers"]]


def _read(file: Path) -> list[Manifest]:
    return [each for each in yaml.load_all(file.read_bytes(), yaml.CSafeLoader) if each]
