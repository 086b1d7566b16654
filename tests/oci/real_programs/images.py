"""Images of real programs, each made of busybox, Debian's packages, and a few files of its own."""

import io
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from kubeling._oci.images.store import ImageStore
from tests.support.images import cached_archive, docker_archive, extract_packages, load_busybox, tar_of

FILES = Path(__file__).with_name("files")
USERS = {"root": 0, "nginx": 101, "postgres": 999, "nonroot": 65532}
# No test compiles a query or runs Perl, and these libraries are most of the download.
UNUSED = "lib(llvm|z3|perl|.*-perl|db5|c-l10n)"


def load_nginx():
    """As in the official image, the master is root, the workers are not, and the logs are links to the streams."""
    links = [
        (f"var/log/nginx/{log}.log", _symlink(f"/dev/{to}")) for log, to in (("access", "stdout"), ("error", "stderr"))
    ]
    config = {"Cmd": ["nginx", "-g", "daemon off;"], "StopSignal": "SIGQUIT"}
    _load("nginx:1", lambda root: _install(root, "nginx", "nginx.*"), config, _file("etc/nginx/nginx.conf"), *links)


def load_postgres():
    """As in the official image, the entrypoint is root, takes over the data folder, and becomes `postgres`."""

    def build(root):
        _install(root, "postgresql", r"postgresql-(client-)?\d+|tzdata")
        (programs,) = root.glob("usr/lib/postgresql/*/bin")
        (root / "usr/local").mkdir()
        (root / "usr/local/bin").symlink_to(Path("/", programs.relative_to(root)))

    config = {"Entrypoint": ["sh", "/start-postgres.sh"], "StopSignal": "SIGINT"}
    _load("postgres:1", build, config, _file("start-postgres.sh"))


def load_operator():
    def build(root):
        _install(root, "python3", "python3.*")
        version = (root / "usr/bin/python3").readlink().name.removeprefix("python")
        target = ["--target", root / "usr/lib/python3/dist-packages", "--python-version", version]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary", ":all:"]
        subprocess.run([*pip, *target, "kopf"], check=True, timeout=300)

    config = {"Cmd": ["python3", "-m", "kopf", "run", "--all-namespaces", "/greeter.py"], "User": "65532"}
    _load("greeter:1", build, config, _file("greeter.py"))


def _install(root, package, wanted):
    """Extracts the libraries that a package would bring to an empty system, and its other packages that are wanted."""
    empty = ["-oDir::State::status=/dev/null", "-oDir::Cache::pkgcache="]
    plan = subprocess.check_output(
        ["apt-get", "-sqq", *empty, "--no-install-recommends", "install", package], text=True
    )
    names = re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
    extract_packages([name for name in names if re.fullmatch(f"(?!{UNUSED})(z?lib.*|{wanted})", name)], root)
    for unused in ("usr/share/doc", "usr/share/man", "usr/share/locale", "usr/lib/*/gconv", "usr/lib/**/bitcode"):
        for folder in list(root.glob(unused)):
            shutil.rmtree(folder)
    # Since Debian 13, packages leave these links to the installer.
    for folder in ("lib", "lib64"):
        if not (root / folder).exists():
            (root / folder).symlink_to(f"usr/{folder}")


def _load(name, build, config, *entries):
    with tarfile.open(cached_archive(f"packages-of-{name}", build, None)) as archive:
        packages = archive.extractfile(archive.next()).read()
    passwd = "".join(f"{user}:x:{number}:{number}::/:/bin/sh\n" for user, number in USERS.items())
    group = "".join(f"{user}:x:{number}:\n" for user, number in USERS.items())
    run = ("run", {"type": tarfile.DIRTYPE, "mode": 0o755}), ("var/run", _symlink("/run"))
    own = tar_of(("etc/passwd", passwd.encode()), ("etc/group", group.encode()), *run, *entries)
    layers = [load_busybox().layers[0].read_bytes(), packages, own]
    ImageStore().load(
        io.BytesIO(docker_archive(name, layers, {"Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"], **config}))
    )


def _file(path):
    return path, (FILES / Path(path).name).read_bytes()


def _symlink(target):
    return {"type": tarfile.SYMTYPE, "linkname": target}
