"""ReplicaSets."""

from __future__ import annotations

from kubeling._apimachinery.resources import REPLICA_SETS
from kubeling._apis import workloads
from kubeling._apis.core.pod.defaults import POD_SPEC_DEFAULTS
from kubeling._apis.feature_gates import drop_disabled_fields
from kubeling._apis.strategy import StatusSubresource, Strategy
from kubeling._apis.validation.fields import FieldValidator
from kubeling._apis.validation.formats import not_negative

REPLICA_SET = Strategy(
    resource=REPLICA_SETS,
    defaults={**POD_SPEC_DEFAULTS, "ReplicaSetSpec": {"replicas": 1}},
    prepare_for_write=workloads.prepare_template,
    generation_follows=("spec",),
    rechecks_prefix=False,
    validate=(FieldValidator("spec", not_negative("replicas", "minReadySeconds"), workloads.replicated_template),),
    validate_update=(workloads.selector_is_immutable,),
    warnings=workloads.workload_warnings(),
    subresources=(StatusSubresource(prepare_for_write=drop_disabled_fields, validate=(workloads.replica_set_status,)),),
    scale=workloads.SCALE_BY_SELECTOR,
    columns=(*workloads.REPLICA_COLUMNS, workloads.SELECTOR),
)
