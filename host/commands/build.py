import json
from typing import Annotated

from typer import Option

from drivewatch.host.options import Calibrate, CmsisNn, Json, Kernels, Model, Name, Output, Ram, Stream


def build(
    model: Model,
    output: Output,
    board: Annotated[str | None, Option(help="A board's name or .toml file.  [default: nucleo-g474re]")] = None,
    cpu: Annotated[str | None, Option(help="Without --board, build for QEMU's machine with this core.")] = None,
    name: Name = None,
    kernels: Kernels = "tuned",
    cmsis_nn: CmsisNn = None,
    stream: Stream = False,
    ram: Ram = None,
    calibrate: Calibrate = None,
    count: Annotated[bool, Option(help="Count instructions in Renode, and model a monitor's cycles.")] = True,
    if_fits: Annotated[bool, Option(help="If the board is too small, say so, leave no build, and exit 0.")] = False,
    as_json: Json = False,
) -> None:
    """Compile and link firmware that `verify` can check, and report its footprint."""
    from drivewatch.codegen.compiler import Options
    from drivewatch.codegen.cores import find_core
    from drivewatch.codegen.errors import FitError
    from drivewatch.codegen.output import output_folder, remove_output
    from drivewatch.hil.board import choose_board
    from drivewatch.hil.footprint import print_footprint
    from drivewatch.host.builds import write_build
    from drivewatch.host.compilation import load_model

    target = choose_board(board, find_core(cpu) if cpu else None)
    loaded = load_model(model, calibrate)
    options = Options(name or loaded.default_name, target.core, kernels, stream, ram)
    try:
        with output_folder(output) as folder:
            footprint = write_build(folder, loaded, options, target, cmsis_nn, count)
    except FitError as error:
        if not if_fits:
            raise
        remove_output(output)  # An earlier build would pass for this one.
        print(json.dumps({"passed_over": str(error)}) if as_json else f"Passed over {model}: {error}\n")
        return
    if as_json:
        print(json.dumps(footprint))
    else:
        print_footprint(footprint, target)
