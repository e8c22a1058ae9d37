import numpy as np
import pytest

from drivewatch.codegen.cores import CORES
from drivewatch.hil.device import FirmwareError
from drivewatch.hil.networks import run_in_qemu
from tests.hil.toys import COMPILERS, examples, inverter

pytestmark = pytest.mark.usefixtures("qemu")


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("cpu", CORES)
def test_several_networks_share_an_image_on_every_core(cpu, compiler):
    divides = {"helpers": "volatile uint64_t big = 7;", "extra": "big = (big << 40) / (big | 1);"}
    cases = [(network, examples(network)) for network in (inverter("small", 3, **divides), inverter("large", 5001))]
    results = run_in_qemu(cases, cpu, toolchain=compiler(CORES[cpu]))
    for (_, [given]), [returned] in zip(cases, results, strict=True):
        np.testing.assert_array_equal(returned, ~given)


@pytest.mark.parametrize(
    ("cpu", "planted", "message"),
    [
        ("m4", "out[40] = 0;", "wrote outside its memory, at offset 80"),
        ("m4", "*(in - 1) = 0;", "wrote outside its memory, at offset -1"),
        ("m4", "return 3;", "returned status 3"),
        ("m55", "for (;;) {}", r"hangs at PC .* \(toy_run\+"),
    ],
    ids=["past the end", "before the start", "status", "hang"],
)
def test_a_planted_fault_is_named(cpu, planted, message):
    network = inverter(extra=planted)
    with pytest.raises(FirmwareError, match=f"toy: .*{message}"):
        run_in_qemu([(network, examples(network))], cpu)


def test_the_arena_holds_garbage():
    network = inverter(extra="for (int i = 0; i < 40; i++) out[i] = kept[i];")
    source = network.files["toy.c"].replace("in + 40;", "in + 40, kept[40]; __builtin_memcpy(kept, out, 40);")
    network.files["toy.c"] = source
    [[left]] = run_in_qemu([(network, examples(network, count=1))], "m4")
    assert len(np.unique(left)) > 20
