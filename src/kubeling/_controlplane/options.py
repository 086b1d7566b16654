"""What a control plane is started with. The command line imports this module without loading the server."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from kubeling._apiserver.audit.options import AuditOptions
from kubeling._apiserver.service_resolver import check_services
from kubeling._kubelet.node import Node
from kubeling._oci.options import OciOptions
from kubeling._storage.etcd.options import EtcdOptions

if TYPE_CHECKING:
    from kubeling._cri.simulated.scripts import Script


class Settings(Struct, frozen=True, kw_only=True):
    """What runs in a cluster: its nodes, its controllers, and the URLs that stand for its Services."""

    nodes: int | Sequence[Node] = 3
    controllers: str = "*"
    services: Mapping[str, str] = field(default_factory=dict)
    # Whether `kube-system` has pods. With None, it is left as it is stored.
    system_pods: bool | None = None
    # Whether the Metrics API is served even before metrics-server is installed.
    metrics_api: bool = True
    # With these, containers really run.
    oci: OciOptions | None = None
    audit: AuditOptions | None = None
    # Whether these are the arguments of a `Cluster`, and not flags. Advice in errors differs by that.
    from_python: bool = False

    def __post_init__(self) -> None:
        check_services(self.services)


class ServerOptions(Struct, frozen=True, kw_only=True):
    """Where a standalone cluster keeps its data, and where it listens."""

    data_folder: Path
    store: str | EtcdOptions
    kubeconfig: Path | None
    address: str
    port: int | None
    # Further names for the server's certificate, besides the local ones and the address.
    tls_names: Sequence[str] = ()
    scripts: Sequence[Script] = ()
