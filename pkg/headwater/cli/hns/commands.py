"""The command tree. Its imports are lazy, so that --help is instant."""

import os
from collections.abc import Awaitable, Callable
from typing import Any
lazy from importlib import metadata

import click

from headwater.cli.options import everywhere
from headwater.hierarchy.names import Mode
lazy from headwater.cli import place
lazy from headwater.cli.hns import descriptions, edits, trees
lazy from headwater.hierarchy.apis import HNCConfiguration
lazy from headwater.kube.errors import ApiError, NotFound

_cascade = click.option(
    "-a",
    "--allowCascadingDeletion",
    "allow",
    is_flag=True,
    help="Let a deletion take the subnamespaces below with it.",
)
_group = click.option("--group", default="", help="The API group. Defaults to the core group.")


def _remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value:
        context.meta[str(option.name)] = value


def _pointed(command: Callable[..., None]) -> Callable[..., None]:
    """As with kubectl, these may come before or after the command's name."""
    for *flags, help in (
        ("--kubeconfig", "The kubeconfig file to use."),
        ("--context", "The kubeconfig context to use."),
        ("-n", "--namespace", "Defaults to that of the context."),
    ):
        command = click.option(*flags, help=help, expose_value=False, callback=_remember)(command)
    return command


def _run(work: Callable[..., Awaitable[None]], *arguments: Any) -> None:
    async def explained(here: place.Place) -> None:
        try:
            await work(here, *arguments)
        except ApiError as error:
            if refusal := str(error).partition(" denied the request: ")[2]:
                raise click.ClickException(refusal) from error
            version = HNCConfiguration.api.api_version
            if isinstance(error, NotFound) and not await here.kube.resources(version):
                absent = "this cluster has no hierarchical namespaces: apply config/hierarchy"
                raise click.ClickException(absent) from error
            raise

    given = click.get_current_context().meta
    if "kubeconfig" in given:
        os.environ["KUBECONFIG"] = given["kubeconfig"]
    place.run(given.get("namespace"), given.get("context"), explained)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@_pointed
def hns() -> None:
    """Trees of namespaces."""


@hns.command()
@click.argument("child")
@_pointed
def create(child: str) -> None:
    """Make CHILD a new subnamespace of the namespace given with -n."""
    _run(edits.create, child)


@hns.command()
@click.argument("child")
@_cascade
@_pointed
def delete(child: str, allow: bool) -> None:
    """Delete the subnamespace CHILD of the namespace given with -n, and all that it holds."""
    _run(edits.delete, child, allow)


@hns.command("set")
@click.argument("name")
@click.option("-p", "--parent", help="Move it under this namespace.")
@click.option("-r", "--root", is_flag=True, help="Take it away from its parent.")
@_cascade
@click.option("-f", "--forbidCascadingDeletion", "forbid", is_flag=True, help="Undo -a.")
@_pointed
def set_(name: str, parent: str | None, root: bool, allow: bool, forbid: bool) -> None:
    """Change the parent of the namespace NAME, or whether deletions cascade there."""
    if parent is not None and root:
        raise click.ClickException("give --parent or --root, not both")
    if allow and forbid:
        raise click.ClickException("allow or forbid cascading deletion, not both")
    spec: dict[str, object] = {"parent": parent} if parent or root else {}
    if allow or forbid:
        spec["allowCascadingDeletion"] = allow or None
    if not spec:
        raise click.ClickException("say what to set: --parent NAME, --root, -a or -f")
    _run(edits.set_hierarchy, name, spec)


@hns.command()
@click.argument("names", nargs=-1)
@everywhere
@_pointed
def tree(names: tuple[str, ...], all_namespaces: bool) -> None:
    """Draw the trees below NAMES, or with -A all of them."""
    if bool(names) == all_namespaces:
        raise click.ClickException("name some namespaces, or give -A")
    _run(trees.show, names)


@hns.command()
@click.argument("name")
@_pointed
def describe(name: str) -> None:
    """Show the parent, children, conditions and recent Events of the namespace NAME."""
    _run(descriptions.namespace, name)


@hns.command()
def version() -> None:
    """Print the version of this plugin."""
    click.echo(f"Client: Headwater {metadata.version('headwater')}")


@hns.group()
def config() -> None:
    """Which resources are propagated."""


@config.command("describe")
@_pointed
def describe_config() -> None:
    """Show each resource's mode and counts, and what is wrong."""
    _run(descriptions.config)


@config.command("set-resource")
@click.argument("resource")
@_group
@click.option("--mode", required=True, metavar="|".join(Mode))
@click.option("-f", "--force", is_flag=True, help="Go straight from Ignore to propagating.")
@_pointed
def set_resource(resource: str, group: str, mode: str, force: bool) -> None:
    """Set how RESOURCE, a plural such as secrets, is propagated."""
    spelled = {known.lower(): known for known in Mode}
    if mode.lower() not in spelled:
        raise click.ClickException(f"there is no mode {mode}: choose from {', '.join(Mode)}")
    _run(edits.set_resource, resource, group, spelled[mode.lower()], force)


@config.command("delete-type")
@click.option("--resource", required=True, help="A plural, such as secrets.")
@_group
@_pointed
def delete_type(resource: str, group: str) -> None:
    """Stop looking after a resource. Its copies stay."""
    _run(edits.set_resource, resource, group, None, False)
