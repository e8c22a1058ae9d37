"""Each guard catches a fault that is planted for it, and that Renode alone would let pass."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drivewatch.codegen.errors import InputError
from drivewatch.hil.board import BOARDS, DEVICES, SHORTCUT, Memory, find_board
from drivewatch.hil.device import Device, FirmwareError
from drivewatch.hil.instructions import lacked_instructions
from drivewatch.hil.keywords import Bench
from drivewatch.hil.mpu import mpu_regions
from drivewatch.hil.networks import network_subject
from drivewatch.hil.qemu import qemu_target
from drivewatch.hil.verify import run_suites
from tests.hil.toys import COMPILERS, inverter, inverter_vector

IN_TOY = r"faulted at PC 0x\w+ \(toy\d+_run\+\w+\)"


def memory_faults(board):
    """Statements, and how each is reported. The first goes to the very ends of memory, and is sound."""
    flash, ram = board.flash, board.ram

    def word(address):
        return f"*(volatile int *){address:#x}u"

    def refused(address, place):
        if board.core == "cortex-m0plus":  # It has no fault status.
            return f"{IN_TOY}$"
        return f"{IN_TOY}, with CFSR .* the MPU refused, at {address:#010x}, {place}$"

    return {
        f"{word(ram.end - 4)} = {word(flash.end - 4)};": None,
        f"{word(ram.end)} = 0;": refused(ram.end, "past the end of RAM"),
        f"(void){word(ram.end)};": refused(ram.end, "past the end of RAM"),
        f"{word(ram.origin - 4)} = 0;": refused(ram.origin - 4, "below the stack"),
        f"{word(flash.origin + 0x8000)} = 0;": refused(flash.origin + 0x8000, "in flash"),
        f"(void){word(flash.end)};": refused(flash.end, "past the end of flash"),
        # The analysis sees four bytes. It comes last, as Renode cannot be reset after it.
        '__asm volatile("1: push {r0}\\n b 1b");': r"the stack overflowed its worst case of \d+ bytes",
    }


def toys(statements):
    return [inverter(f"toy{index}", extra=statement) for index, statement in enumerate(statements)]


def check(target, network, library, message):
    device, vector = Device(target), inverter_vector(network, library)
    if message is None:
        assert vector.first_difference(device.run(vector.stimulus)) is None
    else:
        with pytest.raises(FirmwareError, match=message):
            device.run(vector.stimulus)
    return device


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("nucleo-g071rb", "", ""),
        # 80 KiB and 1 KiB more need two regions, the first with unused eighths.
        ("nucleo-g474re", "bytes = 0x2_0000", "bytes = 0x1_4400"),
        ("nucleo-l552ze-q", "", ""),
    ],
    ids=["Armv6-M", "Armv7-M", "Armv8-M"],
)
def test_the_mpu_guards_the_stack_ram_and_flash_in_renode(in_renode, tmp_path, name, old, new):
    (path := tmp_path / "board.toml").write_text((BOARDS / f"{name}.toml").read_text().replace(old, new))
    board = find_board(str(path))
    networks = toys(faults := memory_faults(board))
    with in_renode(*networks, board=str(path)) as target:
        for library, message in enumerate(faults.values()):
            target._console.execute("machine Reset", f"cpu VectorTableOffset {board.flash.origin:#x}")
            assert check(target, networks[library], library, message).guarded


def strict_faults(core):
    def assembly(text):
        return f'__asm volatile("{text}" :: "l"(in + 1) : "r2", "r3");'

    def reported(cause):
        return IN_TOY if core == "cortex-m0plus" else f"{IN_TOY}.*: {cause}"

    faults = {assembly("mov r2, %0\\n ldm r2, {r2, r3}"): reported("an unaligned access")}
    if core == "cortex-m0plus":
        return faults | {assembly("ldr r2, [%0]"): IN_TOY, assembly(".inst.n 0xFB21, 0x0202"): IN_TOY}
    faults[assembly("ldrd r2, r3, [%0]")] = reported("an unaligned access")
    faults[assembly("movs r2, #0\\n udiv r3, r3, r2")] = reported("a division by zero")
    if core in ("cortex-m4", "cortex-m33"):
        faults[assembly(".inst.w 0xEE300B00")] = reported("an instruction that the core lacks")  # vadd.f64
    return faults


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55"])
def test_qemu_traps_what_silicon_would(qemu, build, core):
    board, has_mpu = find_board(f"qemu-{core}"), core != "cortex-m0plus"
    faults = strict_faults(core) | (memory_faults(board) if has_mpu else {})
    image = build(*(networks := toys(faults)), board=board.name)
    for library, message in enumerate(faults.values()):
        with qemu_target(image, board) as target:
            assert check(target, networks[library], library, message).guarded == has_mpu


WORDS = {
    "smlad": 0xFB21_0202,
    "sxtb16": 0xFA2F_F282,
    "qadd": 0xFA82_F282,
    "pkhbt": 0xEAC2_0202,
    "smulbb": 0xFB12_F202,
    "smmulr": 0xFB52_F212,
    "uhadd8": 0xFA82_F262,
    "udiv": 0xFBB2_F2F2,
    "smlal": 0xFBC2_2302,
    "vadd.f32": 0xEE30_0A00,
    "vmaxnm.f32": 0xFE80_0A00,
    "vadd.f64": 0xEE30_0B00,
    "lda": 0xE8D2_2FAF,
    "(unknown)": 0xF042_E001,  # dls
}
LACKED_BY_M33 = {"vadd.f64", "(unknown)"}


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("core", "lacked"),
    [
        ("cortex-m0plus", set(WORDS)),
        ("cortex-m3", set(WORDS) - {"udiv", "smlal"}),
        ("cortex-m4", {"vmaxnm.f32", "lda", *LACKED_BY_M33}),
        ("cortex-m7", {"lda", *LACKED_BY_M33}),
        ("cortex-m33", LACKED_BY_M33),
        ("cortex-m55", set()),
    ],
)
def test_just_the_instructions_that_a_core_lacks_are_found(build, compiler, core, lacked):
    halves = ", ".join(f"{word >> 16:#x}, {word & 0xFFFF:#x}" for word in WORDS.values())
    planted = f'__asm volatile(".inst.n {halves}"); big = (big << 40) / (big | 1);'
    image = build(inverter(helpers="volatile uint64_t big;", extra=planted), board=f"qemu-{core}", compiler=compiler)
    found = list(lacked_instructions(image, core))
    assert sorted(text.split()[0].strip("`") for text in found) == sorted(lacked)
    assert all("(toy_run+" in text for text in found)


def test_smlad_on_an_m3_fails_verification_even_where_it_never_runs(qemu, build):
    network = inverter(helpers="volatile int never;", extra='if (never) __asm volatile(".inst.w 0xFB210202");')
    image, identity = build(network, board="qemu-cortex-m3"), network_subject([network]).identity
    with qemu_target(image, find_board("qemu-cortex-m3")) as target:
        outcomes = run_suites(Bench(target, identity, image.checksums(), {"vector": inverter_vector(network)}))
    [failure] = (outcome for outcome in outcomes if not outcome.passed)
    assert failure.message.startswith("a cortex-m3 lacks `smlad r2, r1, r2, r0` at PC")


def allowed_spans(regions):
    """What Armv7-M makes of the registers."""
    for base, rasr in (region for region in regions if region[1] >> 24 & 7):
        size = 2 << (rasr >> 1 & 31)
        assert size >= 256
        assert base % size == 0
        yield from ((base + n * size // 8, base + (n + 1) * size // 8) for n in range(8) if not rasr >> 8 + n & 1)


@given(st.integers(0, 4096), st.integers(1, 4096), st.sampled_from([128, 1024, 4096]))
def test_the_regions_allow_a_boards_memories_and_no_byte_more(offset, size, unit):
    ram = Memory(origin=0x2000_0000 + offset * unit, bytes=size * unit)
    board = find_board("nucleo-g474re").model_copy(update={"ram": ram})
    try:
        spans = list(allowed_spans(mpu_regions(board)))
    except InputError:
        assert size > 512 or offset % 8 or size % 8 or offset > 512, "only awkward sizes need too many regions"
        return
    starts, ends = map(set, zip(*spans, strict=True))
    memories = board.flash, ram, DEVICES, SHORTCUT
    assert (starts - ends, ends - starts) == ({each.origin for each in memories}, {each.end for each in memories})
    assert sum(end - start for start, end in spans) == sum(each.bytes for each in memories)
