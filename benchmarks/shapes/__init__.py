"""Shapes of work in which many objects wait for, or depend on, one thing that changes again and again.

Each takes a cluster with no nodes and a size, and checks its own outcome. Most settle after every write, so that no
controller gains from seeing many events at once.
"""

from benchmarks.shapes import controllers, scheduling, toolkit, volumes

SHAPES = {
    "Volumes for waiting claims": volumes.volumes_for_waiting_claims,
    "Claims for free volumes": volumes.claims_for_free_volumes,
    "Claims that select their volumes": volumes.claims_that_select_their_volumes,
    "Claims for waiting pods": volumes.claims_for_waiting_pods,
    "Local volumes for waiting pods": volumes.local_volumes_for_waiting_pods,
    "Volumes provisioned for their pods": volumes.volumes_provisioned_for_their_pods,
    "One volume on every node": volumes.one_volume_on_every_node,
    "Pods in turn on shared volumes": volumes.pods_in_turn_on_shared_volumes,
    "Claims deleted among pods": volumes.claims_deleted_among_pods,
    "Unlike pods in turn on a full node": scheduling.unlike_pods_in_turn,
    "Unlike pods that fit nowhere": scheduling.unlike_pods_that_fit_nowhere,
    "Pods in turn for a device": scheduling.pods_in_turn_for_a_device,
    "Devices for waiting pods": scheduling.devices_for_waiting_pods,
    "Nodes for waiting pods": scheduling.nodes_for_waiting_pods,
    "Nodes for unlike pods": scheduling.nodes_for_unlike_pods,
    "Pods with unlike tolerations": scheduling.pods_with_unlike_tolerations,
    "Workloads with a pod too many": scheduling.workloads_with_a_pod_too_many,
    "Preemption on every node": scheduling.preemption_on_every_node,
    "A node for each new pod": scheduling.a_node_for_each_new_pod,
    "Pods pinned to nodes": scheduling.pods_pinned_to_nodes,
    "Affinity in many namespaces": scheduling.affinity_in_many_namespaces,
    "Pods under a quota": controllers.pods_under_a_quota,
    "Services of one release": controllers.services_of_one_release,
    "Pods of one Service": controllers.pods_of_one_service,
    "Workloads with budgets": controllers.workloads_with_budgets,
    "Pods of one budget": controllers.pods_of_one_budget,
    "Evictions among budgets": controllers.evictions_among_budgets,
    "Workloads with autoscalers": controllers.workloads_with_autoscalers,
    "Dependents of one owner": controllers.dependents_of_one_owner,
    "Held objects of a namespace": controllers.held_objects_of_a_namespace,
    "Held objects of a CRD": controllers.held_objects_of_a_crd,
    "Owners that orphan": controllers.owners_that_orphan,
    "Missing owners in many namespaces": controllers.missing_owners_in_many_namespaces,
    "Roles and bindings": controllers.roles_and_bindings,
    "Webhooks and policies": controllers.webhooks_and_policies,
    "Watchers of one label each": controllers.watchers_of_one_label_each,
    "Apply and prune": toolkit.apply_and_prune,
    "Wait for unused claims": toolkit.wait_for_unused_claims,
    "Scale with autoscalers": toolkit.scale_with_autoscalers,
    "Stop workloads": toolkit.stop_workloads,
    "Delete among stored data": toolkit.delete_among_stored_data,
}
