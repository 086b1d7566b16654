"""Who can read a cluster's files, and under which names it serves."""

import signal
import ssl

import pytest
from cryptography import x509

from tests.parity.context import Server
from tests.support.processes import run_kubeling, up


def test_every_file_is_private_and_the_certificate_has_the_names_given(tmp_path):
    """In a folder that others can enter, and with a umask that would let them read."""
    (folder := tmp_path / "data").mkdir(mode=0o755)
    with up(folder, "--tls-san", "dev.example.com", "--tls-san", "192.0.2.7", umask=0) as server:
        url = Server(server.kubeconfig).url
        certificate = x509.load_pem_x509_certificate(ssl.get_server_certificate((url.hostname, url.port)).encode())
        assert run_kubeling("backup", folder / "backup", "--data-dir", folder, umask=0).returncode == 0
        server.stop(signal.SIGKILL)
    names = {
        str(name.value) for name in certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    }
    assert {"dev.example.com", "192.0.2.7", "127.0.0.1"} < names
    modes = {path.name: path.stat().st_mode & 0o777 for path in folder.iterdir()}
    assert {"kubeling.db", "kubeling.db-wal", "credentials.json", "kubeconfig", "backup"} < modes.keys()
    assert modes.pop("logs") == 0o700
    assert set(modes.values()) == {0o600}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--bind", "0"), "--bind 0.0.0.0 serves other machines: give the names that they use with --tls-san"),
        (("--bind", "::0"), "--bind :: serves other machines"),
        (("--tls-san", "https://dev"), "is neither a host name nor an IP address"),
    ],
)
def test_serving_everyone_needs_good_names(flags, cause, tmp_path):
    # With this for a folder, nothing listens even if the check fails.
    (tmp_path / "file").touch()
    done = run_kubeling("up", "--data-dir", tmp_path / "file", *flags)
    assert done.returncode == 2
    assert cause in done.stderr
