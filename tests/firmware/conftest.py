from functools import cache

import pytest

from tests.firmware.monitors import bundle_of
from tests.firmware.programs import host_program


@pytest.fixture(scope="session")
def on_host(tmp_path_factory):
    @cache
    def on_host(front_end):
        bundle = bundle_of(front_end)
        return bundle.monitor, host_program(tmp_path_factory.mktemp("host"), bundle)

    return on_host
