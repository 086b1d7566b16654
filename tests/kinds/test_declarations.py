from kubeling._registry.catalog import Catalog


def test_every_served_resource_has_its_declaration():
    for served in Catalog():
        assert served.strategy.resource == served.resource
        assert (served.status is not None) == ("status" in served.subresources), served.resource
        assert (served.strategy.scale is not None) == ("scale" in served.subresources), served.resource
