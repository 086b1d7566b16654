# The conformance tests of Kubernetes 1.34 whose names the suite of 1.20 lacks. None of them is run here.
# Each has the scenarios that record its behaviour from Kubernetes, or else the reason why none does.
# `tests` are further tests of that behaviour, which have no recording.

API priority and fairness should support FlowSchema API operations:
  scenarios:
    - lifecycles.from_create_to_delete_collection
    - lifecycles.status_is_patched_and_updated
API priority and fairness should support PriorityLevelConfiguration API operations:
  scenarios:
    - lifecycles.from_create_to_delete_collection
    - lifecycles.status_is_patched_and_updated
AdmissionWebhook should be able to create and update mutating webhook configurations with match conditions:
  scenarios:
    - admission_conditions.match_conditions_are_compiled_and_stored
AdmissionWebhook should be able to create and update validating webhook configurations with match conditions:
  scenarios:
    - admission_conditions.match_conditions_are_compiled_and_stored
"AdmissionWebhook should mutate everything except 'skip-me' configmaps":
  scenarios:
    - admission_conditions.a_condition_exempts_one_object_from_mutation
AdmissionWebhook should reject mutating webhook configurations with invalid match conditions:
  scenarios:
    - admission_conditions.match_conditions_are_compiled_and_stored
AdmissionWebhook should reject validating webhook configurations with invalid match conditions:
  scenarios:
    - admission_conditions.match_conditions_are_compiled_and_stored
AggregatedDiscovery should support aggregated discovery interface:
  scenarios:
    - custom_fields.aggregated_discovery_has_every_kind
AggregatedDiscovery should support aggregated discovery interface for CRDs:
  scenarios:
    - custom_fields.aggregated_discovery_has_every_kind
AggregatedDiscovery should support raw aggregated discovery endpoint Accept headers:
  scenarios:
    - custom_fields.aggregated_discovery_has_every_kind
AggregatedDiscovery should support raw aggregated discovery request for CRDs:
  scenarios:
    - custom_fields.aggregated_discovery_has_every_kind
CustomResourceFieldSelectors CustomResourceFieldSelectors MUST list and watch custom resources matching the field selector:
  scenarios:
    - custom_fields.each_version_has_its_own_selectable_fields
Discovery should locate the groupVersion and a resource within each APIGroup:
  scenarios:
    - custom_fields.aggregated_discovery_has_every_kind
    - discovery.groups_and_resources
FieldValidation should create/apply a CR with unknown fields for CRD with no validation schema:
  scenarios:
    - custom_fields.strict_without_a_schema
FieldValidation should create/apply a valid CR for CRD with validation schema:
  scenarios:
    - custom_fields.strict_apply
FieldValidation should create/apply an invalid CR with extra properties for CRD with validation schema:
  scenarios:
    - custom_fields.strict_apply
FieldValidation should detect duplicates in a CR when preserving unknown fields:
  scenarios:
    - custom_fields.strict_apply
FieldValidation should detect unknown and duplicate fields of a typed object:
  scenarios:
    - request_corners.strict_errors_in_document_order
FieldValidation should detect unknown metadata fields in both the root and embedded object of a CR:
  scenarios:
    - custom_fields.strict_apply
FieldValidation should detect unknown metadata fields of a typed object:
  scenarios:
    - custom_fields.strict_without_a_schema
Namespaces should apply a finalizer to a Namespace:
  scenarios:
    - foreign_writes.finalizers_of_a_live_namespace
Namespaces should apply an update to a Namespace:
  scenarios:
    - lifecycles.from_create_to_delete_collection
Namespaces should apply changes to a namespace status:
  scenarios:
    - lifecycles.status_is_patched_and_updated
OrderedNamespaceDeletion namespace deletion should delete pod first:
  scenarios:
    - namespace_corners.a_held_pod_is_reported_while_the_rest_waits
ResourceQuota should apply changes to a resourcequota status:
  scenarios:
    - lifecycles.status_is_patched_and_updated
    - foreign_writes.quota_status_is_put_back
ResourceQuota should manage the lifecycle of a ResourceQuota:
  scenarios:
    - lifecycles.from_create_to_delete_collection
Servers with support for API chunking should return chunks of results for list calls:
  scenarios:
    - listing.pages
    - listing.pages_share_one_snapshot
Servers with support for API chunking should support continue listing from the last key if the original version has been compacted away, though the list is inconsistent:
  tests:
    - tests/apiserver/test_compaction.py::test_a_continue_token_expires_by_the_clock_and_gives_one_to_go_on_from
  reason: A token lasts for minutes, so the test advances the clock.
ValidatingAdmissionPolicy should allow expressions to refer variables.:
  scenarios:
    - admission_conditions.policy_on_workloads
ValidatingAdmissionPolicy should support ValidatingAdmissionPolicy API operations:
  scenarios:
    - lifecycles.from_create_to_delete_collection
    - lifecycles.status_is_patched_and_updated
ValidatingAdmissionPolicy should support ValidatingAdmissionPolicyBinding API operations:
  scenarios:
    - lifecycles.from_create_to_delete_collection
ValidatingAdmissionPolicy should validate against a Deployment:
  scenarios:
    - admission_conditions.policy_on_workloads
ControllerRevision should manage the lifecycle of a ControllerRevision:
  scenarios:
    - foreign_writes.daemon_set_is_given_a_twin_revision
CronJob should not schedule jobs when suspended:
  scenarios:
    - batch_policies.runs_overlap_until_suspended
CronJob should not schedule new jobs when ForbidConcurrent:
  scenarios:
    - cronjobs.forbid
CronJob should replace jobs when ReplaceConcurrent:
  scenarios:
    - cronjobs.replace
CronJob should schedule multiple jobs concurrently:
  scenarios:
    - batch_policies.runs_overlap_until_suspended
CronJob should support CronJob API operations:
  scenarios:
    - lifecycles.from_create_to_delete_collection
    - lifecycles.status_is_patched_and_updated
Daemon set should list and delete a collection of DaemonSets:
  scenarios:
    - lifecycles.from_create_to_delete_collection
Daemon set should verify changes to a daemon set status:
  scenarios:
    - lifecycles.status_is_patched_and_updated
    - lifecycles.controllers_keep_a_foreign_condition
Deployment Deployment should have a working scale subresource:
  scenarios:
    - lifecycles.scale_of_each_workload
Deployment should validate Deployment Status endpoints:
  scenarios:
    - lifecycles.status_is_patched_and_updated
    - lifecycles.controllers_keep_a_foreign_condition
DisruptionController Listing PodDisruptionBudgets for all namespaces should list and delete a collection of PodDisruptionBudgets:
  scenarios:
    - lifecycles.from_create_to_delete_collection
DisruptionController should block an eviction until the PDB is updated to allow it:
  scenarios:
    - foreign_writes.budget_counts_a_pod_marked_as_disrupted
    - pods.eviction_spends_the_budget
DisruptionController should create a PodDisruptionBudget:
  scenarios:
    - lifecycles.from_create_to_delete_collection
DisruptionController should observe PodDisruptionBudget status updated:
  scenarios:
    - pods.eviction_spends_the_budget
DisruptionController should update/patch PodDisruptionBudget status:
  scenarios:
    - lifecycles.status_is_patched_and_updated
    - foreign_writes.budget_counts_a_pod_marked_as_disrupted
Job should allow to use a pod failure policy to ignore failure matching on DisruptionTarget condition:
  scenarios:
    - batch_policies.an_eviction_is_no_failure
Job should allow to use the pod failure policy on exit code to fail the job early:
  scenarios:
    - jobs.pod_failure_policy
Job should apply changes to a job status:
  scenarios:
    - lifecycles.status_is_patched_and_updated
    - batch_policies.a_running_job_keeps_a_foreign_condition
Job should create pods for an Indexed job with completion indexes and specified hostname:
  scenarios:
    - jobs.indexed
Job should execute all indexes despite some failing when using backoffLimitPerIndex:
  scenarios:
    - job_corners.limit_per_index
Job should manage the lifecycle of a job:
  scenarios:
    - lifecycles.from_create_to_delete_collection
Job should mark indexes as failed when the FailIndex action is matched in podFailurePolicy:
  scenarios:
    - job_corners.limit_per_index
Job should terminate job execution when the number of failed indexes exceeds maxFailedIndexes:
  scenarios:
    - job_corners.too_many_failed_indexes
Job with successPolicy should succeeded when all indexes succeeded:
  scenarios:
    - batch_policies.success_by_every_index
Job with successPolicy succeededCount rule should succeeded even when some indexes remain pending:
  scenarios:
    - batch_policies.success_by_a_count
Job with successPolicy succeededIndexes rule should succeeded even when some indexes remain pending:
  scenarios:
    - batch_policies.success_by_an_index
ReplicaSet Replace and Patch tests:
  scenarios:
    - lifecycles.from_create_to_delete_collection
    - lifecycles.scale_of_each_workload
ReplicaSet Replicaset should have a working scale subresource:
  scenarios:
    - lifecycles.scale_of_each_workload
ReplicaSet should list and delete a collection of ReplicaSets:
  scenarios:
    - lifecycles.from_create_to_delete_collection
ReplicaSet should validate Replicaset Status endpoints:
  scenarios:
    - lifecycles.status_is_patched_and_updated
    - lifecycles.controllers_keep_a_foreign_condition
ReplicationController should get and update a ReplicationController scale:
  scenarios:
    - lifecycles.scale_of_each_workload
StatefulSet Basic StatefulSet functionality should list, patch and delete a collection of StatefulSets:
  scenarios:
    - lifecycles.from_create_to_delete_collection
StatefulSet Basic StatefulSet functionality should validate Statefulset Status endpoints:
  scenarios:
    - lifecycles.status_is_patched_and_updated
    - lifecycles.controllers_keep_a_foreign_condition
Conformance Tests should have at least two untainted nodes:
  reason: It checks how a cluster was set up, and no behaviour. A cluster has three nodes by default.
ServiceAccounts ServiceAccountIssuerDiscovery should support OIDC discovery of service account issuer:
  scenarios:
    - tokens.openid_documents
    - running_in_a_cluster.a_projected_token_names_the_published_issuer_and_key
ServiceAccounts should create a serviceAccountToken and ensure a successful TokenReview:
  scenarios:
    - tokens.request_and_review
ServiceAccounts should guarantee kube-root-ca.crt exist in any namespace:
  scenarios:
    - foreign_writes.root_certificate_is_put_back
ServiceAccounts should update a ServiceAccount:
  scenarios:
    - lifecycles.from_create_to_delete_collection
SubjectReview should support SubjectReview API operations:
  scenarios:
    - admission_conditions.reviews_agree_with_a_service_accounts_requests
Kubectl logs logs should be able to retrieve and filter logs:
  reason: The suite of 1.20 has it under another name.
Events should manage the lifecycle of an event:
  scenarios:
    - lifecycles.from_create_to_delete_collection
    - foreign_writes.event_is_given_a_series
EndpointSlice should create Endpoints and EndpointSlices for Pods matching a Service:
  scenarios:
    - networking.named_target_port
    - endpoint_corners.deleted_endpoints_come_back
EndpointSlice should create and delete Endpoints and EndpointSlices for a Service with a selector specified:
  scenarios:
    - networking.service_life
EndpointSlice should have Endpoints and EndpointSlices pointing to API Server:
  scenarios:
    - states_of_foreign_writes.the_api_server_has_endpoints_of_both_kinds
EndpointSlice should support a Service with multiple endpoint IPs specified in multiple EndpointSlices:
  scenarios:
    - running_in_a_cluster.each_port_has_a_slice_of_its_own
EndpointSlice should support a Service with multiple ports specified in multiple EndpointSlices:
  scenarios:
    - running_in_a_cluster.each_port_has_a_slice_of_its_own
EndpointSlice should support creating EndpointSlice API operations:
  scenarios:
    - lifecycles.from_create_to_delete_collection
EndpointSliceMirroring should mirror a custom Endpoints resource through create update and delete:
  scenarios:
    - networking.own_endpoints_are_mirrored
    - endpoint_corners.a_mirror_follows_an_update
HostPort validates that there is no conflict between pods with same hostPort but different hostIP and protocol:
  scenarios:
    - placement.host_ports_differ_by_address_or_protocol
  tests:
    - tests/oci/network/test_shared_ports.py::test_pods_share_a_host_port_by_address_and_protocol
Proxy version v1 A set of valid responses are returned for both pod and service Proxy:
  scenarios:
    - running_streams.proxy_requests
    - running_streams.proxy_responses
    - states_of_streams.proxy_targets
Proxy version v1 A set of valid responses are returned for both pod and service ProxyWithPath:
  scenarios:
    - running_streams.proxy_requests
    - running_streams.proxy_responses
ServiceCIDR and IPAddress API should support IPAddress API operations:
  scenarios:
    - lifecycles.from_create_to_delete_collection
ServiceCIDR and IPAddress API should support ServiceCIDR API operations:
  scenarios:
    - lifecycles.from_create_to_delete_collection
    - lifecycles.status_is_patched_and_updated
Services should complete a service status lifecycle:
  scenarios:
    - lifecycles.status_is_patched_and_updated
Services should delete a collection of services:
  scenarios:
    - lifecycles.from_create_to_delete_collection
Services should serve endpoints on same port and different protocols:
  tests:
    - tests/oci/network/test_shared_ports.py::test_a_services_port_serves_the_protocols_that_it_lists_now
  reason: The real node's only image cannot speak UDP.
ConfigMap should be consumable as environment variable names with various prefixes:
  scenarios:
    - running_in_a_cluster.any_printable_prefix_and_the_hosts_addresses
"Containers should be able to override the image's default arguments (container cmd)":
  reason: The suite of 1.20 has it under another name.
"Containers should be able to override the image's default command (container entrypoint)":
  reason: The suite of 1.20 has it under another name.
"Containers should be able to override the image's default command and arguments":
  reason: The suite of 1.20 has it under another name.
Containers should use the image defaults if command and args are blank:
  reason: The suite of 1.20 has it under another name.
Downward API should provide hostIPs as an env var:
  scenarios:
    - running_in_a_cluster.any_printable_prefix_and_the_hosts_addresses
Ephemeral Containers should update the ephemeral containers in an existing pod:
  scenarios:
    - states_of_foreign_writes.a_second_ephemeral_container_is_added_by_an_update
Ephemeral Containers will start an ephemeral container in an existing pod:
  scenarios:
    - states_of_foreign_writes.a_second_ephemeral_container_is_added_by_an_update
    - running_streams.debug
Kubelet when scheduling an agnhost Pod with hostAliases should write entries to /etc/hosts:
  scenarios:
    - running_network.hosts_and_resolv_conf
Node Lifecycle should run through the lifecycle of a node:
  scenarios:
    - lifecycles.from_create_to_delete_collection
PodTemplates should replace a pod template:
  scenarios:
    - lifecycles.from_create_to_delete_collection
Pods should patch a pod status:
  scenarios:
    - states_of_foreign_writes.status_is_patched
"Probing container should *not* be restarted with a GRPC liveness probe":
  tests:
    - tests/oci/runtime/test_pods.py::test_grpc_probes_ask_a_real_server
  reason: The real node's only image has no gRPC server.
Probing container should be restarted with a GRPC liveness probe:
  scenarios:
    - running_in_a_cluster.an_unanswered_grpc_probe_restarts_the_container
RuntimeClass should reject a Pod requesting a deleted RuntimeClass:
  scenarios:
    - placement.overhead_of_a_runtime_class_takes_room
RuntimeClass should reject a Pod requesting a non-existent RuntimeClass:
  scenarios:
    - plugins.runtime_class
RuntimeClass should schedule a Pod requesting a RuntimeClass and initialize its Overhead:
  scenarios:
    - placement.overhead_of_a_runtime_class_takes_room
RuntimeClass should schedule a Pod requesting a RuntimeClass without PodOverhead:
  scenarios:
    - placement.overhead_of_a_runtime_class_takes_room
Secrets should be consumable as environment variable names variable names with various prefixes:
  scenarios:
    - running_in_a_cluster.any_printable_prefix_and_the_hosts_addresses
Security Context should support container.SecurityContext.RunAsUser And container.SecurityContext.RunAsGroup:
  scenarios:
    - running_containers.users_and_groups
Security Context should support pod.Spec.SecurityContext.RunAsUser And pod.Spec.SecurityContext.RunAsGroup:
  scenarios:
    - running_containers.users_and_groups
Sysctls should reject invalid sysctls:
  scenarios:
    - placement.inline_volumes_and_names_of_sysctls
Sysctls should support sysctls:
  scenarios:
    - running_containers.sysctls_and_host_name
LimitRange should list, patch and delete a LimitRange by collection:
  scenarios:
    - lifecycles.from_create_to_delete_collection
SchedulerPreemption validates pod disruption condition is added to the preempted pod:
  scenarios:
    - placement.a_preempted_pod_is_told_why
CSIInlineVolumes should run through the lifecycle of a CSIDriver:
  scenarios:
    - lifecycles.from_create_to_delete_collection
CSIInlineVolumes should support CSIVolumeSource in Pod API:
  scenarios:
    - placement.inline_volumes_and_names_of_sysctls
CSINodes CSI Conformance should run through the lifecycle of a csinode:
  scenarios:
    - lifecycles.from_create_to_delete_collection
CSIStorageCapacity should support CSIStorageCapacities API operations:
  scenarios:
    - lifecycles.from_create_to_delete_collection
"ConfigMap should be immutable if `immutable` field is set":
  scenarios:
    - kinds.immutable_data
PersistentVolumes CSI Conformance should apply changes to a pv/pvc status:
  scenarios:
    - lifecycles.status_is_patched_and_updated
PersistentVolumes CSI Conformance should run through the lifecycle of a PV and a PVC:
  scenarios:
    - lifecycles.from_create_to_delete_collection
"Secrets should be immutable if `immutable` field is set":
  scenarios:
    - kinds.immutable_data
StorageClasses CSI Conformance should run through the lifecycle of a StorageClass:
  scenarios:
    - lifecycles.from_create_to_delete_collection
VolumeAttachment Conformance should apply changes to a volumeattachment status:
  scenarios:
    - lifecycles.status_is_patched_and_updated
    - states_of_foreign_writes.a_foreign_attachment_is_left_alone
VolumeAttachment Conformance should run through the lifecycle of a VolumeAttachment:
  scenarios:
    - lifecycles.from_create_to_delete_collection
    - states_of_foreign_writes.a_foreign_attachment_is_left_alone
