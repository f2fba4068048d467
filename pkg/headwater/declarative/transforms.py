"""Steps for the pipeline."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headwater.declarative.manifests import CRD, Manifest, PackageError, Ref, dig
from headwater.kube.objects import Resource

_TEMPLATE = "spec", "template", "spec"
_POD_SPECS = {
    **dict.fromkeys(("Deployment.apps", "DaemonSet.apps", "StatefulSet.apps"), _TEMPLATE),
    **dict.fromkeys(("ReplicaSet.apps", "Job.batch"), _TEMPLATE),
    "CronJob.batch": ("spec", "jobTemplate", *_TEMPLATE),
    "Pod": ("spec",),
}
_WEBHOOKS = "webhooks", "clientConfig", "service"
_REFERENCES = {
    "RoleBinding.rbac.authorization.k8s.io": ("subjects",),
    "ClusterRoleBinding.rbac.authorization.k8s.io": ("subjects",),
    "MutatingWebhookConfiguration.admissionregistration.k8s.io": _WEBHOOKS,
    "ValidatingWebhookConfiguration.admissionregistration.k8s.io": _WEBHOOKS,
    "APIService.apiregistration.k8s.io": ("spec", "service"),
    CRD: ("spec", "conversion", "webhook", "clientConfig", "service"),
}
_LABEL_LENGTH = 63


def source_label(resource: Resource) -> dict[str, str]:
    """`GROUP/KIND: NAME`, for people to select by. Pruning does not rest on it."""
    if len(name := resource.metadata.name) > _LABEL_LENGTH:
        name = f"{name[: _LABEL_LENGTH - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return {f"{resource.api.group}/{resource.api.kind.lower()}": name}


def private_registry(
    registry: str | Callable[[str], str] = "", pull_secret: str = ""
) -> Callable[[Resource, list[Manifest]], list[Manifest]]:
    """A transform that moves each image to `registry`, or rewrites it with that function."""

    def moved(image: str) -> str:
        if callable(registry):
            return registry(image)
        return f"{registry.rstrip('/')}/{image.split('/', 2)[-1]}" if registry else image

    def transform(_: Resource, objects: list[Manifest]) -> list[Manifest]:
        for manifest in objects:
            path = _POD_SPECS.get(Ref.of(manifest).group_kind)
            if path and isinstance(pod := dig(manifest, *path), dict):
                for container in (
                    *(pod.get("initContainers") or ()),
                    *(pod.get("containers") or ()),
                ):
                    if image := dig(container, "image"):
                        container["image"] = moved(image)
                if pull_secret:
                    pod["imagePullSecrets"] = [{"name": pull_secret}]
        return objects

    return transform


def following(objects: Sequence[Manifest], namespace: str) -> list[Manifest]:
    """Bindings, webhooks and APIServices follow the package's accounts and Services there."""
    moved = [ref for ref in map(Ref.of, objects) if ref.group_kind in ("ServiceAccount", "Service")]
    known = {(ref.kind, ref.name, ref.namespace) for ref in moved}

    def follow(data: Any, path: Sequence[str]) -> Any:
        if isinstance(data, list):
            return [follow(item, path) for item in data]
        if not isinstance(data, dict):
            return data
        if path:
            return {k: follow(v, path[1:]) if k == path[0] else v for k, v in data.items()}
        named = data.get("kind", "Service"), data.get("name"), data.get("namespace") or ""
        return {**data, "namespace": namespace} if tuple(map(str, named)) in known else data

    return [
        follow(m, path) if (path := _REFERENCES.get(Ref.of(m).group_kind)) else m for m in objects
    ]


def describe_application(objects: Sequence[Manifest], labels: Mapping[str, str]) -> None:
    found = [m for m in objects if Ref.of(m).group_kind == "Application.app.k8s.io"]
    if len(found) != 1:
        raise PackageError(f"the package has {len(found)} app.k8s.io Applications, and needs one")
    [application] = found
    kinds = sorted({Ref.of(manifest)[:2] for manifest in objects})
    application["spec"] = {
        **(application.get("spec") or {}),
        "selector": {"matchLabels": dict(labels)},
        "componentGroupKinds": [{"group": group, "kind": kind} for group, kind in kinds],
    }
