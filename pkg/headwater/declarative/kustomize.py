"""The real kustomize, given nothing that it could fetch or follow.

It would read any path or URL that a kustomization names. So each is read here, under the roots,
and kustomize gets a copy of the tree in which every reference leads to one of those copies.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from headwater.declarative import programs
from headwater.declarative.channels import Package
from headwater.declarative.documents import Reader
from headwater.declarative.fetching import required
from headwater.declarative.locations import Location, is_remote
from headwater.declarative.manifests import Manifest, PackageError
from headwater.declarative.parsing import KUSTOMIZATIONS, parse
from headwater.declarative.secrets import secret_values

MAX_BASES = 200
MAX_BASE_USES = 10_000

type Edit = Callable[[str, bytes], Awaitable[bytes]]

_GENERATOR = {"files": "pair", "envs": "data", "env": "data"}
_PATH = {"path": "file", "patch": "text", "jsonop": "text"}
# The fields that name a file, as paths of keys. A list stands for each of its items.
_KUSTOMIZATION = {
    **dict.fromkeys(("resources", "bases", "components"), "resource"),
    **dict.fromkeys(("crds", "configurations"), "file"),
    **dict.fromkeys(("openapi", "patches", "patchesjson6902", "replacements"), _PATH),
    **dict.fromkeys(("configmapgenerator", "secretgenerator"), _GENERATOR),
    **dict.fromkeys(("generators", "transformers", "validators"), "plugin"),
    "patchesstrategicmerge": "patch",
}
_PLUGIN = {**_GENERATOR, **_PATH, "paths": "patch", "targetfilepath": "file", "replacements": _PATH}


@dataclass(frozen=True, repr=False)
class Tree:
    """All that kustomize needs. The kustomization to build is in the folder `0`."""

    files: dict[str, bytes] = field(default_factory=dict)
    yaml: list[tuple[str, bytes]] = field(default_factory=list)
    """What it will parse, each with where it came from."""

    def documents(self) -> list[Any]:
        """Read here for the line of a mistake, and for the limits, which kustomize lacks."""
        reader = Reader()
        return [each for name, text in self.yaml for _, each in reader.documents(name, text)]


async def gather(package: Package, edit: Edit) -> Tree:
    copier = _Copier(package, edit)
    await copier.base(package.location)
    return copier.tree


async def build(tree: Tree) -> list[Manifest]:
    named = {path.partition("/")[2]: content for path, content in tree.files.items()}
    secrets = secret_values(await asyncio.to_thread(tree.documents), named)
    program = programs.find("kubectl", "kustomize")
    verb = "kustomize" if Path(program).name == "kubectl" else "build"
    with TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for path, content in tree.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        env = programs.offline(folder)
        built = await programs.output(
            "kustomize", program, verb, "0", folder=folder, env=env, secrets=secrets
        )
    return await asyncio.to_thread(parse, {"the output of kustomize": built})


class _Copier:
    def __init__(self, package: Package, edit: Edit) -> None:
        self.tree = Tree()
        self._package, self._edit = package, edit
        self._folders: dict[Location, int] = {}
        self._reader = Reader()
        # A base is copied once, but built each time that it is named, with all of its own.
        self._uses, self._uses_within = 0, dict[Location, int]()

    async def base(self, home: Location) -> str:
        before = self._uses = self._uses + 1 + self._uses_within.get(home, 0)
        if self._uses > MAX_BASE_USES:
            raise PackageError(f"kustomize would build bases more than {MAX_BASE_USES:,} times")
        if home not in self._folders:
            if len(self._folders) == MAX_BASES:
                raise PackageError(f"the package has more than {MAX_BASES} kustomize bases")
            number = self._folders[home] = len(self._folders)
            for name in KUSTOMIZATIONS:
                if (content := await self._read(home / name)) is not None:
                    break
            else:
                raise PackageError(f"{home} is neither a file nor a folder with a kustomization")
            documents = await self._documents(home, str(home / name), content, _KUSTOMIZATION)
            self.tree.files[f"{number}/{KUSTOMIZATIONS[0]}"] = documents
            self._uses_within[home] = self._uses - before
        return f"../{self._folders[home]}"

    async def _documents(
        self, home: Location, name: str, content: bytes, fields: Mapping[str, Any]
    ) -> bytes:
        texts = []
        for line, document in self._reader.documents(name, content):
            if not isinstance(document, dict) or "items" in map(str.casefold, document):
                raise PackageError(f"{name}:{line}: this must be one mapping, and not a list")
            texts.append(json.dumps(await self._walk(home, document, fields), ensure_ascii=False))
        copy = "".join(f"---\n{text}\n" for text in texts).encode()
        self.tree.yaml.append((name, copy))
        return copy

    async def _walk(self, home: Location, value: Any, shape: Any) -> Any:
        if isinstance(value, list) and shape:
            return [await self._walk(home, item, shape) for item in value]
        if isinstance(value, dict) and isinstance(shape, dict):
            if "<<" in value:  # kustomize may take it for a merge, of fields that were not copied.
                raise PackageError(f"a kustomization or plugin in {home} has a quoted key <<")
            # Go matches the keys of JSON in any case.
            return {k: await self._walk(home, v, shape.get(k.casefold())) for k, v in value.items()}
        if isinstance(value, str) and isinstance(shape, str) and value:
            return await self._copy(home, value, shape)
        return value

    async def _copy(self, home: Location, reference: str, role: str) -> str:
        """What to write in place of the reference."""
        key = ""
        if role == "text":
            self.tree.yaml.append((f"a patch in {home}", reference.encode()))
            return reference
        if role in ("patch", "plugin") and ("\n" in reference or reference.startswith("{")):
            fields = _PLUGIN if role == "plugin" else {}
            inline = await self._documents(home, f"a {role} in {home}", reference.encode(), fields)
            return self._keep(home, "inline.yaml", inline)
        if role == "pair" and "=" in reference:
            key, _, reference = reference.partition("=")
        location = Location.parse(reference) if is_remote(reference) else home / reference
        content = await self._read(location)
        # For a folder or a repository, a web server gives either nothing or a page.
        if role == "resource" and (content is None or content.lstrip().startswith(b"<")):
            plain_url = is_remote(reference) and location.origin and not location.repository
            return await self.base(location.as_repository() if plain_url else location)
        content = required(location, content)
        if role == "plugin":
            content = await self._documents(home, str(location), content, _PLUGIN)
        elif role not in ("pair", "data"):
            self.tree.yaml.append((str(location), content))
        return (f"{key}=" if key else "") + self._keep(home, location.name, content)

    def _keep(self, home: Location, name: str, content: bytes) -> str:
        path = f"{len(self.tree.files)}/{name}"  # A generator takes its key from the name.
        self.tree.files[f"{self._folders[home]}/{path}"] = content
        return path

    async def _read(self, location: Location) -> bytes | None:
        if reading := self._package.reading:
            content = await reading.file(location)
        elif location.origin:
            raise PackageError(f"{location} is not among the files that the loader gave")
        else:
            given = self._package.files.get(location.path[1:])
            content = given.encode() if isinstance(given, str) else given
        return None if content is None else await self._edit(location.name, content)
