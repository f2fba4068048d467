"""The kinds of `hnc.x-k8s.io/v1alpha2`. None has a status subresource."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

from headwater.hierarchy.names import GROUP
from headwater.kube.objects import Api, Resource, Struct
from headwater.kube.schema import doc

_VERSION = f"{GROUP}/v1alpha2"


class Condition(Struct, frozen=True):
    """Present only while it is true."""

    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    last_transition_time: datetime
    observed_generation: int = 0


Conditions = Annotated[tuple[Condition, ...], doc("What is wrong. Empty when all is well.")]


class Pair(Struct, frozen=True):
    key: str
    value: str


class Managed(Struct, frozen=True):
    labels: Annotated[
        tuple[Pair, ...],
        doc("Set on the namespace and all below it. Keys must match --managed-namespace-label."),
    ] = ()
    annotations: Annotated[
        tuple[Pair, ...], doc("Likewise. Keys must match --managed-namespace-annotation.")
    ] = ()


class HierarchySpec(Managed, frozen=True):
    parent: Annotated[str, doc("The parent namespace. A root has none.")] = ""
    allow_cascading_deletion: Annotated[
        bool, doc("Whether a deletion here or below may take subnamespaces with it.")
    ] = False


class HierarchyStatus(Struct, frozen=True):
    children: Annotated[tuple[str, ...], doc("The direct children, sorted.")] = ()
    conditions: Conditions = ()


class HierarchyConfiguration(Resource, frozen=True, kw_only=True):
    """A namespace's place in a tree. Its name is always `hierarchy`."""

    api: ClassVar[Api] = Api(_VERSION, "HierarchyConfiguration", "hierarchyconfigurations")
    spec: HierarchySpec = HierarchySpec()
    status: HierarchyStatus = HierarchyStatus()


class AnchorStatus(Struct, frozen=True):
    status: Annotated[str, doc("Ok, Missing, Conflict or Forbidden.")] = ""


class SubnamespaceAnchor(Resource, frozen=True, kw_only=True):
    """Makes a child namespace of the same name, which lives as long as the anchor."""

    api: ClassVar[Api] = Api(_VERSION, "SubnamespaceAnchor", "subnamespaceanchors")
    spec: Managed = Managed()
    status: AnchorStatus = AnchorStatus()

    @property
    def is_denied(self) -> bool:
        """Whether its name was last found not to be its own."""
        return self.status.status in ("Conflict", "Forbidden")


class ResourceSpec(Struct, frozen=True):
    resource: Annotated[str, doc("The plural name, such as secrets.")]
    group: Annotated[str, doc("The API group. Empty for the core group.")] = ""
    mode: Annotated[
        str,
        doc("Defaults to Propagate.", enum=["Propagate", "Ignore", "Remove", "AllowPropagate"]),
    ] = ""


class ConfigSpec(Struct, frozen=True):
    resources: Annotated[
        tuple[ResourceSpec, ...], doc("What to propagate, besides Roles and RoleBindings.")
    ] = ()


class ResourceStatus(Struct, frozen=True):
    group: str
    version: str
    resource: str
    mode: str = ""
    num_propagated_objects: Annotated[int | None, doc("Copies.", minimum=0)] = None
    num_source_objects: Annotated[int | None, doc("Users' own objects.", minimum=0)] = None


class ConfigStatus(Struct, frozen=True):
    resources: Annotated[tuple[ResourceStatus, ...], doc("The resources in force.")] = ()
    conditions: Conditions = ()


class HNCConfiguration(Resource, frozen=True, kw_only=True):
    """Which resources are copied down the trees. Its name is always `config`."""

    api: ClassVar[Api] = Api(_VERSION, "HNCConfiguration", "hncconfigurations", namespaced=False)
    spec: ConfigSpec = ConfigSpec()
    status: ConfigStatus = ConfigStatus()
