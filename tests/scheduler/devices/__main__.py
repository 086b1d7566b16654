"""Records the scenarios of devices: python -m tests.scheduler.devices KUBECONFIG [NAME…]."""

import sys
from pathlib import Path

from tests.parity import runner
from tests.parity.context import Server

kubeconfig, *names = sys.argv[1:]
scenarios = runner.load(*names, folder=Path(__file__).parent)
for name, problem in runner.run_all(runner.record, Server(kubeconfig), scenarios, at_once=1):
    print(name, problem or "recorded", flush=True)
