"""A replica whose watches bring no news: all that it knows is from when it started."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from headwater.hierarchy import names
from headwater.hierarchy.admission.wiring import Admission
from headwater.hierarchy.apis import HierarchyConfiguration, SubnamespaceAnchor
from headwater.hierarchy.catalog import Catalog
from headwater.hierarchy.forest import Forest
from headwater.hierarchy.mirror import Mirror
from headwater.hierarchy.policy import Policy
from headwater.hierarchy.reconcilers.anchors import Anchors
from headwater.hierarchy.reconcilers.namespaces import Namespaces
from headwater.kube.client import connect
from headwater.kube.config import from_kubeconfig
from headwater.kube.errors import Forbidden
from headwater.kube.kinds import Namespace, Role, RoleBinding
from headwater.kube.objects import Key, Metadata, Unstructured
from headwater.runtime.cache import Cache
from headwater.runtime.manager import Manager
from headwater.runtime.webhook import Refusal, Request, User
from headwater.testing import eventually

TENANT = User("tenant")
AnyRole = Unstructured.served_at(Role.api)


@pytest.fixture
def plane(control_plane):
    """No controller runs here, so the shared API server comes to no harm."""
    return control_plane


class Replica:
    def __init__(self, manager):
        self.mirror = mirror = Mirror(manager.cache, Forest(Policy()))
        catalog = Catalog(manager.cache, mirror.forest)
        self.anchors = Anchors(manager.cache, manager.recorder, mirror, 1)
        self.namespaces = Namespaces(manager.cache, mirror, 1)
        self.is_ready = lambda: catalog.is_ready
        self._admission = Admission(manager.client, mirror, catalog)
        manager.add(catalog.controller)

    async def admits(self, operation, obj, old=None):
        kind = Unstructured if isinstance(obj, Unstructured) else type(obj)
        await self._admission.judge(kind, Request(operation, obj, old, TENANT))

    async def refuses(self, saying, *write):
        with pytest.raises(Refusal, match=saying):
            await self.admits(*write)


@asynccontextmanager
async def lagging(bench):
    async def silent(*_):
        yield await asyncio.Future()

    async with connect("lagging", from_kubeconfig(bench.plane.kubeconfig)) as client:
        client.watch = silent
        manager, stop = Manager(Cache(client)), asyncio.Event()
        replica, running = Replica(manager), asyncio.create_task(manager.run(stop))
        try:
            await eventually(replica.is_ready)
            yield replica
        finally:
            stop.set()
            await running


async def plant(w, admin_of="", **parents):
    """Namespaces by letter, each with its parent's. `TENANT` is an admin of one of them."""
    for letter, parent in parents.items():
        await w.namespace(getattr(w, letter))
        await w.configure(getattr(w, letter), parent=parent and getattr(w, parent))
    if admin_of:
        rules = [{"apiGroups": [names.GROUP], "resources": ["*"], "verbs": ["*"]}]
        role = {"apiGroup": Role.api.group, "kind": "Role", "name": "admin"}
        subjects = [{"kind": "User", "name": TENANT.name}]
        await w.post(Role, admin_of, "admin", rules=rules)
        await w.post(RoleBinding, admin_of, "admin", roleRef=role, subjects=subjects)
        await eventually(lambda: may_configure(w, admin_of))


async def may_configure(w, name):
    try:
        return await w.as_user(TENANT.name).hierarchy(name)
    except Forbidden:
        return None


async def move(w, name, parent):
    old = await w.hierarchy(name)
    return "UPDATE", replace(old, spec=replace(old.spec, parent=parent)), old


async def annotate(w, name, annotations):
    old = await w.kube.get(Namespace, Key("", name))
    return "UPDATE", old.with_metadata(annotations=annotations), old


async def test_a_former_ancestors_admin_cannot_follow_a_namespace_into_another_tree(bench):
    w = bench.w
    await plant(w, w.a, a="", b="a", c="a", y="")
    async with lagging(bench) as replica:
        await replica.admits(*await move(w, w.b, w.c))
        await w.configure(w.c, parent=w.y)
        await replica.refuses(f"admin of {w.c}", *await move(w, w.b, w.c))


async def test_a_former_roots_admin_cannot_take_a_namespace_out_of_the_new_tree(bench):
    w = bench.w
    await plant(w, w.a, a="", b="a")
    async with lagging(bench) as replica:
        await plant(w, y="")
        await w.configure(w.a, parent=w.y)
        await replica.refuses(f"admin of {w.y}", *await move(w, w.b, ""))


async def test_an_annotation_is_no_way_back_into_a_tree_or_out_of_one(bench):
    w = bench.w
    await plant(w, a="", b="a", c="")
    await w.namespace(w.s, annotations={names.SUBNAMESPACE_OF: w.a})
    await w.namespace(w.e, labels={w.a + names.DEPTH: "1"})
    async with lagging(bench) as replica:
        await w.configure(w.b, parent=None)
        await w.configure(w.c, parent=w.a)
        claim, external = {names.SUBNAMESPACE_OF: w.a}, {names.MANAGED_BY: "me"}
        await replica.refuses(f"admin of {w.a}", *await annotate(w, w.b, claim))
        await replica.refuses("only a root", *await annotate(w, w.c, external))
        await replica.refuses("tree labels", *await annotate(w, w.e, external))
        # With no configuration to name its parent, s would be a root.
        await replica.refuses(f"admin of {w.a}", *await annotate(w, w.s, {}))


async def test_a_former_subnamespace_cannot_return_unasked(bench):
    w = bench.w
    await plant(w, a="")
    await w.namespace(w.s, annotations={names.SUBNAMESPACE_OF: w.a})
    async with lagging(bench) as replica:
        await w.patch(Namespace, "", w.s, metadata={"annotations": None})
        await w.configure(w.s, parent="")
        await replica.refuses(f"admin of {w.a}", *await move(w, w.s, w.a))


async def test_a_former_subnamespace_is_not_moved_back(bench):
    w = bench.w
    await plant(w, a="", b="")
    await w.namespace(w.s, annotations={names.SUBNAMESPACE_OF: w.a})
    async with lagging(bench) as replica:
        await w.patch(Namespace, "", w.s, metadata={"annotations": None})
        await w.configure(w.s, parent=w.b)
        await replica.mirror.refresh(HierarchyConfiguration, Key(w.s, names.HIERARCHY))
        await replica.namespaces.reconcile(Key("", w.s))
    assert (await w.hierarchy(w.s)).spec.parent == w.b


async def test_an_anchor_adopts_only_the_callers_own_orphans(bench):
    w = bench.w
    await plant(w, w.c, a="", b="y", c="z")
    async with lagging(bench) as replica:
        theirs, own = (SubnamespaceAnchor(metadata=Metadata(name, w.a)) for name in (w.y, w.z))
        await replica.refuses(f"admin of {w.b}", "CREATE", theirs)
        await replica.admits("CREATE", own)


async def test_a_plain_namespace_adopts_only_the_callers_own_orphans(bench):
    w = bench.w
    await plant(w, w.c, a="", b="y", c="z", d="a", e="g")
    await w.namespace(w.g)
    async with lagging(bench) as replica:
        await w.delete(Namespace, "", w.g)
        for parent, orphan in (w.y, w.b), (w.g, w.e):
            await replica.refuses(f"admin of {orphan}", "CREATE", named(parent))
        await replica.admits("CREATE", named(w.z))
        await replica.admits("CREATE", named(w.a))  # The API server will say that it exists.


def named(name):
    return Namespace(metadata=Metadata(name))


async def test_an_object_cannot_get_in_ahead_of_a_copy(bench):
    w = bench.w
    await plant(w, a="", b="a")
    await w.post(Role, w.a, "r")
    early = AnyRole(metadata=Metadata("r", w.b))
    async with lagging(bench) as replica:
        await replica.refuses(f"in both {w.a} and {w.b}", "CREATE", early)
        await w.delete(Role, w.a, "r")
        await replica.admits("CREATE", early)


async def subnamespace(w, parent, name):
    await w.namespace(name, annotations={names.SUBNAMESPACE_OF: parent})
    await w.post(SubnamespaceAnchor, parent, name, {"finalizers": [names.ANCHOR_FINALIZER]})


async def test_a_new_subnamespace_guards_its_parent_at_once(bench):
    w = bench.w
    await plant(w, a="")
    async with lagging(bench) as replica:
        await subnamespace(w, w.a, w.s)
        doomed = await w.kube.get(Namespace, Key("", w.a))
        await replica.refuses("has subnamespaces", "DELETE", doomed, doomed)


@pytest.mark.parametrize("since", ["nothing", "let go", "a child"])
async def test_old_news_of_a_deleted_anchor_deletes_no_namespace(bench, since):
    w = bench.w
    await plant(w, a="")
    await subnamespace(w, w.a, w.s)
    await w.delete(SubnamespaceAnchor, w.a, w.s)
    async with lagging(bench) as replica:
        if since == "let go":
            await w.patch(SubnamespaceAnchor, w.a, w.s, metadata={"finalizers": None})
            await w.anchor(w.a, w.s)
        elif since == "a child":
            await subnamespace(w, w.s, w.t)
        await replica.anchors.reconcile(Key(w.a, w.s))
    left = await w.find(Namespace, "", w.s)
    assert (not left or left.deleting) == (since == "nothing")
