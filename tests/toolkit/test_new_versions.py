"""Kubernetes may list a CRD's new version in discovery a moment before it serves that version's route."""

import kubeling
from kubeling.testing import Fault
from tests.toolkit.objects import definition, widget

GROUP = "late.test"


def test_an_object_in_a_version_that_is_not_routed_yet_is_tried_again():
    with kubeling.Cluster() as cluster:
        client = cluster.client()
        client.apply([definition(GROUP), widget(GROUP, "w")])
        cluster.inject(Fault(404), verb="patch", resource="widgets", times=1)
        client.apply([definition(GROUP, ("v1", "v2")), widget(GROUP, "w", "v2")])
        managers = client.get(f"widgets.{GROUP}/w")["metadata"]["managedFields"]
        assert [entry["apiVersion"] for entry in managers] == [f"{GROUP}/v2"]
