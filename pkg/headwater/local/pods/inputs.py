"""The values that a pod asks for: its own fields, Secrets, ConfigMaps and tokens."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec

from headwater.kube.client import Client
from headwater.kube.errors import NotFound
from headwater.kube.kinds import ConfigMap, Pod, Secret, ServiceAccount
from headwater.kube.objects import Key
from headwater.local.pods.objects import TokenProjection
from headwater.local.process import LOOPBACK
from headwater.runtime.tracker import Tracker

_ROTATE_AT = 0.8  # of a token's life, as the kubelet does


class Unmet(Exception):
    """Something that a container needs is missing, or is beyond the runner."""


@dataclass
class Inputs:
    pod: Pod
    ip: str
    client: Client
    tracker: Tracker
    clock: Callable[[], float] = time.time
    _tokens: dict[TokenProjection, tuple[bytes, float]] = field(default_factory=dict)

    def own_field(self, path: str) -> str:
        metadata = self.pod.metadata
        if entry := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
            return str(getattr(metadata, entry[1]).get(entry[2], ""))
        fields = {
            "metadata.name": metadata.name,
            "metadata.namespace": metadata.namespace,
            "metadata.uid": metadata.uid,
            "spec.nodeName": self.pod.spec.node_name,
            "spec.serviceAccountName": self.pod.spec.service_account_name,
            "status.hostIP": LOOPBACK,
            "status.podIP": self.ip,
        }
        if path not in fields:
            raise Unmet(f"the local cluster cannot supply the field {path}")
        return fields[path]

    async def read(
        self, kind: type[Secret | ConfigMap], name: str, optional: bool | None, *keys: str
    ) -> Mapping[str, bytes]:
        """The object's entries. The pod is reconciled again when they change."""
        found = await self.tracker.get(kind, Key(self.pod.key.namespace, name), self.pod.key)
        if optional:
            return _files(found) if found else {}
        if not found:
            raise Unmet(f'{kind.api.kind.lower()} "{name}" not found')
        files = _files(found)
        for key in keys:
            if key not in files:
                raise Unmet(f'{kind.api.kind.lower()} "{name}" has no key "{key}"')
        return files

    async def token(self, wanted: TokenProjection) -> bytes:
        token, stale_at = self._tokens.get(wanted, (b"", 0.0))
        if self.clock() < stale_at:
            return token
        metadata = self.pod.metadata
        account = ServiceAccount.api.path(metadata.namespace, self.pod.spec.service_account_name)
        spec = {
            "audiences": [wanted.audience] if wanted.audience else [],
            "expirationSeconds": wanted.expiration_seconds,
            "boundObjectRef": {
                "apiVersion": "v1",
                "kind": "Pod",
                "name": metadata.name,
                "uid": metadata.uid,
            },
        }
        try:
            reply = await self.client.request("POST", f"{account}/token", {"spec": spec})
        except NotFound as error:
            raise Unmet(str(error)) from error
        token = str(msgspec.json.decode(reply)["status"]["token"]).encode()
        self._tokens[wanted] = token, self.clock() + wanted.expiration_seconds * _ROTATE_AT
        return token


def _files(obj: Secret | ConfigMap) -> Mapping[str, bytes]:
    if isinstance(obj, Secret):
        return obj.data
    return {**obj.binary_data, **{key: text.encode() for key, text in obj.data.items()}}
