from contextlib import contextmanager

import pytest

from drivewatch.codegen.cores import find_core
from drivewatch.hil.board import find_board
from drivewatch.hil.build import build_firmware
from drivewatch.hil.networks import network_subject
from drivewatch.hil.renode.target import renode_target
from drivewatch.hil.toolchain import find_toolchain


@pytest.fixture
def build(tmp_path_factory):
    def build(*networks, board="nucleo-g474re", compiler=find_toolchain):
        found = find_board(board)
        folder = tmp_path_factory.mktemp("a build")
        return build_firmware(folder, network_subject(networks), found, compiler(find_core(found.core)))

    return build


@pytest.fixture
def in_renode(build):
    @contextmanager
    def in_renode(*networks, board="nucleo-g474re"):
        with renode_target(build(*networks, board=board), find_board(board)) as target:
            yield target

    return in_renode
