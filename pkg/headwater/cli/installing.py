"""`headwater install` and `headwater uninstall`."""

import re

import click

from headwater.cli.options import with_context, with_seconds
lazy from headwater.cli import place
lazy from headwater.cli.installation import forms
lazy from headwater.cli.installation.install import Wish, bring_about
lazy from headwater.cli.installation.uninstall import take_away

_IMAGE = re.compile(
    r"""([A-Za-z0-9][-A-Za-z0-9.]*(:\d+)?/)?    # the registry
        [a-z0-9][-a-z0-9._]*(/[a-z0-9][-a-z0-9._]*)*
        (:\w[-\w.]{0,127})?                     # the tag
        (@sha256:[0-9a-f]{64}|@sha512:[0-9a-f]{128})?""",
    re.VERBOSE | re.ASCII,
)


def _image(_: click.Context, __: click.Parameter, given: str) -> str:
    if not _IMAGE.fullmatch(image := given.strip()):
        raise click.BadParameter(f"{given!r} is not an image, such as example.com/headwater:0.1.0")
    return image


def _kinds(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> frozenset[str]:
    words = " ".join(given).replace(",", " ").lower().split()
    kinds = frozenset(word.removesuffix("s") for word in words)
    if given and not (kinds and kinds <= {*forms.kinds()}):
        raise click.BadParameter(f"give one or more of {', '.join(forms.kinds())}")
    return kinds


with_image = click.option(
    "--image", required=True, metavar="REF", callback=_image, help="Headwater's image."
)
_with_dry_run = click.option("--dry-run", is_flag=True, help="Only show what would change.")
_with_timeout = with_seconds("--timeout", 300, "How long to wait for pods.")


@click.command()
@with_image
@click.option(
    "--compact/--split",
    default=None,
    help="One Deployment for all kinds, or one for each.  [default: as installed, or else split]",
)
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND,...",
    callback=_kinds,
    help="In the split form, install only these kinds and what they need, beside those that are"
    " installed.  [default: as installed, or else all]",
)
@click.option("--force", is_flag=True, help="Change the form without checking the new one's roles.")
@_with_dry_run
@_with_timeout
@with_context
def install(
    image: str,
    compact: bool | None,
    kinds: frozenset[str],
    force: bool,
    dry_run: bool,
    timeout: int,
    context: str | None,
) -> None:
    """Install or upgrade Headwater, and wait until it is ready.

    Your config-* ConfigMaps are never changed. It can be interrupted and run again.
    """
    wish = Wish(image, None if compact is None else "compact" if compact else "split", kinds, force)
    place.run(None, context, lambda here: bring_about(here, wish, dry_run, timeout))


@click.command()
@_with_dry_run
@_with_timeout
@with_context
def uninstall(dry_run: bool, timeout: int, context: str | None) -> None:
    """Remove Headwater, once its sources are gone.

    The namespace cloud-run-events stays, with your settings and Secrets.
    """
    place.run(None, context, lambda here: take_away(here.kube, dry_run, timeout))
