"""The Robot Framework keywords of the suites in suites/."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from robot.api import Failure, FatalError, logger
from robot.libraries.BuiltIn import BuiltIn

from drivewatch.codegen.errors import DrivewatchError
from drivewatch.hil.device import Device, Target
from drivewatch.hil.link import Frame, Kind, LinkError
from drivewatch.hil.vectors import Vector


@dataclass(frozen=True)
class Bench:
    """What a run of the suites works on, in the variable ${BENCH}."""

    target: Target
    identity: bytes
    checksums: Mapping[str, int]
    vectors: Mapping[str, Vector]


@contextmanager
def _fatal() -> Iterator[None]:
    """Firmware that has stopped can pass no later test, so the run ends at once."""
    try:
        yield
    except (DrivewatchError, LinkError) as error:
        raise FatalError(str(error)) from error


class Keywords:
    ROBOT_LIBRARY_SCOPE = "GLOBAL"

    @cached_property
    def _bench(self) -> Bench:
        return BuiltIn().get_variable_value("${BENCH}")

    @_fatal()
    def connect_to_firmware(self) -> None:
        self._device = Device(self._bench.target)

    def identity_should_match_the_build(self) -> None:
        if self._device.identity != self._bench.identity:
            raise FatalError(
                f"the firmware calls itself {self._device.identity.hex()}, but the build is "
                f"{self._bench.identity.hex()}; build it again"
            )

    @_fatal()
    def send_damaged_frame(self) -> None:
        self._bench.target.link.port.write(Frame(0, Kind.HELLO, b"sound").encode().replace(b"sound", b"round"))

    @_fatal()
    def firmware_should_report_damage(self) -> None:
        answer = self._bench.target.link.receive(timeout_s=10)
        if answer is None or answer.kind != Kind.DAMAGED:
            raise Failure(f"the firmware answered a damaged frame with {answer}")

    @_fatal()
    def run_vector(self, name: str, over_link: bool = False) -> None:
        self._vector = self._bench.vectors[name]
        most_bytes = (1 << 22) + 2 * max(stage.values.nbytes for stage in self._vector.stages)
        self._trace = self._device.run(self._vector.stimulus, over_link=over_link, most_bytes=most_bytes)
        logger.info(str(self._device.counts()))

    def every_stage_should_equal_python(self) -> None:
        if difference := self._vector.first_difference(self._trace):
            raise Failure(difference)
        logger.info(", ".join(f"{stage.values.size} values of {stage.name}" for stage in self._vector.stages))

    @_fatal()
    def interrupts_should_have_been_counted(self) -> None:
        seen = self._device.counts().interrupts
        if not seen.total or seen.overruns != seen.turned_away:
            raise Failure(f"{seen.total} interrupts had {seen.turned_away} pushes turned away, not {seen.overruns}")
        BuiltIn().set_test_message(
            f"{seen.total:,} interrupts, {seen.with_fpu:,} using the FPU, {seen.during_step:,} inside step; "
            f"{seen.overruns:,} overruns"
        )

    @_fatal()
    def flash_should_be_as_built(self) -> None:
        fixed = (section for section in self._bench.target.image.sections if not section.in_ram)
        found = {section.name: self._device.checksum(section.address, section.bytes) for section in fixed}
        if changed := sorted({name for name, _ in found.items() ^ self._bench.checksums.items()}):
            raise Failure(f"the CRC-32 of {', '.join(changed)} is not the one that was built")

    @_fatal()
    def stack_should_be_within_the_worst_case(self) -> None:
        used = self._device.counts().stack_bytes
        reserved = next(section.bytes for section in self._bench.target.image.sections if section.name == ".stack")
        logger.info(f"{used} of {reserved} bytes")
        if used >= reserved:
            raise Failure(f"the stack has used all of its worst case, {reserved} bytes")
