"""Where the API server is, and how to prove who we are."""

import asyncio
import importlib
import os
import ssl
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from yarl import URL

from headwater.kube.errors import Unauthorized

_SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"
_LIBRARY = "kubernetes_asyncio"
_REREAD_SECONDS = 60
_PLUGIN_SECONDS = 60


@dataclass(frozen=True)
class Access:
    """Everything that a request needs, good for `lifetime` seconds or until it is refused."""

    url: str
    tls: ssl.SSLContext
    authorization: str | None = None
    lifetime: float = _REREAD_SECONDS
    server_name: str | None = None
    proxy: str | None = None


Login = Callable[[], Awaitable[Access]]


def default_login() -> Login:
    """`KUBECONFIG` if it is set, else the pod's ServiceAccount, else `~/.kube/config`."""
    if "KUBERNETES_SERVICE_HOST" in os.environ and not os.environ.get("KUBECONFIG"):
        return in_cluster()
    return from_kubeconfig()


def own_namespace() -> str:
    """`POD_NAMESPACE`, else that of the pod's ServiceAccount, else `default`."""
    file = _account_folder() / "namespace"
    found = file.read_text().strip() if file.exists() else "default"
    return os.environ.get("POD_NAMESPACE") or found


def _account_folder() -> Path:
    return Path(os.environ.get("SERVICE_ACCOUNT_DIR", _SERVICE_ACCOUNT_DIR))


def in_cluster() -> Login:
    """The pod's own ServiceAccount. `SERVICE_ACCOUNT_DIR` moves its files."""
    folder = _account_folder()
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    url = str(URL.build(scheme="https", host=host, port=int(port)))
    contexts = _TlsContexts()

    async def login() -> Access:
        try:
            token = (folder / "token").read_text().strip()
            return Access(url, contexts.get(str(folder / "ca.crt")), f"Bearer {token}")
        except OSError as error:
            raise Unauthorized(f"cannot read the ServiceAccount's files: {error}") from error

    return login


def from_kubeconfig(path: str | Path | None = None, context: str | None = None) -> Login:
    """A kubeconfig, read anew at each login so that token files and exec plugins stay fresh."""
    library = _kubeconfig_library()
    files = str(path or _kubeconfig_files())
    contexts = _TlsContexts()

    async def login() -> Access:
        nonlocal context
        # Chosen once: `kubectl config use-context` must not move a process to another cluster.
        context, config = _context_in(files, context)["name"], library.Configuration()
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                loader = await library.load_kube_config(files, context, config, False)
            tls = contexts.get(config.ssl_ca_cert, config.cert_file, config.key_file)
        except Exception as error:  # the loader lets plugin and file errors through
            raise Unauthorized(f"cannot load the kubeconfig {files}: {error!r}") from error
        if not config.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        expiry = getattr(loader, "exec_plugin_expiry", None)
        return Access(
            url=str(config.host).rstrip("/"),
            tls=tls,
            authorization=config.api_key.get("BearerToken", "").strip() or None,
            lifetime=(expiry - datetime.now(UTC)).total_seconds() * 0.8
            if expiry
            else _REREAD_SECONDS,
            server_name=config.tls_server_name,
            proxy=config.proxy,
        )

    return login


def namespace_of(context: str | None = None) -> str:
    """The namespace that kubectl would use in that context of the kubeconfig."""
    chosen = _context_in(_kubeconfig_files(), context).get("context") or {}
    return str(chosen.get("namespace") or "default")


def _context_in(files: str, name: str | None) -> dict[str, Any]:
    """Of several files, kubectl takes the first current context, and the library the last."""
    if not any(Path(file).is_file() for file in files.split(os.pathsep)):
        raise Unauthorized(f"there is no kubeconfig at {files}. Set KUBECONFIG to one")
    try:
        configs = _kubeconfig_library().KubeConfigMerger(files).config_files.values()
        entries = [entry for config in configs for entry in config.get("contexts") or ()]
        known = {entry["name"]: entry for entry in reversed(entries)}
        name = name or next(filter(None, (c.get("current-context") for c in configs)), "")
    except Exception:  # YAML's errors quote the file, tokens and all.
        raise Unauthorized(f"{files} is not a kubeconfig that can be read") from None
    if name not in known:
        missing = f"context {name}" if name else "current context"
        choices = f"Choose one of: {', '.join(sorted(known))}" if known else "It has none at all"
        raise Unauthorized(f"the kubeconfig {files} has no {missing}. {choices}")
    return dict(known[name])


@cache
def _kubeconfig_library() -> Any:
    """Its package imports a thousand models, for 40 MiB and half a second, unless made lazy."""
    mode, filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(
        lambda importer, *_: importer == _LIBRARY or importer.startswith(f"{_LIBRARY}.client")
    )
    sys.set_lazy_imports("all")
    try:
        return importlib.import_module(f"{_LIBRARY}.config.kube_config")
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(filter)


def _kubeconfig_files() -> str:
    return os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")


class _TlsContexts:
    """Keeps one context while its files stay the same, as connections are pooled by context."""

    def __init__(self) -> None:
        self._latest: dict[tuple[bytes, ...], ssl.SSLContext] = {}

    def get(
        self, ca: str | None, cert: str | None = None, key: str | None = None
    ) -> ssl.SSLContext:
        contents = tuple(Path(name).read_bytes() for name in (ca, cert, key) if name)
        if contents not in self._latest:
            tls = ssl.create_default_context(cafile=ca)
            # Python would refuse the CAs of older clusters, which kubectl accepts.
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if cert:
                tls.load_cert_chain(cert, key)
            self._latest = {contents: tls}
        return self._latest[contents]
