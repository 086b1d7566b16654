"""What pods reach of the machine: nothing by default, and with egress its network but never its loopback."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.containers import require_programs
from tests.support.programs import ROOT


def test_pods_reach_the_machines_network_only_with_egress_and_its_loopback_never():
    require_programs("crun", "ip", "nft", "slirp4netns")
    if not os.access("/dev/net/tun", os.W_OK):
        pytest.skip("egress needs access to /dev/net/tun")
    unshare = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    command = [*unshare, sys.executable, "-m", "tests.oci.network.egress_trial"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    # By its address, its loopback in four ways, and by its name.
    nothing, network = [False] * 6, [True, False, False, False, False, True]
    assert json.loads(done.stdout) == {
        "by default": {"plain": nothing, "host": nothing, "alias": False},
        "with egress": {"plain": network, "host": network, "alias": True},
    }
