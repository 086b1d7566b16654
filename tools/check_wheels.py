"""Checks that `pip install` needs no compiler, for each platform and each Python that the README names."""

import argparse
import subprocess
import sys
import tempfile
import tomllib
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
PYTHONS = [name.rpartition(" ")[2] for name in PROJECT["classifiers"] if ":: Python :: 3." in name]


def glibc(machine):
    return [f"manylinux_2_{minor}_{machine}" for minor in range(5, 29)] + [f"manylinux2014_{machine}"]


# Each has its `sys_platform`, its `platform_machine`, and the tags of the wheels that it takes.
PLATFORMS = {
    "glibc-x86-64": ("linux", "x86_64", glibc("x86_64")),
    "glibc-arm": ("linux", "aarch64", glibc("aarch64")),
    "musl-x86-64": ("linux", "x86_64", ["musllinux_1_2_x86_64", "musllinux_1_1_x86_64"]),
    "musl-arm": ("linux", "aarch64", ["musllinux_1_2_aarch64", "musllinux_1_1_aarch64"]),
    "macos-11-x86-64": ("darwin", "x86_64", ["macosx_11_0_x86_64"]),
    "macos-11-arm": ("darwin", "arm64", ["macosx_11_0_arm64"]),
    "windows-x86-64": ("win32", "AMD64", ["win_amd64"]),
    "windows-arm": ("win32", "ARM64", ["win_arm64"]),
}
# The README states these.
KNOWN_GAPS = {("windows-arm", "3.11")}


def requirements(platform, python):
    """pip would judge their markers by this machine."""
    system, machine, _ = PLATFORMS[platform]
    target = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    parsed = map(Requirement, PROJECT["dependencies"])
    return tuple(str(one).partition(";")[0] for one in parsed if not one.marker or one.marker.evaluate(target))


@cache
def releases(wanted, platform, python):
    """The releases that pip chooses if it may take only wheels. Raises `LookupError` with pip's reason."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary", ":all:", "--dest", folder]
        command += [f"--python-version={python}", *(f"--platform={tag}" for tag in PLATFORMS[platform][2])]
        if (done := subprocess.run([*command, *wanted], capture_output=True, text=True)).returncode:
            raise LookupError(done.stderr.strip().splitlines()[-1])
        return {" ".join(path.name.lower().split("-")[:2]) for path in Path(folder).iterdir()}


def gap(platform, python):
    """A plain install takes the newest release, and builds it, even if an older one has a wheel."""
    wanted = requirements(platform, python)
    try:
        unbuilt = releases(wanted, "glibc-x86-64", python) - releases(wanted, platform, python)
    except LookupError as error:
        return str(error)
    return f"no wheel for {', '.join(sorted(unbuilt))}" if unbuilt else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", nargs="+", choices=PLATFORMS, default=list(PLATFORMS))
    parser.add_argument("--python", nargs="+", default=PYTHONS)
    args, surprises = parser.parse_args(), 0
    for platform in args.platform:
        for python in args.python:
            found, is_known = gap(platform, python), (platform, python) in KNOWN_GAPS
            surprises += bool(found) != is_known
            print(f"{platform:16} {python:5} {found or 'ok'}{' (a known gap)' * is_known}", flush=True)
    sys.exit(f"{surprises} of these are not as the README says" if surprises else 0)


if __name__ == "__main__":
    main()
