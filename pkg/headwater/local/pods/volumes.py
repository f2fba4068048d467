"""A pod's volumes, as folders. With no mount namespace, paths are rewritten to point at them."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from headwater.kube.kinds import ConfigMap, Secret
from headwater.kube.kinds.containers import VolumeMount
from headwater.kube.kinds.volumes import Volume
from headwater.local.pods.inputs import Inputs, Unmet
from headwater.local.pods.objects import Projection


class Volumes:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._written: dict[str, Mapping[str, bytes]] = {}

    async def sync(self, inputs: Inputs) -> None:
        """Bring every volume that can be had up to date, then raise for those that cannot."""
        problems = []
        for volume in inputs.pod.spec.volumes:
            try:
                self._write(volume.name, await _contents(volume, inputs))
            except (Unmet, OSError) as problem:
                problems.append(f'cannot mount volume "{volume.name}": {problem}')
        if problems:
            raise Unmet("; ".join(problems))

    def locate(self, value: str, mounts: Iterable[VolumeMount]) -> str:
        """Where `value` really is, if it is a path in one of the mounts."""
        for mount in sorted(mounts, key=lambda mount: -len(mount.mount_path)):
            root = mount.mount_path.rstrip("/")
            if value and (value == root or value.startswith(f"{root}/")):
                return f"{self._directory / mount.name / mount.sub_path}{value[len(root) :]}"
        return value

    def _write(self, name: str, files: Mapping[str, bytes]) -> None:
        folder, staged = self._directory / name, self._directory / ".staged"
        folder.mkdir(parents=True, exist_ok=True)
        before = self._written.get(name, {})
        for path in before.keys() - files.keys():
            (folder / path).unlink(missing_ok=True)
        for path, content in files.items():
            if before.get(path) != content:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                staged.write_bytes(content)
                staged.replace(folder / path)  # a reader never sees half a file
        self._written[name] = files


async def _contents(volume: Volume, inputs: Inputs) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    if volume.empty_dir is None:
        sources = (volume.projected or {"sources": [msgspec.to_builtins(volume)]}).get("sources")
        for source in msgspec.convert(sources or [], list[Projection]):
            files |= await _project(source, inputs)
    return files


async def _project(source: Projection, inputs: Inputs) -> Mapping[str, bytes]:
    if token := source.service_account_token:
        return {token.path: await inputs.token(token)}
    if downward := source.downward_api:
        return {
            item.path: inputs.own_field(item.field_ref.field_path).encode()
            for item in downward.items
            if item.field_ref
        }
    if reference := source.secret or source.config_map:
        kind, name = Secret if source.secret else ConfigMap, reference.name or reference.secret_name
        keys = (item.key for item in reference.items)
        entries = await inputs.read(kind, name, reference.optional, *keys)
        if not reference.items:
            return entries
        return {item.path: entries[item.key] for item in reference.items if item.key in entries}
    raise Unmet("the local cluster has only Secret, ConfigMap, projected and emptyDir volumes")
