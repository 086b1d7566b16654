"""The flags that choose real containers, and say what those are given of this machine."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import click

from kubeling._cli.parameters import F
from kubeling._oci.network.service_names import PublishError
from kubeling._oci.options import RUNTIMES, RuntimeOptionError, oci_options


def runtime_flags(command: F) -> F:
    """The command gets these flags as one argument, `oci`."""
    repeated = functools.partial(click.option, multiple=True)

    @click.option(
        "--runtime",
        type=click.Choice(RUNTIMES),
        default="simulated",
        show_default=True,
        help="With oci, containers really run. That needs Linux and crun.",
    )
    @repeated(
        "--share",
        metavar="FOLDER[:PATH][:rw]",
        help="Let hostPath volumes mount a folder, read-only unless :rw. May be repeated.",
    )
    @repeated(
        "--local-image",
        metavar="NAME[=COMMAND]",
        help="Run an image from this machine's programs and the active Python environment. May be repeated.",
    )
    @repeated("--local-folder", metavar="FOLDER", help="Code that local images see too. May be repeated.")
    @repeated(
        "--publish",
        metavar="NAMESPACE/NAME[:PORT]=LOCAL_PORT",
        help="Serve a Service's TCP port on 127.0.0.1. May be repeated.",
    )
    @click.option("--allow-egress", is_flag=True, help="Let pods reach this machine's network, but not its loopback.")
    @functools.wraps(command)
    def with_runtime(
        *,
        runtime: str,
        share: Sequence[str],
        local_image: Sequence[str],
        local_folder: Sequence[str],
        publish: Sequence[str],
        allow_egress: bool,
        **rest: Any,
    ) -> Any:
        images = dict(entry.partition("=")[::2] for entry in local_image)
        # Kubeling itself may be installed apart from the user's project, as pipx does it.
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        python = str(Path(active, "bin", "python")) if active else sys.executable
        try:
            oci = oci_options(
                runtime,
                share=share,
                local_images=images,
                local_folders=local_folder,
                python=python,
                allow_egress=allow_egress,
                publish=publish,
            )
        except (RuntimeOptionError, PublishError) as error:
            raise click.UsageError(str(error)) from None
        return command(oci=oci, **rest)

    return cast(F, with_runtime)
