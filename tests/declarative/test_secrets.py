"""What the real kustomize and kubectl quote of a Secret when they fail."""

import json

import pytest

from headwater.declarative import Options, PackageError, render
from headwater.declarative.secrets import redacted
from tests.declarative.samples import manifest, site, text

AWKWARD = 'hunter "it\'s" <h\\nter> é😀 ' + "hunter " * 300 + "\nhunter too"
FROM_ENV = {"name": "s", "envs": ["a.env"]}
PLUGIN = "{apiVersion: builtin, kind: SecretGenerator, metadata: {name: s}, literals: [hunter]}"


def patch(content, **more):
    return {"patches": [{"patch": json.dumps(content), **more}]}


@pytest.mark.parametrize(
    ("kustomization", "complaint"),
    [
        ({"secretGenerator": [{"name": "s", "literals": ["pin=104", "oops"]}]}, "pin=*** ***]"),
        ({"secretGenerator": [FROM_ENV]}, "line *** has invalid utf8 bytes : A=***"),
        ({"generators": [PLUGIN]}, "sources [***]"),
        (patch([{"op": "add", "path": "/data", "value": {"a": "hunter"}}]), "specify a target"),
        (patch({"stringData": {"a": AWKWARD}}, target={"kind": "Secret"}), "unable to parse"),
    ],
)
async def test_kustomize(kustomization, complaint):
    files = {"kustomization.yaml": json.dumps(kustomization), "a.env": b"A=hunter\xe9"}
    with pytest.raises(PackageError) as caught:
        await render(site(), Options(load=lambda _: files))
    said = str(caught.value)
    assert complaint in said
    assert "hunter" not in said and "104" not in said


async def test_a_patch_of_the_resource():
    files = {"a.yaml": text(manifest("Secret", "s", stringData={"a": "old"}))}
    broken = manifest("Secret", "s", stringData={"$patch": "nonesuch", "a": "hunter"})
    with pytest.raises(PackageError, match=r"unknown patch type.* a:\*\*\*"):
        await render(site(patches=(broken,)), Options(load=lambda _: files, patches=True))


def test_a_short_value_garbles_no_word():
    assert redacted("the pin=in is invalid", ["in", "{\n}"]) == "the pin=*** is invalid"
