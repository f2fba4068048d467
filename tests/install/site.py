"""A cluster, used as its administrator would use it."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE, STDOUT

from headwater import shipped
from headwater.kube.client import connect
from headwater.kube.config import from_kubeconfig
from headwater.kube.kinds import Deployment
from headwater.kube.objects import Scope
from tests.tenant import Tenant

HEADWATER = Path(sys.executable).with_name("headwater")
MANUAL = (Path(__file__).parents[2] / "docs" / "install.md").read_text()


class Site:
    def __init__(self, cluster, kube):
        self.cluster, self.kube = cluster, kube
        self.shop, self.system = Tenant(kube, "shop"), Tenant(kube, shipped.NAMESPACE)
        self._read = cluster.control_plane.audit_log.read_bytes().rfind(b"\n") + 1
        self._writes, self._refusals = [], set()

    @classmethod
    @asynccontextmanager
    async def of(cls, cluster):
        async with connect("test", from_kubeconfig(cluster.control_plane.kubeconfig)) as kube:
            yield cls(cluster, kube)

    async def headwater(self, *arguments, code=0):
        """What the command printed. It has no kubectl, nor any other program."""
        env = {**os.environ, **self.cluster.env, "PATH": ""}
        process = await asyncio.create_subprocess_exec(
            HEADWATER, *arguments, env=env, stdout=PIPE, stderr=STDOUT
        )
        output = (await process.communicate())[0].decode()
        assert process.returncode == code, output
        assert "Traceback" not in output
        return output

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", shipped.NAMESPACE, *arguments, **options)

    def _follow_audit_log(self):
        with self.cluster.control_plane.audit_log.open("rb") as log:
            log.seek(self._read)
            whole = log.read().rpartition(b"\n")[0]
        self._read += len(whole)
        for request in map(json.loads, filter(None, whole.splitlines())):
            user, verb, uri = request["user"]["username"], request["verb"], request["requestURI"]
            is_command = (user, request.get("userAgent")) == ("admin", "headwater")
            if is_command and verb not in ("get", "list") and "dryRun" not in uri:
                self._writes.append(uri)
            answer = request.get("responseStatus", {})
            # The API server's check of owner references may take 30 s to learn of a new CRD.
            refused = answer.get("code") == 403 and "RESTMapping" not in answer.get("message", "")
            if refused and user.startswith("system:serviceaccount:"):
                self._refusals.add((user, verb, uri))

    def writes(self):
        """What the command has changed since this was last called."""
        self._follow_audit_log()
        writes, self._writes = self._writes, []
        return writes

    def refusals(self):
        self._follow_audit_log()
        return self._refusals

    def leftovers(self):
        kinds = "crds,clusterroles,clusterrolebindings,validatingadmissionpolicies"
        kinds += ",validatingadmissionpolicybindings"
        everywhere = self.kubectl("get", kinds, "-o=name").split()
        kinds = "deployments,pods,services,sa,cm,secrets,roles,rolebindings,pdb,leases"
        inside = set(self.kubectl("get", kinds, "-o=name").split())
        ours = {name for name in everywhere if "headwater" in name or "google" in name}
        return ours | inside - {"serviceaccount/default", "configmap/kube-root-ca.crt"}

    async def controllers(self):
        """The ready replicas of each."""
        scope = Scope(shipped.NAMESPACE, {"app.kubernetes.io/component": "controller"})
        found = (await self.kube.list(Deployment, scope)).items
        return {each.metadata.name: each.status.ready_replicas for each in found}

    async def delivers(self, sink):
        before = len(sink.requests)
        self.cluster.call(self.cluster.cloud.pubsub.publish, self.shop.topic_name, b"an order")
        await sink.received(before + 1)
