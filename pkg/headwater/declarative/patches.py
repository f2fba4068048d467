"""`spec.patches`. kubectl does the strategic merge, as it has the merge key of every list."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from headwater.declarative import programs
from headwater.declarative.manifests import Manifest, PackageError, Ref
from headwater.declarative.parsing import problem_with
from headwater.declarative.secrets import secret_values

MAX_PATCHES = 200


async def patched(
    objects: Sequence[Manifest], patches: Sequence[Mapping[str, Any]], namespace: str = ""
) -> list[Manifest]:
    """A patch may leave out the namespace, or give `namespace`, where the objects are going."""
    if len(patches) > MAX_PATCHES:
        raise PackageError(f"there are more than {MAX_PATCHES} patches")
    result = dict(enumerate(objects))
    for number, patch in enumerate(patches, 1):
        where, about = f"patch {number}", patch.get("metadata")
        if problem := problem_with({**patch, "data": None, "stringData": None}):
            raise PackageError(f"{where}: {problem}")
        assert isinstance(about, dict)
        target = Ref.of(patch)
        matches = [
            index
            for index, manifest in result.items()
            if (manifest["apiVersion"], manifest["kind"]) == (patch["apiVersion"], target.kind)
            and manifest["metadata"]["name"] == target.name
            and target.namespace in ("", namespace, Ref.of(manifest).namespace)
        ]
        if not matches:
            raise PackageError(f"{where}: the package has no {patch['apiVersion']} {target}")
        change = {**patch, "metadata": {k: v for k, v in about.items() if k != "namespace"}}
        for index in matches:
            if patch.get("$patch") == "delete":
                del result[index]
            else:
                result[index] = await _merged(where, result[index], change)
    return list(result.values())


async def _merged(where: str, manifest: Manifest, patch: Manifest) -> Any:
    group = Ref.of(manifest).group
    if "." not in group or group.endswith(".k8s.io"):
        try:
            return await _strategic(where, manifest, patch)
        except PackageError as error:
            if "try --type merge" not in str(error):  # Some custom kinds have such a group.
                raise
    return _json_merged(manifest, patch)


async def _strategic(where: str, manifest: Manifest, patch: Manifest) -> Any:
    command = "patch", "--local", "--filename=object.json", "--patch-file=patch.json", "-ojson"
    kubectl = programs.find("kubectl")
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "object.json").write_text(json.dumps(manifest))
        (folder / "patch.json").write_text(json.dumps(patch))
        env, secrets = programs.offline(folder), secret_values([manifest, patch])
        return json.loads(
            await programs.output(where, kubectl, *command, folder=folder, env=env, secrets=secrets)
        )


def _json_merged(value: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    old = value if isinstance(value, dict) else {}
    new = {key: _json_merged(old.get(key), inner) for key, inner in patch.items()}
    return {k: v for k, v in (old | new).items() if v is not None or k not in patch}
