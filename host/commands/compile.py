import json
from typing import Annotated

from typer import Option

from drivewatch.host.options import Calibrate, CmsisNn, Json, Kernels, Model, Name, Output, Ram, Stream


def compile(
    model: Model,
    output: Output,
    name: Name = None,
    cpu: Annotated[str, Option(help="cortex-m0plus, -m3, -m4, -m7, -m33 or -m55.")] = "cortex-m4",
    kernels: Kernels = "tuned",
    cmsis_nn: CmsisNn = None,
    stream: Stream = False,
    ram: Ram = None,
    calibrate: Calibrate = None,
    as_json: Json = False,
) -> None:
    """Write a self-contained C library, and report each layer's kernel, cycles and memory."""
    from drivewatch.codegen.compiler import Options
    from drivewatch.codegen.output import output_folder
    from drivewatch.codegen.report import print_report
    from drivewatch.host.compilation import compile_model, load_model

    if cmsis_nn and kernels == "cmsis-nn":
        from drivewatch.hil.cmsis_nn import find_cmsis_nn

        find_cmsis_nn(cmsis_nn)  # The library is the same for every release, but a wrong path should not wait.
    loaded = load_model(model, calibrate)
    library = compile_model(loaded, Options(name or loaded.default_name, cpu, kernels, stream, ram))
    report = json.dumps(library.report, indent=1)
    with output_folder(output) as folder:
        for file, text in (library.files | {"report.json": report + "\n"}).items():
            (folder / file).write_text(text, encoding="utf-8", newline="\n")
    if as_json:
        print(report)
    else:
        print_report(library.report)
