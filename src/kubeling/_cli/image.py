"""`kubeling image`, which works on the cache of images and needs no cluster."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubeling._cli.parameters import PATH

if TYPE_CHECKING:
    from rich.progress import Progress as Bars
    from rich.progress import TaskID

    from kubeling._oci.images.source import Progress
    from kubeling._oci.images.store import Image, ImageStore


@click.group()
def image() -> None:
    """Load, pull, list and remove the images that --runtime oci runs."""


@image.command()
@click.argument("archives", nargs=-1, required=True, type=PATH, metavar="ARCHIVE...")
@click.option("--name", metavar="IMAGE", help="Give the archive's one image this name, in place of its own.")
def load(archives: tuple[Path, ...], name: str | None) -> None:
    """Add images from `docker save` or OCI archives. They may be compressed, and `-` is standard input."""
    if name is not None and len(archives) > 1:
        raise click.UsageError("--name takes one archive")
    store = _store()
    for archive in archives:
        if str(archive) == "-" and sys.stdin.isatty():
            raise click.UsageError("standard input is a terminal: pipe an archive to it, or name a file")
        with _showing_progress("Loading"):
            loaded = store.load(sys.stdin.buffer if str(archive) == "-" else archive, name)
        for added in loaded:
            click.echo(f"Loaded {added.name}")


@image.command()
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@click.option("--username", metavar="USER", help="Log in as this user. The default is what `docker login` saved.")
@click.option("--password-stdin", is_flag=True, help="Read the user's password or token from standard input.")
def pull(images: tuple[str, ...], username: str | None, password_stdin: bool) -> None:
    """Fetch images from their registries, by tag or by digest."""
    store = _store()
    from kubeling._oci.images.credentials import RegistryLogin, docker_logins
    from kubeling._oci.images.store import parse_name

    references, given = [parse_name(text) for text in images], []
    if bool(username) != password_stdin:
        raise click.UsageError("--username and --password-stdin go together")
    if username and len({reference.registry for reference in references}) > 1:
        raise click.UsageError("--username takes images of one registry, since the others would get the password too")
    if username:
        password = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
        given = [RegistryLogin(username, password.rstrip("\r\n"))]
    for reference in references:
        logins = given or docker_logins(reference)
        with _showing_progress(f"Pulling {reference}") as progress:
            pulled = store.pull(reference, logins, progress)
        click.echo(f"Pulled {pulled.name}" + ("" if reference.digest else f" ({pulled.repo_digest.partition('@')[2]})"))


@image.command("list")
@click.option("-o", "--output", type=click.Choice(["name", "json"]), help="Print only names, or all details.")
def list_images(output: str | None) -> None:
    """Show the images in the cache."""
    images = _store().list()
    if output == "json":
        import json

        click.echo(json.dumps([_as_data(found) for found in images], indent=4))
    elif output == "name":
        click.echo("".join(f"{found.name}\n" for found in images), nl=False)
    elif images:
        from rich.filesize import decimal

        rows = [("NAME", "ID", "SIZE"), *((found.name, found.id[7:19], decimal(found.size)) for found in images)]
        width = max(len(row[0]) for row in rows)
        click.echo("\n".join(f"{name:{width}}   {short_id:12}   {size}" for name, short_id, size in rows))
    else:
        click.echo("No images found.", err=True)


@image.command()
@click.argument("images", nargs=-1, metavar="IMAGE...")
@click.option("--all", "is_all", is_flag=True, help="Remove every image.")
def remove(images: tuple[str, ...], is_all: bool) -> None:
    """Remove images by name or ID. Containers that run them are not disturbed."""
    if bool(images) == is_all:
        raise click.UsageError("name the images to remove, or give --all")
    store = _store()
    for name in store.remove(*images or (found.name for found in store.list())):
        click.echo(f"Removed {name}")


def _store() -> ImageStore:
    if sys.platform != "linux":
        raise click.ClickException("images are for --runtime oci, which needs Linux")
    from kubeling._oci.images.store import ImageStore

    return ImageStore()


def _as_data(found: Image) -> dict[str, Any]:
    return {"name": found.name, "id": found.id, "repoDigest": found.repo_digest, "size": found.size}


@contextlib.contextmanager
def _showing_progress(title: str) -> Iterator[Progress | None]:
    """On a terminal, shows a title, and below it a bar for each layer."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console, Group
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    console = Console(stderr=True)
    columns = "  {task.description}", progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
    bars = progress.Progress(*columns, console=console)
    with Live(Group(Spinner("dots", Text(title)), bars), console=console, transient=True):
        yield _LayerBars(bars)


class _LayerBars:
    """The progress of a pull, as a bar for each layer."""

    def __init__(self, bars: Bars) -> None:
        self._bars, self._lock = bars, threading.Lock()
        self._tasks: dict[str, TaskID] = {}

    def __call__(self, digest: str, done: int, total: int) -> None:
        with self._lock:
            if digest not in self._tasks:
                self._tasks[digest] = self._bars.add_task(digest.partition(":")[2][:12], total=total)
        self._bars.update(self._tasks[digest], completed=done)
