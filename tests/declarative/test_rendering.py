"""The pipeline and its options."""

import pytest

from headwater.declarative import Options, PackageError, private_registry, render, source_label
from headwater.declarative.options import combined
from headwater.declarative.rendering import MIN_OPERATOR_VERSION, VersionMismatch
from tests.declarative.samples import config_map, crd, deployment, manifest, names, site, text

APPLICATION = manifest("Application", "app", "app.k8s.io/v1beta1", spec={"descriptor": {}})


async def rendered(*objects, resource=None, **options):
    return await render(
        resource or site(), Options(load=lambda _: {"a": text(*objects)}, **options)
    )


async def patched(target, *patches):
    return await rendered(target, config_map("other"), resource=site(patches=patches), patches=True)


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


async def test_options_compose_in_order_and_transforms_see_a_file_at_a_time():
    seen = []

    async def note(resource, objects):
        seen.append(names(objects))
        return objects

    files = {"a.yaml": text(config_map("NAME-a"), deployment("b")), "b.yaml": text(config_map("c"))}
    first = Options(text=[lambda r, t: t.replace("NAME", "WHO")], labels=[lambda _: {"tier": "1"}])
    mine = Options(load=lambda _: files, text=[lambda r, t: t.replace("WHO", r.metadata.name)])
    last = Options(transforms=[note], labels=[source_label, lambda _: {"tier": "2"}])
    *_, app = await render(site(), combined(first, mine, last))
    assert seen == [["mine-a", "b"], ["c"]]
    assert app["metadata"]["labels"] == {"declarative.example.com/site": "mine", "tier": "2"}
    assert app["spec"] == deployment("b")["spec"]
    assert len(*source_label(site(name="n" * 200)).values()) == 63
    with pytest.raises(ValueError, match="no option label;"):
        combined(Options(label=[]))
    with pytest.raises(ValueError, match="takes a list"):
        combined(Options(labels=source_label))
    with pytest.raises(PackageError, match="must return the list"):
        await rendered(config_map("a"), transforms=[lambda r, objects: None])


async def test_objects_are_ordered_by_what_they_rest_on():
    kinds = ["Service", "Pod", "Secret", "ServiceAccount", "Namespace"]
    objects = [*(manifest(kind, kind.lower()) for kind in kinds), crd("example.com")]
    assert list(await rendered(*objects)) == objects[::-1]
    assert names(await rendered(*objects, order=lambda ref: ref.name))[:2] == ["namespace", "pod"]


async def test_built_in_kinds_are_patched_by_the_keys_of_their_lists():
    env = [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "C", "value": "3"}]
    app = deployment("app", env=env, ports=[{"containerPort": 80}], args=["old"])
    pod_of(app)["containers"].append({"name": "sidecar", "image": "sidecar"})
    pod_of(app)["volumes"] = [{"name": "a", "emptyDir": {}}, {"name": "b", "emptyDir": {}}]
    container = {
        "name": "app",
        "env": [{"name": "B", "value": "two"}, {"name": "C", "$patch": "delete"}],
        "ports": [{"containerPort": 80, "name": "http"}],
        "args": ["new"],
    }
    pod = {"containers": [container], "volumes": [{"name": "a", "$patch": "delete"}]}
    spec = {"replicas": None, "template": {"spec": pod}}
    _, result = await patched(
        app, manifest("Deployment", "app", "apps/v1", {"namespace": "home"}, spec=spec)
    )
    assert "replicas" not in result["spec"]
    assert pod_of(result) == {
        "containers": [
            {**pod_of(app)["containers"][0], **container, "env": [env[0], container["env"][0]]},
            {"name": "sidecar", "image": "sidecar"},
        ],
        "volumes": [{"name": "b", "emptyDir": {}}],
    }


@pytest.mark.parametrize("api_version", ["example.com/v1", "gateway.networking.k8s.io/v1"])
async def test_other_kinds_get_a_json_merge(api_version):
    def gateway(**spec):
        return manifest("Gateway", "g", api_version, spec=spec)

    patch = gateway(ports=[{"name": "b"}], gone=None)
    _, result = await patched(gateway(ports=[{"name": "a"}], gone=1, kept=2), patch)
    assert result == gateway(ports=[{"name": "b"}], kept=2)


async def test_a_patch_must_match_and_be_allowed_and_may_drop_an_object():
    assert names(await patched(config_map("a"), {**config_map("a"), "$patch": "delete"})) == [
        "other"
    ]
    for stray in config_map("b"), config_map("a", {"namespace": "elsewhere"}):
        with pytest.raises(PackageError, match="patch 1: the package has no v1 ConfigMap"):
            await patched(config_map("a"), stray)
    with pytest.raises(PackageError, match="patch 1: apiVersion is missing"):
        await patched(config_map("a"), {"data": {}})
    with pytest.raises(PackageError, match=r"does not take spec\.patches"):
        await rendered(config_map("a"), resource=site(patches=(config_map("a"),)))


async def test_images_move_to_a_private_registry():
    images = ["nginx:1", "library/nginx", "gcr.io/team/deep/app@sha256:0"]
    pod = {"initContainers": [{"image": i} for i in images], "imagePullSecrets": [{"name": "old"}]}
    spec = {"jobTemplate": {"spec": {"template": {"spec": pod}}}}
    objects = deployment("app"), manifest("CronJob", "job", "batch/v1", spec=spec)
    app, job = await rendered(*objects, transforms=[private_registry("r.example.com/", "pull")])
    assert pod_of(app)["containers"][0]["image"] == "r.example.com/app:1"
    assert pod_of(job["spec"]["jobTemplate"]) == {
        "initContainers": [
            {"image": f"r.example.com/{name}"} for name in ("nginx:1", "nginx", "deep/app@sha256:0")
        ],
        "imagePullSecrets": [{"name": "pull"}],
    }
    app, _ = await rendered(*objects, transforms=[private_registry(lambda image: f"{image}-fips")])
    assert pod_of(app)["containers"][0]["image"] == "example.com/team/app:1-fips"


async def test_references_follow_the_packages_own_objects_to_their_namespace():
    def package(namespace):
        ours = {"name": "app", "namespace": namespace}
        subjects = [
            {"kind": "ServiceAccount", **ours},
            {"kind": "ServiceAccount", "name": "app", "namespace": "monitoring"},
            {"kind": "User", "name": "app"},
        ]
        hooks = [{"clientConfig": {"service": ours}}, {"clientConfig": {"url": "https://a.test"}}]
        admission = "admissionregistration.k8s.io/v1"
        return (
            manifest("ServiceAccount", "app", metadata={"namespace": "theirs"}),
            manifest("ClusterRoleBinding", "a", "rbac.authorization.k8s.io/v1", subjects=subjects),
            manifest("ValidatingWebhookConfiguration", "a", admission, webhooks=hooks),
            manifest("Service", "app", metadata={"namespace": "theirs"}),
        )

    assert await rendered(*package("theirs")) == package("home")
    assert await rendered(*package("theirs"), preserve_namespace=True) == package("theirs")


async def test_the_application_describes_the_package():
    objects = deployment("a"), deployment("b"), config_map("c"), APPLICATION
    _, application, *_ = await rendered(*objects, application=True, labels=[source_label])
    assert application["spec"]["selector"]["matchLabels"].items() >= source_label(site()).items()
    assert application["spec"]["componentGroupKinds"] == [
        {"group": "", "kind": "ConfigMap"},
        {"group": "app.k8s.io", "kind": "Application"},
        {"group": "apps", "kind": "Deployment"},
    ]
    for wrong in [config_map("c")], [APPLICATION, APPLICATION]:
        with pytest.raises(PackageError, match="Application"):
            await rendered(*wrong, application=True)


async def test_a_package_may_need_a_newer_operator():
    needy = config_map("a", {"annotations": {MIN_OPERATOR_VERSION: "1.10.0"}})
    assert await rendered(needy, operator_version="1.10.0")
    with pytest.raises(VersionMismatch, match=r"needs operator 1\.10\.0"):
        await rendered(needy, operator_version="1.9.0")
