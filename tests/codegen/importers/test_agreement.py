"""A model that drivewatch quantizes keeps its answers, or is refused."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from drivewatch.codegen import edges
from drivewatch.codegen.compiler import Options, compile_graph
from drivewatch.codegen.errors import CheckError, InputError
from drivewatch.codegen.importers import import_model
from drivewatch.codegen.importers.calibration_data import hold_out
from drivewatch.codegen.importers.onnx_runtime import open_session
from drivewatch.codegen.interpreter import run
from drivewatch.codegen.tflite_writer import write_tflite
from drivewatch.host import api
from tests.codegen.libraries import WARNINGS
from tests.host.deploy.test_compile_command import compile_command

MEAN, DEVIATION = np.array([2900, 48, 0.03]), np.array([400, 3, 0.01])
"""A speed in rpm, a voltage and a vibration in g."""
STANDARDISE = "c = Sub(x, mean) u = Div(c, deviation)"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def raw(*shape):
    return normal(*shape, 3, seed=1) * DEVIATION + MEAN


def save(folder, body, examples, **constants):
    shape = ", ".join(map(str, examples.shape[1:]))
    text = f'<ir_version: 8, opset_import: ["" : 17]> model (float[1, {shape}] x) => (float[] y) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    model.graph.output[0].ClearField("type")
    for name, value in ({"mean": MEAN, "deviation": DEVIATION} | constants).items():
        array = np.asarray(value, getattr(value, "dtype", None) if name in ("zero", "shape") else np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "examples.npy", examples)
    return folder / "model.onnx", folder / "examples.npy"


def answers(graph, x):
    [y] = run(graph, [edges.quantize(graph, graph.inputs[0], np.asarray(x)[:, np.newaxis])])
    return edges.dequantize(graph, graph.outputs[0], y)[:, 0]


def assert_near_the_file(graph, path, x):
    """Each output value is within a tenth of its own spread, in the mean."""
    session = open_session(onnx.load(path))
    real = np.concatenate([session.run(None, {"x": each[np.newaxis].astype(np.float32)})[0] for each in x])
    assert (np.abs(answers(graph, x) - real).mean(axis=0) < 0.1 * real.std(axis=0)).all()


@pytest.mark.parametrize("bias", [[6, -12], [[6, -12]]], ids=["vector", "row"])
def test_a_gemm_keeps_its_alpha_and_beta(tmp_path, bias):
    body = "y = Gemm <alpha = 2.0, beta = 0.5> (x, w, b)"
    graph, _ = import_model(*save(tmp_path, body, normal(200, 2), w=[[0, 1], [1, 0]], b=bias))
    assert answers(graph, [[0, 0], [1, -1]]) == pytest.approx(np.array([[3, -6], [1, -4]]), abs=0.1)


PER_CHANNEL = normal(4, 3, 3) / DEVIATION[:, np.newaxis]
RAW_INPUTS = {
    "standardised": (f"{STANDARDISE} y = Gemm(u, w)", raw(300), {"w": normal(3, 2)}),
    "batch normalization": (
        "u = BatchNormalization <epsilon = 0.0> (x, one, one, mean, variance) y = MatMul(u, w)",
        raw(300),
        {"one": np.ones(3), "variance": DEVIATION**2, "w": normal(3, 2)},
    ),
    "in the weights": ("y = Gemm <transB = 1, alpha = 0.5> (x, w)", raw(300), {"w": normal(2, 3) / DEVIATION}),
    "before a tanh": (f"{STANDARDISE} t = Tanh(u) y = MatMul(t, w)", raw(300), {"w": normal(3, 2)}),
    "a flattened window": (
        "f = Flatten(x) y = MatMul(f, w)",
        raw(300, 4),
        {"w": (normal(2, 4, 3) / DEVIATION).reshape(2, -1).T},
    ),
    "channels first": ("y = Conv(x, w)", raw(300, 5).swapaxes(1, 2), {"w": PER_CHANNEL}),
    "channels last and padded": (
        f"{STANDARDISE} t = Transpose <perm = [0, 2, 1]> (u) y = Conv <pads = [1, 1]> (t, w)",
        raw(300, 5),
        {"w": normal(4, 3, 3)},
    ),
    "depthwise": (
        "y = Conv <group = 3> (x, w, b)",
        raw(300, 5).swapaxes(1, 2),
        {"w": np.repeat(1 / DEVIATION, 4).reshape(6, 1, 2), "b": np.repeat(-2 * MEAN / DEVIATION, 2)},
    ),
}


@pytest.mark.parametrize("case", RAW_INPUTS)
def test_raw_features_get_a_scale_each(tmp_path, case):
    body, examples, constants = RAW_INPUTS[case]
    path, data = save(tmp_path, body, examples[:250], **constants)
    graph, agreement = import_model(path, data)
    assert len(edges.describe_edge(graph, graph.inputs[0])["scales"]) == 3
    assert (agreement["calibration_examples"], agreement["compared_examples"]) == (200, 50)
    assert_near_the_file(graph, path, examples[250:])
    with pytest.raises(InputError, match="cannot hold a scale for each feature"):
        write_tflite(graph)


def test_features_of_like_size_keep_one_scale(tmp_path):
    constants = {"mean": [0.4, 0.5, 0.6], "deviation": [0.2, 0.3, 0.25], "w": normal(3, 4)}
    graph, _ = import_model(*save(tmp_path, f"{STANDARDISE} y = Gemm(u, w)", normal(200, 3) / 4 + 0.5, **constants))
    assert not graph.feature_scales


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("y = Gemm(x, w, mean)", {"w": normal(4, 3) * DEVIATION}),
        ("h = MatMul(x, w) t = Tanh(h) s = Mul(t, deviation) y = Add(s, mean)", {"w": normal(4, 3) / 2}),
        ("y = Gemm(x, w, b)", {"w": normal(4, 1), "b": [3000]}),
    ],
    ids=["in the weights", "after a tanh", "far from zero"],
)
def test_a_regressors_outputs_get_a_scale_each(tmp_path, body, constants):
    path, data = save(tmp_path, body, normal(200, 4), **constants)
    graph, _ = import_model(path, data)
    assert list(graph.feature_scales) == list(graph.outputs)
    assert_near_the_file(graph, path, normal(50, 4))


def test_a_quantized_model_that_standardises_in_float_keeps_its_features(tmp_path):
    quantize = "{0}q = QuantizeLinear({0}, step, zero) {0}d = DequantizeLinear({0}q, step, zero)"
    body = f"{STANDARDISE} {quantize.format('u')} h = MatMul(ud, w) {quantize.format('h')} y = Identity(hd)"
    path, _ = save(tmp_path, body, raw(1), step=0.03, zero=np.int8(0), w=normal(3, 2) / 2)
    graph, agreement = import_model(path)
    assert agreement["calibration_examples"] == 0
    assert_near_the_file(graph, path, raw(50))


def autoencoder(folder, noise):
    basis = np.linalg.qr(normal(8, 2))[0]
    examples = normal(300, 2) @ basis.T + noise * normal(300, 8)
    return save(folder, "h = MatMul(x, e) y = MatMul(h, d)", examples, e=basis, d=basis.T)


def test_an_autoencoder_is_judged_by_its_reconstruction_error(tmp_path):
    [output] = import_model(*autoencoder(tmp_path, 0.1))[1]["outputs"]
    assert output["reconstruction_error_change"] < 0.1 and output["same_class"] is None
    with pytest.raises(CheckError, match="reconstruction error changes"):
        import_model(*autoencoder(tmp_path, 0.001))


def test_an_autoencoder_may_hardly_move_a_feature(tmp_path):
    examples = normal(300, 1) * [1, 1, 1, 0] + 0.3 * normal(300, 4)
    files = save(
        tmp_path, "h = MatMul(x, e) y = MatMul(h, d)", examples, e=[[1], [1], [1], [0]], d=[[0.3, 0.3, 0.3, 1e-4]]
    )
    assert not import_model(*files)[0].feature_scales


def test_a_classifier_whose_classes_change_is_refused(tmp_path):
    """Both scores follow one large value, and differ by less than a step."""
    with pytest.raises(CheckError, match="keep their class") as refusal:
        import_model(*save(tmp_path, "y = MatMul(x, w)", normal(400, 2), w=[[200, 200], [-0.3, 0.3]]))
    assert "of its spread" not in str(refusal.value)


def test_an_outlier_does_not_hide_the_loss_of_all_other_examples(tmp_path):
    examples = normal(200, 1)
    examples[:4, 0] = 1e4 + np.arange(4)
    with pytest.raises(CheckError, match="of its spread"):
        import_model(*save(tmp_path, "y = MatMul(x, w)", examples, w=[[2]]))


@pytest.mark.parametrize("shape", [(400, 2), (100, 4, 2)], ids=["value", "signal"])
def test_an_error_of_a_seventh_of_the_spread_is_refused(tmp_path, shape):
    """The result is the small difference of two large values."""
    files = save(
        tmp_path, "h = MatMul(x, w) y = MatMul(h, v)", normal(*shape), w=[[14, 14], [0, 1]], v=[[-1, 1], [1, -1]]
    )
    with pytest.raises(CheckError, match=r"its error (as a whole )?is 1\d\.\d% of its spread"):
        import_model(*files)


def test_inputs_that_never_change_become_constants(tmp_path):
    body = """(float[N, 3] x, int64 rate, float[1, 3] state) => (float[N, 3] y)
        { r = Cast <to = 1> (rate) p = Mul(x, r) y = Add(p, state) }"""
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13]> m {body}'), path := tmp_path / "m.onnx"
    )
    np.savez(data := tmp_path / "examples.npz", x := normal(200, 3), np.full(200, 5), 0 * x)
    graph, _ = import_model(path, data)
    assert np.abs(answers(graph, x) - 5 * x).mean() < 0.1 and "'rate' is 5" in graph.notes[0]
    np.savez(data, x, np.arange(200), x)
    with pytest.raises(InputError, match="single number"):
        import_model(path, data)


def test_few_examples_calibrate_a_sound_model(tmp_path):
    for seed in range(10):
        files = save(tmp_path, "y = MatMul(x, w)", normal(20, 4, seed=seed), w=normal(4, 1, seed=seed))
        assert import_model(*files)[1]["compared_examples"] == 4


def test_no_example_is_both_calibrated_on_and_held_out():
    held_out, calibration = hold_out({"x": np.float32(np.arange(100) % 20).reshape(-1, 1)})
    assert sorted([*held_out["x"].flat, *calibration["x"].flat]) == list(range(20)) and len(held_out["x"]) == 4
    with pytest.raises(InputError, match=r"at least 8 different examples.* has 7"):
        hold_out({"x": np.float32(np.arange(100) % 7).reshape(-1, 1)})


FIRMWARE = """
#include <math.h>
#include <stdio.h>
#include "net.h"
static uint32_t arena[NET_ARENA_BYTES / 4];
int main(void) {
    static const float scales[] = NET_INPUT0_SCALES, offsets[] = NET_INPUT0_OFFSETS;
    for (size_t i = 0; i < net_input_bytes(0); i++) {
        const size_t f = i / NET_INPUT0_FEATURE_STRIDE % NET_INPUT0_FEATURES;
        float real;
        if (scanf("%f", &real) != 1) return 1;
        net_input(arena, 0)[i] = (int8_t)fminf(fmaxf(roundf((real - offsets[f]) / scales[f]), -128), 127);
    }
    net_run(arena);
    for (size_t i = 0; i < net_output_bytes(0); i++)
        printf("%f ", NET_OUTPUT0_SCALE * (float)(net_output(arena, 0)[i] - NET_OUTPUT0_ZERO_POINT));
    return 0;
}
"""


def test_firmware_that_follows_the_header_gets_the_answers(tmp_path):
    body, examples, constants = RAW_INPUTS["depthwise"]
    graph, _ = import_model(*save(tmp_path, body, examples, **constants))
    for name, text in (compile_graph(graph, Options()).files | {"main.c": FIRMWARE}).items():
        (tmp_path / name).write_text(text)
    subprocess.run(["gcc", *WARNINGS, "main.c", "net.c", "-lm", "-o", "main"], cwd=tmp_path, check=True, timeout=120)
    x = np.repeat(MEAN + DEVIATION * [1, -1, 0.5], 5)
    printed = subprocess.check_output([tmp_path / "main"], input=" ".join(map(str, x)), text=True, timeout=20)
    assert np.float64(printed.split()) == pytest.approx(np.repeat([2, -2, 1], 8), abs=0.1)


def test_the_command_reports_the_agreement_and_writes_nothing_where_it_is_poor(tmp_path):
    body, examples, constants = RAW_INPUTS["standardised"]
    path, data = save(tmp_path, body, examples, **constants)
    printed = compile_command(path, "--calibrate", data, "-o", tmp_path / "good").stdout
    assert "60 held-out examples" in printed and "the same class in" in printed and "feature 2: scale" in printed
    report = json.loads((tmp_path / "good/report.json").read_text())
    assert report["agreement"]["outputs"][0]["same_class"] > 0.95
    assert report["inputs"][0]["offsets"] == pytest.approx(MEAN, rel=0.2)

    path, data = autoencoder(tmp_path, 0.001)
    done = compile_command(path, "--calibrate", data, "-o", tmp_path / "poor")
    assert done.returncode == 1 and "does not agree" in done.stderr and not (tmp_path / "poor").exists()


def test_a_build_takes_feature_scales_and_reports_the_agreement(tmp_path):
    body, examples, constants = RAW_INPUTS["standardised"]
    path, data = save(tmp_path, body, examples, **constants)
    report = api.build(path, tmp_path / "build", calibrate=data, count=False)["network"]
    assert report["agreement"]["compared_examples"] == 60 and len(report["inputs"][0]["scales"]) == 3


def error_model(folder, ending, **constants):
    body = f"r = MatMul(x, w) d = Sub(r, x) e = Mul(d, d) m = ReduceMean <axes = [1]> (e) {ending}"
    return save(
        folder, body, normal(400, 24) * np.linspace(1, 1.2, 24), w=np.diag(np.arange(24) % 2 * 0.9), **constants
    )


@pytest.mark.parametrize("ending", ["y = Identity(m)", "y = Sqrt(m)"])
def test_an_error_score_has_room_above_the_healthy_examples(tmp_path, ending):
    graph, _ = import_model(*error_model(tmp_path, ending))
    healthy, faulty = answers(graph, np.load(tmp_path / "examples.npy")), answers(graph, np.full((1, 24), 2.5))
    assert faulty.item() > 1.4 * healthy.max() and "saturates at 4 times" in graph.notes[0]


def test_a_threshold_above_every_example_can_be_crossed(tmp_path):
    graph, agreement = import_model(*error_model(tmp_path, "y = Greater(m, limit)", limit=2.5))
    assert answers(graph, [np.full(24, 1), np.full(24, 2.5)]).ravel().tolist() == [0, 1]
    assert agreement["outputs"][0]["same_class"] == 1


@pytest.mark.parametrize(
    "body",
    [
        "y = ArgMax <axis = 1> (h)",
        "i = ArgMin <axis = -1, keepdims = 0> (h) y = Cast <to = 6> (i)",
        "b = Less(h, x) y = Cast <to = 1> (b)",
    ],
)
def test_labels(tmp_path, body):
    path, examples = save(tmp_path, f"h = MatMul(x, w) {body}", normal(300, 5), w=normal(5, 5))
    session, x = open_session(onnx.load(path)), normal(200, 5, seed=2).astype(np.float32)
    real = np.concatenate([session.run(None, {"x": each[np.newaxis]})[0] for each in x])
    assert np.mean(np.isclose(answers(import_model(path, examples)[0], x), real)) > 0.95


def test_a_choice_between_two_tensors(tmp_path):
    body = "h = MatMul(x, w) b = Greater(x, limit) y = Where(b, h, x)"
    path, examples = save(tmp_path, body, x := normal(300, 5), w=normal(5, 5), limit=0)
    assert_near_the_file(import_model(path, examples)[0], path, x)


def test_open_axes_take_their_lengths_from_the_examples(tmp_path):
    body = "(float[N, C, T] x) => (bool[N, C, T] y) <float limit = {0.5}> { y = GreaterOrEqual(x, limit) }"
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13]> model {body}'), tmp_path / "model.onnx"
    )
    np.save(tmp_path / "examples.npy", normal(40, 2, 7))
    graph, _ = import_model(tmp_path / "model.onnx", tmp_path / "examples.npy")
    assert graph.inputs[0].shape == graph.outputs[0].shape == (1, 2, 7)


@pytest.mark.parametrize("limits", ["three, ", "nine, yes"])
def test_a_loop_of_fixed_length_is_unrolled(limits, tmp_path):
    body = f"""three = Constant <value = int64 {{3}}> () nine = Constant <value = int64 {{9}}> ()
        yes = Constant <value = bool {{1}}> () lengths = Constant <value = int64[1] {{4}}> ()
        back = ReverseSequence <batch_axis = 0, time_axis = 1> (x, lengths)
        last, each = Loop({limits}, start) <body = turn (int64 i, bool going, float[] h) =>
            (bool more, float[] new, float[] out)
            <int64 two = {{2}}> {{ row = Gather <axis = 1> (back, i) mixed = MatMul(h, w) total = Add(row, mixed)
            new = Tanh(total) out = Neg(new) more = Less(i, two) }}>
        y = Transpose <perm = [1, 0, 2]> (each)"""
    model, examples = save(tmp_path, body, normal(100, 4, 5), start=np.zeros((1, 5)), w=normal(5, 5) / 2)
    assert_near_the_file(import_model(model, examples)[0], model, normal(30, 4, 5))
