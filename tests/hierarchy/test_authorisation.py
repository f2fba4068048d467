"""Who may move a namespace. Numbers are those of the scenarios."""

from headwater.hierarchy import names
from headwater.hierarchy.apis import HierarchyConfiguration, SubnamespaceAnchor
from headwater.kube.errors import Forbidden
from headwater.kube.kinds import ClusterRole, ClusterRoleBinding, Namespace
from headwater.kube.objects import Key
from headwater.testing import eventually
from tests.hierarchy.world import cluster_role


async def admin(w, user, *namespaces):
    """An admin of these, and so of all below them."""
    for name in namespaces:
        await w.make_admin(user, name)
    return w.as_user(user)


async def moves(world, name, parent):
    """As soon as RBAC and the copies of RoleBindings have caught up."""

    async def attempt():
        try:
            await world.configure(name, parent=parent)
        except Forbidden as error:
            raise AssertionError from error
        return True

    await eventually(attempt)


async def test_22_a_move_within_a_tree_takes_an_admin_of_the_common_ancestor(w):
    await w.tree("abd", "ac")
    both = await admin(w, "both", w.b, w.c)
    await both.refused(401, lambda w: w.configure(w.d, parent=w.c), f"admin of {w.a}")
    await moves(await admin(w, "top", w.a), w.d, w.c)
    await w.has_children(w.c, w.d)


async def test_23_a_move_between_trees_takes_an_admin_of_each(w):
    await w.tree("ab", "ac", "y")
    old, new = await admin(w, "old", w.a), await admin(w, "new", w.y, w.b)
    await old.refused(401, lambda w: w.configure(w.b, parent=w.y), f"admin of {w.y}")
    await new.refused(401, lambda w: w.configure(w.b, parent=w.y), f"admin of {w.a}")
    await new.refused(401, lambda w: w.configure(w.b, parent=None), f"admin of {w.a}")
    await moves(await admin(w, "each", w.a, w.y), w.b, w.y)
    await moves(old, w.c, None)
    await w.has_children(w.a)


async def test_deleting_a_configuration_is_a_move(w):
    await w.tree("ab")
    tenant = await admin(w, "tenant", w.b)
    await tenant.refused(401, lambda w: w.delete(HierarchyConfiguration, w.b, names.HIERARCHY))
    await w.delete(HierarchyConfiguration, w.b, names.HIERARCHY)
    await w.has_depths(w.b, {w.b: 0})


async def test_an_orphan_needs_the_consent_of_its_new_parent(w):
    await w.tree("b", "y")
    await w.refused(403, lambda w: w.configure(w.b, parent=w.z), "does not exist")
    await w.bypass.configure(w.b, parent=w.z)
    tenant = await admin(w, "tenant", w.b)
    await tenant.refused(401, lambda w: w.configure(w.b, parent=w.y), f"admin of {w.y}")
    await moves(tenant, w.b, None)


async def test_an_anchor_is_no_way_to_adopt_an_orphan(w):
    await w.tree("a", "b")
    await w.bypass.configure(w.b, parent=w.z)
    tenant = await admin(w, "tenant", w.a)
    await tenant.refused(401, lambda w: w.anchor(w.a, w.z), f"admin of {w.b}")
    await w.subnamespaces(w.a, w.z)
    await w.has_depths(w.b, {w.b: 0, w.z: 1, w.a: 2})


async def test_nor_is_an_old_anchor_whose_name_was_anothers(w):
    await w.tree("a", "b")
    await w.bypass.configure(w.b, parent=w.z)
    await w.has_reasons(w.b, "ParentMissing")
    await w.bypass.post(SubnamespaceAnchor, w.a, w.z, status={"status": "Conflict"})
    held = await eventually(
        lambda: w.kube.get(SubnamespaceAnchor, Key(w.a, w.z)), until=lambda a: a.metadata.finalizers
    )
    assert held.status.status == "Conflict"
    tenant = await admin(w, "tenant", w.a)
    await tenant.refused(401, lambda w: w.patch(SubnamespaceAnchor, w.a, w.z, status=None), w.b)
    assert not await w.find(Namespace, "", w.z)
    await w.configure(w.b, parent=None)
    await w.anchor_is(w.a, w.z, "Ok")


async def test_an_annotation_is_no_way_into_a_tree(w):
    await w.tree("a", "b")
    rules = [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create", "patch"]}]
    await w.post(ClusterRole, "", w.r, rules=rules)
    subjects = [{"kind": "User", "name": w.u}]
    await w.post(ClusterRoleBinding, "", w.r, roleRef=cluster_role(w.r), subjects=subjects)
    claim = {"annotations": {names.SUBNAMESPACE_OF: w.a}}
    await w.as_user(w.u).refused(401, lambda w: w.namespace(w.c, **claim))
    await w.as_user(w.u).refused(401, lambda w: w.patch(Namespace, "", w.b, metadata=claim))
    forged = {"annotations": {names.MANAGED_BY: "me"}, "labels": {w.a + names.DEPTH: "1"}}
    await w.as_user(w.u).refused(403, lambda w: w.namespace(w.c, **forged), "tree labels")
