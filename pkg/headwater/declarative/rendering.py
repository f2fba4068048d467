"""The pipeline, from a resource to the objects that it stands for."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from headwater.declarative import kustomize
from headwater.declarative.channels import Package, semantic
from headwater.declarative.documents import text_of
from headwater.declarative.manifests import (
    Files,
    Manifest,
    PackageError,
    Ref,
    default_order,
    dig,
    merged,
)
from headwater.declarative.options import Options, awaited
from headwater.declarative.parent import set_id
from headwater.declarative.parsing import KUSTOMIZATIONS, parse_each, problem_with
from headwater.declarative.patches import patched
from headwater.declarative.resource import Packaged
from headwater.declarative.survey import PART_OF
from headwater.declarative.transforms import describe_application, following

MIN_OPERATOR_VERSION = "addons.k8s.io/min-operator-version"


class VersionMismatch(PackageError):
    """The package needs a newer operator."""


@dataclass(frozen=True)
class Loaded:
    """A package's text. While it and the resource are the same, so are the objects."""

    files: Files | kustomize.Tree = field(repr=False)
    version: str


async def render[R: Packaged](resource: R, options: Options[R]) -> Sequence[Manifest]:
    """The objects in their order, before they are given a namespace and an owner."""
    return await objects_of(await load(resource, options), resource, options)


async def load[R: Packaged](resource: R, options: Options[R]) -> Loaded:
    async def edit(name: str, content: Any) -> Any:
        for operation in options.get("text", ()):
            content = (await awaited(operation(resource, text_of(name, content)))).encode()
        return content

    given: Package | Files = await awaited(options["load"](resource))
    package = given if isinstance(given, Package) else Package(given)
    if any(name in package.files for name in KUSTOMIZATIONS):
        return Loaded(await kustomize.gather(package, edit), package.version)
    files = {name: await edit(name, content) for name, content in package.files.items()}
    return Loaded(files, package.version)


async def objects_of[R: Packaged](
    loaded: Loaded, resource: R, options: Options[R]
) -> Sequence[Manifest]:
    if isinstance(loaded.files, kustomize.Tree):
        groups = [await kustomize.build(loaded.files)]
    else:
        groups = await asyncio.to_thread(parse_each, loaded.files)
    objects: list[Manifest] = []
    for group in groups:
        for transform in options.get("transforms", ()):
            group = _checked(await awaited(transform(resource, group)))
        objects += group

    namespace, move = destination(resource, options)
    if move:
        objects = following(objects, namespace)
    if patches := resource.spec.patches:
        if not options.get("patches"):
            raise PackageError("this operator does not take spec.patches")
        objects = await patched(objects, patches, namespace)
    labels: dict[str, str] = {}
    for labels_of in options.get("labels", ()):
        labels |= await awaited(labels_of(resource))
    if labels:
        objects = [merged(manifest, "labels", labels) for manifest in objects]
    if options.get("application"):
        describe_application(objects, {**labels, PART_OF: set_id(resource)})
    if not objects:
        raise PackageError("the package holds no objects, so nothing was applied or pruned")
    if version := options.get("operator_version"):
        _check_version(objects, version)
    order = options.get("order", default_order)
    return tuple(sorted(objects, key=lambda manifest: order(Ref.of(manifest))))


def destination[R: Packaged](resource: R, options: Options[R]) -> tuple[str, bool]:
    """The objects' namespace, and whether even those that name another go there."""
    name = options["namespace"](resource) if "namespace" in options else resource.metadata.namespace
    return name, bool(name) and not options.get("preserve_namespace")


def _checked(objects: list[Manifest]) -> list[Manifest]:
    if not isinstance(objects, list):
        raise PackageError("a transform must return the list of objects")
    for manifest in objects:
        if problem := problem_with(manifest):
            raise PackageError(f"after a transform: {problem}")
    return objects


def _check_version(objects: Sequence[Manifest], ours: str) -> None:
    for manifest in objects:
        if asked := dig(manifest, "metadata", "annotations", MIN_OPERATOR_VERSION):
            ref, needed, had = Ref.of(manifest), semantic(asked), semantic(ours)
            if not needed or not had:
                raise VersionMismatch(f"{ref}: cannot compare the versions {asked} and {ours}")
            if needed > had:
                raise VersionMismatch(f"{ref} needs operator {asked} or later, and this is {ours}")
