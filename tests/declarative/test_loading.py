"""Channels and packages from folders, web servers and git, and the roots that bound them."""

import ssl
import subprocess
import tempfile
import zipfile
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from headwater.declarative import Channels, Options, PackageError, render
from headwater.declarative.locations import Location, Roots
from headwater.declarative.parsing import MAX_BYTES
from headwater.local.pki import Authority
from tests.declarative.samples import config_map, names, site, write

ONE = "packages/site/1.0.0"
STABLE = "manifests: [{version: 1.0.0}]"
OUTSIDE = "outside the roots"


async def loaded(channels, **spec):
    return await render(site(**spec), Options(load=channels))


@pytest.fixture
def root(tmp_path):
    write(tmp_path, {"private/a.yaml": config_map("private")})
    write(tmp_path, {"private/kustomization.yaml": "resources: [a.yaml]"})
    return write(tmp_path / "root", {"stable": STABLE, f"{ONE}/manifest.yaml": config_map("one")})


@pytest.fixture
async def server(tmp_path, root, monkeypatch):
    """Serves `tmp_path` over HTTPS, but for the paths in `replies`."""
    authority = Authority.create("test")
    pair = authority.issue("server", hosts=["127.0.0.1"])
    (tmp_path / "ca.pem").write_bytes(authority.certificate_pem)
    (tmp_path / "server.pem").write_bytes(pair.certificate_pem + pair.key_pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("GIT_SSL_CAINFO", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "server.pem")
    asked, replies = [], {}

    async def handle(request):
        asked.append((request.path, "If-None-Match" in request.headers))
        if reply := replies.get(request.path):
            header = "Content-Type" if reply[0] == 403 else "Location"
            return web.Response(status=reply[0], headers={header: reply[1]})
        file = tmp_path / request.path[1:]
        return web.FileResponse(file) if file.is_file() else web.Response(status=404)

    app = web.Application()
    app.router.add_get("/{path:.*}", handle)
    await (running := TestServer(app)).start_server(ssl=tls)
    yield SimpleNamespace(url=f"https://127.0.0.1:{running.port}", asked=asked, replies=replies)
    await running.close()


def commit(folder, tag):
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", tag], ["tag", tag]):
        subprocess.run([*git, *words], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("entries", "spec", "version"),
    [
        ("{version: 1.9.0}, {version: 1.10.0}, {version: 1.10.0-rc.1}", {}, "1.10.0"),
        ("{version: latest}, {version: v0.2}", {}, "v0.2"),
        ("{version: 3.0.0}, {name: site, version: 2.0.0}, {name: b, version: 4.0.0}", {}, "2.0.0"),
        ("{version: 3.0.0}", {"version": "0.1.0"}, "0.1.0"),
    ],
)
async def test_the_version_is_the_one_named_or_the_highest(root, entries, spec, version):
    write(root, {"beta": f"manifests: [{entries}]", f"packages/site/{version}/a.json": "{}"})
    assert (await Channels(root)(site(channel="beta", **spec))).version == version


@pytest.mark.parametrize(
    ("channel", "spec", "complaint"),
    [
        ("manifests: [{name: other, version: 1.0.0}]", {}, "no version of site"),
        ("manifests: [{version: 1.10}]", {}, "quote it"),
        ("- 1.0.0", {}, "must hold `manifests`"),
        ("manifests: [{version: ../../../private}]", {}, "may hold only"),
        (STABLE, {"version": ".."}, "may hold only"),
        (STABLE, {"channel": "../stable"}, "may hold only"),
        (STABLE, {"channel": "beta"}, "there is no file .*beta"),
        (STABLE, {"version": "2.0.0"}, "cannot read .*2.0.0"),
    ],
)
async def test_a_bad_choice_is_explained(root, channel, spec, complaint):
    with pytest.raises(PackageError, match=complaint):
        await loaded(Channels(write(root, {"stable": channel})), **spec)


async def test_a_folder_gives_its_manifests_and_links_stay_under_the_roots(root):
    others = {
        "README.md": "# Hello: [",
        ".#a.yaml": "[",
        "old/a.yaml": "[",
        "B.yml": config_map("b"),
    }
    write(root / ONE, others)
    assert names(await loaded(Channels(root))) == ["b", "one"]
    (root / ONE / "link.yaml").symlink_to(root.parent / "private/a.yaml")
    with pytest.raises(PackageError, match=OUTSIDE):
        await loaded(Channels(root))
    assert "private" in names(await loaded(Channels(root, allow=[root.parent])))
    (root.parent / "private/a.yaml").unlink()
    with pytest.raises(PackageError, match=r"no file .*link\.yaml"):
        await loaded(Channels(root, allow=[root.parent]))
    with (root / ONE / "big.yaml").open("wb") as big:
        big.truncate(MAX_BYTES + 1)
    (root / ONE / "link.yaml").unlink()
    with pytest.raises(PackageError, match="larger than"):
        await loaded(Channels(root))


async def test_package_data_may_be_in_a_zip_and_a_missing_root_stops_the_start(root, tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name in "stable", f"{ONE}/manifest.yaml":
            archive.write(root / name, f"channels/{name}")
    assert names(await loaded(Channels(zipfile.Path(archive.filename) / "channels"))) == ["one"]
    with pytest.raises(PackageError, match="no folder"):
        Channels(str(tmp_path / "absent"))


@pytest.mark.parametrize(
    ("root", "location", "allowed"),
    [
        ("https://example.com/a", "HTTPS://Example.com:443/a/b", True),
        ("https://example.com/a", "https://example.com/ab", False),
        ("https://example.com", "https://example.com.example.org/a", False),
        ("https://example.com", "https://example.com@example.org/a", False),
        ("https://example.com/a", "http://example.com/a", False),
        ("https://example.com/a", "https://example.com/a/../b", False),
        ("https://example.com/a", "https://example.com/a/%2e%2e/b", False),
        ("https://example.com/team", "https://example.com/team/r.git//x?ref=v1", True),
        ("https://example.com/r.git//x", "https://example.com/r.git//x/y?ref=v1", True),
        ("https://example.com/r.git//x", "https://example.com/r.git//y", False),
        ("https://example.com/r.git?ref=v1", "https://example.com/r.git//x?ref=v2", False),
        ("https://example.com", "https://example.com/r.git?ref=--quiet", False),
        ("ssh://git@example.com/team", "git@example.com:team/r.git//x", True),
        ("/srv/a", "file:///srv/a/r.git//x", True),
        ("/srv/a", "file:///srv/b/r.git//x", False),
        ("/srv/a", "/srv/a/../b", False),
        ("/", "ftp://example.com/a", False),
    ],
)
def test_roots(root, location, allowed):
    try:
        Roots([root]).check(Location.parse(location))
    except PackageError:
        assert not allowed
    else:
        assert allowed


async def test_a_web_server_is_cached_revalidated_and_outlived(root, server):
    cached, eager = Channels(f"{server.url}/root"), Channels(f"{server.url}/root", fresh=0)
    for channels in cached, eager:
        assert names(await loaded(channels)) == ["one"]
    server.asked.clear()
    assert names(await loaded(cached)) == ["one"]
    assert not server.asked
    write(root, {f"{ONE}/manifest.yaml": config_map("another")})
    assert names(await loaded(eager)) == ["another"]
    assert ("/root/stable", True) in server.asked
    server.replies["/root/stable"] = 503, ""
    assert names(await loaded(eager)) == ["another"]
    with pytest.raises(PackageError, match="stable: HTTP 503"):
        await loaded(Channels(f"{server.url}/root"))


async def test_a_refused_kustomization_does_not_shrink_the_package(root, server):
    source, path = f"{server.url}/root", f"/root/{ONE}/kustomization.yaml"
    channels, bucket = Channels(source, fresh=0), (403, "application/xml")
    server.replies[path] = bucket
    assert names(await loaded(channels)) == ["one"]
    kustomization = "resources: [manifest.yaml, b.yaml]"
    write(root / ONE, {"kustomization.yaml": kustomization, "b.yaml": config_map("b")})
    server.replies.clear()
    assert names(await loaded(channels)) == ["b", "one"]
    for reader, refusal in (channels, bucket), (Channels(source), (403, "text/html")):
        server.replies[path] = refusal
        with pytest.raises(PackageError, match="HTTP 403"):
            await loaded(reader)


async def test_redirects_obey_the_roots(server):
    source, path = f"{server.url}/root", f"/root/{ONE}/manifest.yaml"
    server.replies[path] = 302, "/private/a.yaml?signature=x"
    with pytest.raises(PackageError, match=OUTSIDE):
        await loaded(Channels(source))
    assert ("/private/a.yaml", False) not in server.asked
    assert names(await loaded(Channels(source, allow=[f"{server.url}/private"]))) == ["private"]
    server.replies[path] = 302, path
    with pytest.raises(PackageError, match="more than 5 times"):
        await loaded(Channels(source))

    server.replies["/root/r.git/info/refs"] = 302, "/private/r.git/info/refs"
    with pytest.raises(PackageError, match="302"):
        await loaded(Channels(f"{source}/r.git"))


async def test_git_follows_a_branch_or_a_tag_and_links_obey_the_roots(root, tmp_path):
    write(root, {f"{ONE}/beside.yaml": config_map("unread")})
    commit(tmp_path, "v1")
    source = f"file://{tmp_path}//root"
    branch = Channels(source, fresh=0)
    assert names(await loaded(branch)) == ["one"]
    write(root, {f"{ONE}/manifest.yaml": config_map("two")})
    (root / "packages/site/2.0.0").symlink_to("1.0.0")
    (root / "packages/site/3.0.0").symlink_to("../../../private")
    commit(tmp_path, "v2")
    assert names(await loaded(branch, version="2.0.0")) == ["two"]
    assert names(await loaded(Channels(f"{source}?ref=v1"))) == ["one"]
    with pytest.raises(PackageError, match=OUTSIDE):
        await loaded(branch, version="3.0.0")
    with pytest.raises(PackageError, match="cannot fetch v3"):
        await loaded(Channels(f"{source}?ref=v3"))


async def test_git_keeps_one_commit_and_fetches_only_when_the_ref_moves(
    root, tmp_path_factory, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(cache := tmp_path_factory.mktemp("cache")))
    branch = Channels(f"file://{root}//", fresh=0)
    for name in "one", "two":
        commit(write(root, {f"{ONE}/manifest.yaml": config_map(name)}), name)
        assert names(await loaded(branch)) == [name]
        [pack] = cache.rglob("*.pack")
    fetched = (pack.parents[2] / "FETCH_HEAD").stat().st_mtime_ns
    assert names(await loaded(branch)) == ["two"]
    assert (pack.parents[2] / "FETCH_HEAD").stat().st_mtime_ns == fetched
    with pytest.raises(PackageError, match="cannot fetch absent"):
        await loaded(Channels(f"file://{root}//?ref=absent"))
    assert list(cache.iterdir()) == [pack.parents[2]]


async def test_kustomize_builds_what_it_would_have_built_in_place(root, kubectl):
    inline = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: one}\ndata: {inline: 'on'}\n"
    plugin = {"apiVersion": "builtin", "kind": "PatchTransformer", "metadata": {"name": "p"}}
    write(
        root,
        {
            "base/kustomization.yml": "resources: [a.yaml]\nnameSuffix: -base",
            "base/a.yaml": config_map("a"),
            "part/kustomization.yaml": "kind: Component\ncommonAnnotations: {a: é😀}",
            f"{ONE}/kustomization.yaml": {
                "namePrefix": "my-",
                "resources": ["manifest.yaml", "../../../base"],
                "components": ["../../../part"],
                "patches": [{"path": "patches/p.yaml"}],
                "patchesStrategicMerge": [inline],
                "transformers": ["plugin.yaml"],
                "configMapGenerator": [
                    {"name": "made", "files": ["a.txt", "key=a.txt"], "envs": ["a.env"]}
                ],
            },
            f"{ONE}/patches/p.yaml": config_map("one", patched="yes"),
            f"{ONE}/patches/q.yaml": config_map("one", plugin="yes"),
            f"{ONE}/plugin.yaml": {**plugin, "path": "patches/q.yaml"},
            f"{ONE}/a.txt": "some: [text",
            f"{ONE}/a.env": "A=1",
        },
    )
    theirs = subprocess.run([kubectl, "kustomize", root / ONE], capture_output=True, check=True)  # noqa: ASYNC221
    ours = await loaded(Channels(root))
    assert len(ours) == 3
    assert ours == await loaded(lambda _: {"built.yaml": theirs.stdout})


async def test_all_that_a_kustomization_names_obeys_the_roots(root, server, tmp_path):
    commit(tmp_path, "v1")
    file, plugin = f"{server.url}/private/a.yaml", "apiVersion: builtin\nkind: PatchTransformer\n"
    bases = ["../../../../private", f"file://{tmp_path}//private?ref=v1", file]
    for kustomization in (
        *({"resources": [base]} for base in bases),
        {"Resources": [file]},
        {"patches": [{"path": file}]},
        {"secretGenerator": [{"name": "s", "files": [f"key={file}"]}]},
        {"transformers": [f"{plugin}metadata: {{name: p}}\npath: {file}"]},
    ):
        write(root / ONE, {"kustomization.yaml": kustomization})
        with pytest.raises(PackageError, match=OUTSIDE):
            await loaded(Channels(root))
    assert not server.asked

    for base in bases:
        write(root / ONE, {"kustomization.yaml": {"resources": [base]}})
        assert names(await loaded(Channels(root, allow=[tmp_path, server.url]))) == ["private"]


async def test_a_broken_kustomization_is_explained():
    files = {"kustomization.yaml": "resources: [a.yaml]", "a.yaml": "kind: A\n\tname: b"}
    with pytest.raises(PackageError, match=r"a\.yaml:2"):
        await loaded(lambda _: files)
    with pytest.raises(PackageError, match=r"a patch in .* names no anchor"):
        await loaded(lambda _: {"kustomization.yaml": "patches: [{patch: '&a [*a]'}]"})
    with pytest.raises(PackageError, match=r"kustomize: .*resourcez"):
        await loaded(lambda _: {"kustomization.yaml": "resourcez: []"})
    with pytest.raises(PackageError, match="quoted key <<"):
        await loaded(lambda _: {"kustomization.yaml": 'patches: [{"<<": {path: a.yaml}}]'})


async def test_bases_that_multiply_are_refused():
    files = {f"{n}/kustomization.yaml": f"resources: [../{n + 1}, ../{n + 1}]" for n in range(40)}
    files |= {"kustomization.yaml": "resources: ['0']", "40/kustomization.yaml": "resources: []"}
    with pytest.raises(PackageError, match="more than 10,000 times"):
        await loaded(lambda _: files)
