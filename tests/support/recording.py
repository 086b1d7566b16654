"""Records a folder's scenarios from a reference that signs certificates and is a front proxy, as kubeadm's is.

python -m tests.support.recording tests/aggregator [NAME…]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests.parity import runner
from tests.parity.context import Server
from tests.support.reference import reference_cluster


def _issue(path, common_name, *flags):
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "3650"]
    files = ["-keyout", f"{path}.key", "-out", f"{path}.crt"]
    subprocess.run([*command, "-subj", f"/CN={common_name}", *files, *flags], check=True, capture_output=True)


def main(folder, *names):
    with tempfile.TemporaryDirectory() as keys:
        for authority in ("ca", "proxy-ca"):
            _issue(f"{keys}/{authority}", authority)
        _issue(f"{keys}/proxy", "front-proxy-client", "-CA", f"{keys}/proxy-ca.crt", "-CAkey", f"{keys}/proxy-ca.key")
        # With no egress selector the server dials Services. These scenarios have only ExternalNames for `localhost`.
        server_flags = f"""--egress-selector-config-file= --client-ca-file {keys}/ca.crt
            --proxy-client-cert-file {keys}/proxy.crt --proxy-client-key-file {keys}/proxy.key
            --requestheader-client-ca-file {keys}/proxy-ca.crt --requestheader-allowed-names front-proxy-client
            --requestheader-username-headers X-Remote-User --requestheader-group-headers X-Remote-Group
            --requestheader-uid-headers X-Remote-Uid --requestheader-extra-headers-prefix X-Remote-Extra-"""
        manager_flags = f"""--kube-api-qps 500 --kube-api-burst 1000
            --cluster-signing-cert-file {keys}/ca.crt --cluster-signing-key-file {keys}/ca.key"""
        with (
            mock.patch.dict(os.environ, APISERVER_FLAGS=server_flags),
            reference_cluster("controllers", controller_flags=manager_flags) as kubeconfig,
        ):
            scenarios = runner.load(*names, folder=Path(folder).resolve())
            problems = dict(runner.run_all(runner.record, Server(kubeconfig), scenarios, 6))
    for name, problem in problems.items():
        print(f"{name}: {problem or 'recorded'}")
    return any(problems.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
