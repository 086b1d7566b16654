"""The examples that end each command's help. An example is shown by the command and the group that it names."""

from __future__ import annotations

import click

_EXAMPLES = (
    "up",
    "up --store memory --nodes 10 --controllers '*,-job'",
    "up --etcd http://127.0.0.1:2379 --data-dir ./replica-1",
    "run -- kubectl get nodes",
    "run --nodes 1 -- helm install shop ./chart --wait",
    "attach --kubeconfig envtest.kubeconfig",
    "attach --kubeconfig envtest.kubeconfig --nodes 0 --controllers namespace,garbagecollector",
    "backup cluster.backup",
    "backup cluster.backup --etcd http://127.0.0.1:2379",
    "restore cluster.backup --data-dir ./copy",
    "restore cluster.backup --etcd http://127.0.0.1:2379",
    "get pods -l app=web",
    "get deploy/web -o yaml",
    "apply -f k8s/ --wait",
    "apply -f k8s/ -n shop --applyset shop --prune",
    "diff -f k8s/ -n shop --applyset shop --prune",
    "delete deploy/web --cascade foreground",
    "delete -n shop --applyset shop",
    "stop deploy/web",
    "scale deploy/web --replicas 3 --wait",
    "rollout status deploy/web --timeout 2m",
    "rollout history deploy/web",
    "rollout history deploy/web --diff 1 2",
    "rollout undo deploy/web --to-revision 1",
    "rollout pause deploy/web",
    "rollout resume deploy/web",
    "rollout restart deploy/web",
    "wait deploy/web",
    "wait deploy --all --for condition=Available --timeout 2m",
    "why deploy/web",
    "why namespace/shop",
    "tree deploy/web",
    "tree namespace/shop -o mermaid",
    "plan apply -f k8s/ -n shop --applyset shop --prune",
    "plan delete namespace/shop --fail-on data",
    "completion fish | source",
)


def add_examples(command: click.Command, path: str) -> None:
    lines = [f"  kubeling {example}" for example in _EXAMPLES if f"{example} ".startswith(f"{path} ")]
    # The first line keeps click from wrapping the rest.
    command.epilog = "\n".join(["\b", "Examples:", *lines])
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            add_examples(subcommand, f"{path} {name}")
