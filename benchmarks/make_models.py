"""Make int8 models of several families with Keras and the real TensorFlow converter, to measure the compiler on.

    python benchmarks/make_models.py FOLDER [--seeds 0 1] [--families tcn_causal dense]

This needs tensorflow, which drivewatch does not install. A seed draws a model's sizes, weights and calibration data.
The weights are random, so the models are good for timing and exactness only.
"""

import argparse
import contextlib
import io
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

Signal = Any
"""A Keras tensor."""
Family = Callable[[random.Random], tuple[Signal, Signal]]


def wide_kernels(draw: random.Random) -> tuple[Signal, Signal]:
    """A 1-D CNN on raw vibration, whose first kernel is long and strided."""
    x = start = keras.Input((draw.choice([1024, 2000, 2048, 4096]), draw.choice([1, 1, 2, 3])), batch_size=1)
    kernel, stride = draw.choice([(32, 4), (49, 7), (64, 8), (64, 16), (128, 16)])
    channels = draw.choice([8, 12, 16])
    x = _normalized(layers.Conv1D(channels, kernel, stride, padding=draw.choice(["same", "valid"]))(x))
    while x.shape[1] > 16:
        channels = min(2 * channels, draw.choice([40, 48, 64]))
        x = _normalized(layers.Conv1D(channels, draw.choice([3, 5, 9]), padding="same")(layers.MaxPool1D()(x)))
    return start, _classes(draw, layers.Dense(draw.choice([32, 50, 100]), "relu")(layers.Flatten()(x)))


def separable(draw: random.Random) -> tuple[Signal, Signal]:
    """A 1-D net of depthwise and pointwise layers."""
    x = start = keras.Input((draw.choice([200, 256, 500, 512]), draw.choice([3, 6, 9])), batch_size=1)
    x = _normalized(layers.Conv1D(draw.choice([12, 16, 24]), 5, 2, padding="same")(x))
    for _ in range(draw.randint(3, 6)):
        kernel, stride = draw.choice([3, 5, 7, 9, 15]), draw.choice([1, 2])
        x = _normalized(layers.DepthwiseConv1D(kernel, stride, "same", draw.choice([1, 1, 1, 2]))(x))
        x = _normalized(layers.Conv1D(draw.choice([20, 24, 32, 48, 64]), 1)(x))
    return start, _classes(draw, layers.GlobalAveragePooling1D()(x))


def tcn(draw: random.Random, padding: str) -> tuple[Signal, Signal]:
    """Residual blocks of dilated convolutions."""
    x = start = keras.Input((draw.choice([100, 128, 250, 256]), draw.choice([1, 3, 6])), batch_size=1)
    channels, kernel = draw.choice([12, 16, 20, 24, 32]), draw.choice([2, 3, 3, 5])
    x = layers.Conv1D(channels, 1)(x)
    for level in range(draw.randint(3, 5)):
        y = x
        for _ in range(2):
            y = layers.Conv1D(channels, kernel, padding=padding, dilation_rate=2**level, activation="relu")(y)
        x = layers.ReLU()(x + y)
    return start, _classes(draw, x[:, -1] if padding == "causal" else layers.GlobalAveragePooling1D()(x))


def inverted_residuals(draw: random.Random, excite: bool = False) -> tuple[Signal, Signal]:
    """MobileNetV2's blocks with odd channel counts; or MobileNetV3's, with squeeze-and-excite and hard-swish."""
    side, activation = draw.choice([32, 48, 49, 64]), "hard_swish" if excite else "relu6"
    x = start = keras.Input((side, draw.choice([side, 40]), draw.choice([1, 3])), batch_size=1)
    channels = draw.choice([8, 12, 16] if excite else [7, 9, 11, 13])
    x = _normalized(layers.Conv2D(channels, 3, 2, "same")(x), activation)
    for block in range(draw.randint(4, 6)):
        stride = 1 + block % 2
        channels += (stride - 1) * draw.choice([4, 8] if excite else [4, 6, 10])
        y = _normalized(layers.Conv2D(x.shape[-1] * draw.choice([3, 3, 5]), 1)(x), activation)
        y = _normalized(layers.DepthwiseConv2D(draw.choice([3, 3, 5]), stride, "same")(y), activation)
        if excite:
            pooled = layers.GlobalAveragePooling2D(keepdims=True)(y)
            squeezed = layers.Conv2D(y.shape[-1] // 4, 1, activation="relu")(pooled)
            y = y * layers.Conv2D(y.shape[-1], 1, activation=draw.choice(["sigmoid", "hard_sigmoid"]))(squeezed)
        y = _normalized(layers.Conv2D(channels, 1)(y), "linear")
        x = x + y if stride == 1 else y
    return start, _classes(draw, layers.GlobalAveragePooling2D()(x))


def dense(draw: random.Random) -> tuple[Signal, Signal]:
    """A small classifier of spectra."""
    x = start = keras.Input((draw.choice([257, 300, 513]),), batch_size=1)
    for units in ([160, 200, 256], [50, 64, 100], [17, 24, 32]):
        x = layers.Dense(draw.choice(units), draw.choice(["relu", "relu", "tanh"]))(x)
    return start, _classes(draw, x)


FAMILIES: dict[str, Family] = {
    "wide_kernels": wide_kernels,
    "separable": separable,
    "tcn_causal": partial(tcn, padding="causal"),
    "tcn_same": partial(tcn, padding="same"),
    "inverted_residuals": inverted_residuals,
    "squeeze_excite": partial(inverted_residuals, excite=True),
    "dense": dense,
}


def _normalized(x: Signal, activation: str = "relu") -> Signal:
    return layers.Activation(activation)(layers.BatchNormalization(momentum=0)(x))


def _classes(draw: random.Random, x: Signal) -> Signal:
    return layers.Dense(draw.randint(3, 12), "softmax")(x)


def make_converter(model: keras.Model, seed: int = 0, edge: tf.DType = tf.int8) -> tf.lite.TFLiteConverter:
    """Set up for full-integer quantization, after giving the model the biases and statistics of a trained one."""
    rng = np.random.default_rng(seed)
    examples = {x.name: rng.normal(0.3, 1, (32, *x.shape[1:])).astype(np.float32) for x in model.inputs}
    for weight in model.weights:
        if weight.name in ("bias", "beta"):
            weight.assign(rng.normal(0, 0.2, weight.shape))
    arrays = list(examples.values())
    model(arrays if len(arrays) > 1 else arrays[0], training=True)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ({n: x[i : i + 1] for n, x in examples.items()} for i in range(32))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = edge
    return converter


def convert(converter: tf.lite.TFLiteConverter) -> bytes:
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for family in arguments.families:
        for seed in arguments.seeds:
            keras.backend.clear_session()
            keras.utils.set_random_seed(seed)
            model = keras.Model(*FAMILIES[family](random.Random(f"{family} {seed}")))
            path = arguments.folder / f"{family}-{seed}.tflite"
            path.write_bytes(convert(make_converter(model, seed)))
            print(path)


if __name__ == "__main__":
    main()
