"""From a monitor or a network to C and firmware, and the checks of those."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from drivewatch.codegen.errors import FailedReportError
from drivewatch.host.api.arguments import Place, Result, as_name, as_path, as_text, checked

Kernels = Literal["tuned", "cmsis-nn"]


@checked
def compile(
    model: Place,
    output: Place,
    *,
    name: str | None = None,
    cpu: str | None = None,
    board: Place | None = None,
    kernels: Kernels = "tuned",
    cmsis_nn: Place | None = None,
    stream: bool = False,
    ram: PositiveInt | None = None,
    calibrate: Place | None = None,
) -> Result:
    """Write a self-contained C library into `output`, and return the compiler's report."""
    from drivewatch.host.deploy.compile import compile_library

    if kernels == "cmsis-nn" and (folder := _cmsis_nn(cmsis_nn)):
        from drivewatch.hil.cmsis_nn import find_cmsis_nn

        find_cmsis_nn(folder)  # The C is the same for every release of CMSIS-NN, but a wrong path is reported at once.
    return compile_library(
        as_name(model),
        Path(output),
        name=name,
        cpu=cpu,
        board=as_text(board),
        kernels=kernels,
        stream=stream,
        ram=ram,
        calibrate=as_path(calibrate),
    )


@checked
def build(
    model: Place,
    output: Place,
    *,
    board: Place | None = None,
    cpu: str | None = None,
    name: str | None = None,
    kernels: Kernels = "tuned",
    cmsis_nn: Place | None = None,
    stream: bool = False,
    ram: PositiveInt | None = None,
    calibrate: Place | None = None,
    count: bool = True,
    if_fits: bool = False,
) -> Result:
    """Compile and link firmware into `output`, and return its footprint. Without `count`, no emulator is run."""
    from drivewatch.host.deploy.build import build_model

    return build_model(
        as_name(model),
        Path(output),
        board=board,
        cpu=cpu,
        name=name,
        kernels=kernels,
        cmsis_nn=_cmsis_nn(cmsis_nn),
        stream=stream,
        ram=ram,
        calibrate=as_path(calibrate),
        count=count,
        if_fits=if_fits,
    )


@checked
def verify(
    build: Place,
    *,
    on: Literal["renode", "qemu", "board"] | None = None,
    port: str | None = None,
    data: Place | None = None,
    records: PositiveInt = 1,
    report: Place | None = None,
) -> Result:
    """Run a build's firmware against Python. Raises CheckError unless they agree to the bit."""
    from drivewatch.host.deploy.verify import verify_build

    found = verify_build(Path(build), on=on, port=port, data=as_path(data), records=records, report=as_path(report))
    if found["failures"]:
        raise FailedReportError(map("{test}: {message}".format_map, found["failures"]), found)
    return found


@checked
def flash(
    build: Place,
    *,
    probe: str | None = None,
    pack: Place | None = None,
    under_reset: bool = False,
    unlock: bool = False,
    image: Place | None = None,
    keep_firmware: bool = False,
    reference: Place | None = None,
    replace_reference: bool = False,
    save_reference: Place | None = None,
) -> Result:
    """Program a board through its debug probe, and read it back. Its commissioning record is kept."""
    from drivewatch.host.deploy.flash import flash_build

    return flash_build(
        Path(build),
        probe=probe,
        pack=as_path(pack),
        under_reset=under_reset,
        unlock=unlock,
        image=as_path(image),
        keep_firmware=keep_firmware,
        reference=as_path(reference),
        replace_reference=replace_reference,
        save_reference=as_path(save_reference),
    )


@checked
def footprint(
    models: Sequence[Place] = (),
    *,
    boards: Sequence[Place] = (),
    cmsis_nn: Place | None = None,
    count: bool = False,
    output: Place | None = None,
    jobs: PositiveInt | None = None,
) -> Result:
    """The footprints by set of kernels, monitor and board; by default of all shipped monitors on all real boards."""
    from drivewatch.host.reports.footprint_matrix import survey

    return survey(list(map(as_name, models)), list(map(str, boards)), _cmsis_nn(cmsis_nn), count, as_path(output), jobs)


@checked
def compare(
    a: Place,
    b: Place,
    *,
    fail_over: str | Sequence[str] = (),
    output: Place | None = None,
    form: Literal["table", "markdown", "json", "html"] | None = None,
) -> Result:
    """Two builds, reports or folders of them, side by side. Raises CheckError past a limit such as "flash=1%"."""
    from drivewatch.host.reports.compare import compare_footprints
    from drivewatch.host.reports.compare.views import write_comparison

    comparison = compare_footprints(Path(a), Path(b), [fail_over] if isinstance(fail_over, str) else fail_over)
    if output:
        write_comparison(comparison, Path(output), form)
    if comparison["failures"]:
        raise FailedReportError(comparison["failures"], comparison)
    return comparison


def _cmsis_nn(folder: Place | None) -> Path | None:
    return as_path(folder or os.environ.get("CMSIS_NN_PATH") or None)
