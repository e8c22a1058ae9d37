"""A debug probe and a chip for pyOCD to talk to, at the level of the debug port's and access ports' registers.

All of pyOCD above its probe drivers runs: discovery, the part's own driver, and its flash algorithm, which Unicorn
executes against a model of the flash controller. The models hold what those need of the manuals, and no timing.
"""

import struct
import zipfile
from collections import defaultdict
from functools import partial

from pyocd.core.exceptions import TransferFaultError
from pyocd.probe.aggregator import PROBE_CLASSES
from pyocd.probe.debug_probe import DebugProbe
from pyocd.target import TARGET
from pyocd.target.builtin import BUILTIN_TARGETS
from unicorn import UC_ARCH_ARM, UC_HOOK_INTR, UC_MODE_MCLASS, UC_MODE_THUMB, Uc, arm_const

from drivewatch.codegen.cores import CORES
from drivewatch.hil.probe import USB_PROBES
from drivewatch.hil.toolchain import find_toolchain

RAM, RAM_BYTES, ROM_TABLE, SCS = 0x2000_0000, 0x2_0000, 0xE00F_F000, 0xE000_E000
CPUID, AIRCR, DHCSR, DCRSR, DCRDR, DEMCR = (SCS + offset for offset in (0xD00, 0xD0C, 0xDF0, 0xDF4, 0xDF8, 0xDFC))
C_HALT, S_REGRDY, S_HALT = 2, 1 << 16, 1 << 17
CORE_REGISTERS = [
    getattr(arm_const, f"UC_ARM_REG_{name}") for name in [*(f"R{n}" for n in range(13)), "SP", "LR", "PC"]
]


def _component(address, kind, part):
    """The identification registers of one of Arm's CoreSight components."""
    octets = [4, 0, 0, 0, part & 0xFF, 0xB0 | part >> 8, 0x0B, 0, 0x0D, kind << 4, 0x05, 0xB1]
    return {address + 0xFD0 + 4 * index: octet for index, octet in enumerate(octets)}


class Chip:
    """A Cortex-M4 with the flash controller of an nRF52."""

    NVMC = 0x4001_E000

    def __init__(self, board, identity=None, sector_bytes=None):
        self.origin, self.flash = board.flash.origin, bytearray(b"\xff" * board.flash.bytes)
        self.sector_bytes = sector_bytes or board.sectors[0].bytes
        self.words = defaultdict(int, {CPUID: 0x410F_C241, ROM_TABLE: (SCS - ROM_TABLE) % 2**32 | 3})
        self.words |= _component(ROM_TABLE, 1, 0x4C4) | _component(SCS, 14, 0x00C)
        self.words |= {register.address: register.value for register in board.flashing.part} | (identity or {})
        self.pages = {address >> 12 for address in self.words} | {0x1000_1}
        self.erased, self.mass_erases, self.halts, self.resets = [], 0, 0, 0
        self.halted = self.locked = self.read_protected = self.in_reset = False
        self.stuck_at = None
        """An address at which no bit can be programmed."""
        self.core = Uc(UC_ARCH_ARM, UC_MODE_THUMB | UC_MODE_MCLASS)
        self.core.mem_map(RAM, RAM_BYTES)
        self.core.hook_add(UC_HOOK_INTR, self._breakpoint)
        for start, size in ((self.origin, len(self.flash)), (0x4000_0000, 0x2000_0000), (0xE000_0000, 0x10_0000)):
            self.core.mmio_map(start, size, self._core_reads, start, self._core_writes, start)

    @property
    def untouched(self):
        return not (self.erased or self.mass_erases or self.resets or self.halted)

    def at(self, address, size):
        return bytes(self.flash[address - self.origin :][:size])

    def preload(self, address, content):
        self.flash[address - self.origin : address - self.origin + len(content)] = content

    def erase(self, address):
        self.erased.append(address := address - address % self.sector_bytes)
        self.preload(address, b"\xff" * self.sector_bytes)

    def mass_erase(self):
        self.preload(self.origin, b"\xff" * len(self.flash))
        self.mass_erases, self.locked = self.mass_erases + 1, False

    def reset(self):
        self.resets += 1
        self.halted = bool(self.words[DEMCR] & 1)
        self.core.reg_write(arm_const.UC_ARM_REG_PC, self.origin)

    def read(self, address, size):
        offset = address - self.origin
        if self.locked or (self.read_protected and address < RAM):
            raise TransferFaultError(fault_address=address)
        if 0 <= offset < len(self.flash):
            return int.from_bytes(self.flash[offset : offset + size], "little")
        if RAM <= address < RAM + RAM_BYTES:
            return int.from_bytes(self.core.mem_read(address, size), "little")
        if address == DHCSR:
            return self.words[DHCSR] & 1 | S_REGRDY | self.halted * (C_HALT | S_HALT)
        if address < 0x4000_0000 and address >> 12 not in self.pages:
            raise TransferFaultError(fault_address=address)
        return 1 if address == self.NVMC + 0x400 else self.words[address]

    def write(self, address, size, value):
        if self.locked:
            raise TransferFaultError(fault_address=address)
        if 0 <= address - self.origin < len(self.flash):
            if self.programming and address != self.stuck_at:
                self.preload(address, (self.read(address, size) & value).to_bytes(size, "little"))
        elif RAM <= address < RAM + RAM_BYTES:
            self.core.mem_write(address, value.to_bytes(size, "little"))
        else:
            self.words[address] = value
            self.debug_write(address, value)
            self.controller_write(address, value)

    @property
    def programming(self):
        return self.words[self.NVMC + 0x504] == 1

    def controller_write(self, address, value):
        if self.words[self.NVMC + 0x504] == 2 and address == self.NVMC + 0x508:
            self.erase(value)
        elif self.words[self.NVMC + 0x504] == 2 and address == self.NVMC + 0x50C:
            self.mass_erase()

    def debug_write(self, address, value):
        if address == AIRCR and value & 4:
            self.reset()
        elif address == DCRSR and (number := value & 0x7F) < len(CORE_REGISTERS):
            if value >> 16:
                self.core.reg_write(CORE_REGISTERS[number], self.words[DCRDR])
            self.words[DCRDR] = self.core.reg_read(CORE_REGISTERS[number])
        elif address == DCRSR:
            self.words[DCRDR] = 1 << 24  # The status register, in Thumb state.
        elif address == DHCSR and value & C_HALT:
            self.halted, self.halts = True, self.halts + 1
        elif address == DHCSR and self.halted:
            self.halted = False
            if (start := self.core.reg_read(arm_const.UC_ARM_REG_PC)) >= RAM:  # Firmware is not run.
                self.core.emu_start(start | 1, 0, timeout=10_000_000)

    def _breakpoint(self, core, *_):
        self.halted = True
        core.emu_stop()

    def _core_reads(self, _, offset, size, start):
        return self.read(start + offset, size)

    def _core_writes(self, _, offset, size, value, start):
        self.write(start + offset, size, value)


class H7Chip(Chip):
    """With the flash controller of an STM32H7's two banks."""

    CONTROL = (0x5200_200C, 0x5200_210C)
    PG, SER, BER, START = 2, 4, 8, 0x80

    @property
    def programming(self):
        return any(self.words[address] & self.PG for address in self.CONTROL)

    def controller_write(self, address, value):
        if address in self.CONTROL and value & self.START:
            self.words[address] &= ~self.START
            if value & self.BER:
                self.mass_erase()
            elif value & self.SER:
                self.erase(self.origin + (8 * self.CONTROL.index(address) + (value >> 8 & 7)) * self.sector_bytes)
        elif address - 8 in self.CONTROL:  # Clears flags, and reads as zero.
            self.words[address] = 0


class Probe(DebugProbe):
    """Access port 0 reaches the chip's bus. Port 1 is an nRF52's CTRL-AP, which can erase a locked chip."""

    vendor_name, product_name = "Mock", "probe"
    unique_id = wire_protocol = is_open = None
    supported_wire_protocols = (DebugProbe.Protocol.DEFAULT, DebugProbe.Protocol.SWD)
    capabilities = frozenset([DebugProbe.Capability.MANAGED_AP_SELECTION])

    def __init__(self, serial, chip):
        super().__init__()
        self.unique_id, self.chip, self.openings, self._control, self._address = serial, chip, 0, 0, 0

    def open(self):
        self.is_open, self.openings = True, self.openings + 1

    def close(self):
        self.is_open = False

    def connect(self, protocol=None):
        self.wire_protocol = DebugProbe.Protocol.SWD

    def disconnect(self):
        self.wire_protocol = None

    def set_clock(self, frequency):
        pass

    def assert_reset(self, asserted):
        if self.chip.in_reset and not asserted:
            self.chip.reset()
        self.chip.in_reset = bool(asserted)

    def is_reset_asserted(self):
        return self.chip.in_reset

    def read_dp(self, addr, now=True):
        return _answer(0x2BA0_1477 if addr == 0 else self._power | self._power << 1, now)

    _power = 0

    def write_dp(self, addr, data):
        if addr == 4:
            self._power = data & 0x5000_0000

    def read_ap(self, addr, now=True):
        if addr == 0xC:
            address, size = self._access()
            return _answer(self.chip.read(address, size) << 8 * (address % 4), now)
        bus = {0: self._control | (0 if self.chip.locked else 0x40), 4: self._address, 0xF8: ROM_TABLE | 3}
        registers = bus | {0xFC: 0x2477_0011, 0x0100_00FC: 0x0288_0000, 0x0100_000C: int(not self.chip.locked)}
        return _answer(registers.get(addr, 0), now)

    def write_ap(self, addr, data):
        if addr == 0:
            self._control = data
        elif addr == 4:
            self._address = data
        elif addr == 0xC:
            address, size = self._access()
            self.chip.write(address, size, data >> 8 * (address % 4) & 256**size - 1)
        elif (addr, data) == (0x0100_0004, 1):
            self.chip.mass_erase()

    def read_ap_multiple(self, addr, count=1, now=True):
        return _answer([self.read_ap(addr) for _ in range(count)], now)

    def write_ap_multiple(self, addr, values):
        for value in values:
            self.write_ap(addr, value)

    def _access(self):
        address, size = self._address, 1 << (self._control & 3)
        self._address += size * (self._control >> 4 & 1)
        return address, size


def _answer(value, now):
    return value if now else lambda: value


_ALGORITHM = """
#define NVMC(offset) (*(volatile unsigned *)(0x4001E000 + offset))
int Init(void) { return 0; }
int UnInit(void) { return NVMC(0x504) = 0; }
int EraseChip(void) { NVMC(0x504) = 2, NVMC(0x50C) = 1; return 0; }
int EraseSector(unsigned address) { NVMC(0x504) = 2, NVMC(0x508) = address; return 0; }
int ProgramPage(volatile unsigned *to, int bytes, const unsigned *from)
{
    for (NVMC(0x504) = 1; bytes > 0; bytes -= 4)
        *to++ = *from++;
    return 0;
}
int system_reset(void) __attribute__((alias("Init")));
"""
_SCRIPT = "SECTIONS { PrgCode 0 : { KEEP(*(.text*)) } DevDscr : { KEEP(*(.rodata*)) } /DISCARD/ : { *(.ARM.exidx*) } }"
_DESCRIPTION = """<package schemaVersion="1.7.2"><vendor>Mock</vendor><name>Mock_DFP</name>
<releases><release version="1.0.0"/></releases><devices><family Dfamily="Mock" Dvendor="Mock:0">
<processor Dcore="Cortex-M4"/><debug/><device Dname="{name}">
<memory name="Flash" access="rx" start="{flash.origin:#x}" size="{flash.bytes:#x}" default="1" startup="1"/>
<memory name="RAM" access="rwx" start="0x20000000" size="0x8000" default="1"/>
<algorithm name="mock.FLM" start="{flash.origin:#x}" size="{flash.bytes:#x}" default="1"/>
</device></family></devices></package>"""


def write_pack(folder, board, sector_bytes):
    """A CMSIS pack under the name of the board's part, with an algorithm for `Chip`. It is not its maker's."""
    fields = (0x101, b"mock", 1, board.flash.origin, board.flash.bytes, 1024, 0, 0xFF, 100, 100, sector_bytes, 0)
    device = struct.pack("<H128sHLLLLBxxxLLLL", *fields) + b"\xff" * 8
    (folder / "mock.c").write_text(f"{_ALGORITHM}const char FlashDevice[] = {{{', '.join(map(str, device))}}};")
    (folder / "mock.ld").write_text(_SCRIPT)
    toolchain = find_toolchain(CORES["cortex-m4"])
    toolchain.compile(folder / "mock.c", folder / "mock.o")
    toolchain.link(folder, "mock.ld", ["./mock.o"], folder / "mock.FLM")
    with zipfile.ZipFile(folder / "mock.pack", "w") as pack:
        pack.write(folder / "mock.FLM", "mock.FLM")
        pack.writestr("Mock.Mock_DFP.pdsc", _DESCRIPTION.format(name=board.flashing.target.upper(), flash=board.flash))
    return folder / "mock.pack"


def attach(monkeypatch, folder, **chips):
    """Make these chips, by their probes' serial numbers, all that is on USB, for a user with no packs or records."""
    probes = [Probe(serial, chip) for serial, chip in chips.items()]
    for kind, driver in PROBE_CLASSES.items():
        # Any other kind could reach the network.
        listing = partial(list, probes if kind == "stlink" else []) if kind in USB_PROBES else None
        monkeypatch.setattr(driver, "get_all_connected_probes", listing)
        monkeypatch.setattr(driver, "get_probe_with_id", None)
    for variable in ("XDG_DATA_HOME", "CMSIS_PACK_ROOT"):
        monkeypatch.setenv(variable, str(folder))
    for name in TARGET.keys() - BUILTIN_TARGETS.keys():
        del TARGET[name]
    return probes
