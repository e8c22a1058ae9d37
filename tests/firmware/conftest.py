from functools import cache

import pytest

from drivewatch.hil.sources import FIRMWARE
from tests.firmware.monitors import bundle_of
from tests.firmware.programs import HERE, SANITIZED, run, write_library


@pytest.fixture(scope="session")
def on_host(tmp_path_factory):
    @cache
    def on_host(front_end):
        folder, bundle = tmp_path_factory.mktemp("host"), bundle_of(front_end)
        (folder / "subject.c").write_text(write_library(folder / "library", bundle).subject.adapter)
        sources = [*folder.rglob("*.c"), HERE / "host_application.c", FIRMWARE / "app/guard.c"]
        run(*SANITIZED, "-isystem", FIRMWARE / "app", *sources, "-o", folder / "program")
        return bundle.monitor, folder / "program"

    return on_host
