"""Runs a command as a Job, prints its output as it comes, and raises if it fails.

Run it with `python launcher.py IMAGE COMMAND...`.
"""

import sys

from kubernetes import client, config, watch

CANNOT_START = ("ImagePullBackOff", "CreateContainerConfigError")


class LaunchError(Exception):
    pass


def launch(image, command, *, namespace="default", retries=0, show=print):
    config.load_config()
    batch, core = client.BatchV1Api(), client.CoreV1Api()
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": image, "command": command}]}
    job = {"metadata": {"generateName": "run-"}, "spec": {"backoffLimit": retries, "template": {"spec": pod}}}
    name = batch.create_namespaced_job(namespace, job).metadata.name
    try:
        for attempt, end in enumerate(ends(core, namespace, name, show)):
            if end.exit_code == 0:
                return
            if attempt == retries:
                raise LaunchError(f"{end.reason}, with exit code {end.exit_code}")
    finally:
        batch.delete_namespaced_job(name, namespace, propagation_policy="Background")


def ends(core, namespace, job, show):
    """Shows the output of each of the Job's pods, and yields how it ended."""
    shown, ended = set(), set()
    for event in watch.Watch().stream(core.list_namespaced_pod, namespace, label_selector=f"job-name={job}"):
        name = event["object"].metadata.name
        for status in event["object"].status.container_statuses or ():
            if waiting := status.state.waiting:
                if waiting.reason in CANNOT_START:
                    raise LaunchError(f"{waiting.reason}: {waiting.message}")
            elif name not in shown:
                shown.add(name)
                for line in watch.Watch().stream(core.read_namespaced_pod_log, name, namespace):
                    show(line)
            if status.state.terminated and name not in ended:
                ended.add(name)
                yield status.state.terminated


if __name__ == "__main__":
    launch(sys.argv[1], sys.argv[2:])
