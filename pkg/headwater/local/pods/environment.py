"""The variables that a container's spec declares."""

import os
import re
from collections.abc import Mapping

from headwater.kube.kinds import ConfigMap, Secret
from headwater.kube.kinds.containers import Container, EnvVarSource
from headwater.local.pods.inputs import Inputs, Unmet


async def declared(container: Container, inputs: Inputs) -> dict[str, str]:
    env: dict[str, str] = {}
    for source in container.env_from:
        if reference := source.secret_ref or source.config_map_ref:
            kind = Secret if source.secret_ref else ConfigMap
            entries = await inputs.read(kind, reference.name, reference.optional)
            env |= {source.prefix + key: os.fsdecode(value) for key, value in entries.items()}
    for variable in container.env:
        if not variable.value_from:
            env[variable.name] = expand(variable.value, env)
        elif (value := await _look_up(variable.name, variable.value_from, inputs)) is not None:
            env[variable.name] = value
    return env


def expand(text: str, env: Mapping[str, str]) -> str:
    """Kubernetes' expansion: `$(NAME)` if that is defined, and `$$` for a dollar."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda found: "$" if found[1] is None else env.get(found[1], found[0]),
        text,
    )


async def _look_up(name: str, source: EnvVarSource, inputs: Inputs) -> str | None:
    if source.field_ref:
        return inputs.own_field(source.field_ref.field_path)
    if reference := source.secret_key_ref or source.config_map_key_ref:
        kind = Secret if source.secret_key_ref else ConfigMap
        entries = await inputs.read(kind, reference.name, reference.optional, reference.key)
        return os.fsdecode(entries[reference.key]) if reference.key in entries else None
    raise Unmet(f"the local cluster cannot supply {name}: use a value, field, Secret or ConfigMap")
