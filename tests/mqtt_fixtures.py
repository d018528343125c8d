"""The zone and the gateways that the tests of one conformance module share."""

import pytest
from mqtt_packets import Site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("zone")) as site:
        yield site


@pytest.fixture(scope="module")
def gateway(site):
    return site.gateway()


@pytest.fixture(scope="module")
def guarded(site):
    return site.guarded_gateway()
