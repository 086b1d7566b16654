from kubeling._apiserver.registry.served_resources import ServedResources


def test_every_served_resource_has_its_declaration():
    for served in ServedResources():
        assert served.strategy.resource == served.resource
        assert (served.status is not None) == ("status" in served.subresources), served.resource
        assert (served.strategy.scale is not None) == ("scale" in served.subresources), served.resource
