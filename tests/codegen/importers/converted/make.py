"""Makes the .tflite files beside it: tiny models with random weights, which hold the real converter's idioms.

    python -m tests.codegen.importers.converted.make [FOLDER]

This needs tensorflow, which drivewatch does not install. The files here came from tensorflow 2.22.1 and Keras 3.16.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers as L

from benchmarks.make_models import convert, make_converter


def dilated_1d(x):
    x = L.Conv1D(3, 3, padding="causal", dilation_rate=2, activation="relu")(x)
    x = L.Conv1D(2, 2, padding="same", dilation_rate=3, activation="tanh")(x) * L.Conv1D(2, 3, 1, "same")(x)
    return L.Conv1D(2, 3, dilation_rate=4, use_bias=False)(L.DepthwiseConv1D(3, padding="same", dilation_rate=2)(x))


def dilated_2d(x):
    x = L.Conv2D(3, 3, padding="same", dilation_rate=(2, 3), activation="relu6")(x)
    return L.DepthwiseConv2D(2, dilation_rate=2, depth_multiplier=2)(x)


def dealt_by_hand(x):
    """Arithmetic between the two ends keeps the converter from folding them."""
    x = L.Lambda(lambda x: tf.space_to_batch_nd(x, [2, 3], [[2, 3], [1, 1]]))(x)
    x = L.LeakyReLU(0.2)(L.Conv2D(3, (3, 2))(x))
    return L.Lambda(lambda x: tf.batch_to_space(x, [2, 3], [[0, 1], [0, 0]]))(x)


def classifier(x):
    x = L.AveragePooling2D(2, padding="same")(L.Conv2D(4, 3, 2, groups=2)(L.ZeroPadding2D(((0, 1), (2, 1)))(x)))
    x = L.Dense(3, use_bias=False)(L.Reshape((-1, 4))(x))
    return L.Dense(3, "softmax")(L.Flatten()(x))


def rearrangements(x):
    a, b = keras.ops.split(L.Permute((2, 1))(x), 2, axis=2)
    c, d = keras.ops.split(keras.ops.abs(a - b), [1], axis=2)
    joined = L.Concatenate(axis=2)([d[:, ::-1], c, L.Rescaling(0.5, 0.25)(a)])
    rows = [L.GlobalMaxPooling1D()(joined), joined[:, -1], keras.ops.take(keras.ops.flip(joined, 2), 1, axis=1)]
    return keras.ops.stack([*rows, *keras.ops.unstack(joined, axis=1)], 1)


def two_by_two(a, b):
    joined = L.Concatenate()([L.GlobalAveragePooling1D()(L.Conv1D(2, 2, activation="hard_swish")(a)), b])
    return L.Dense(2, "sigmoid")(joined), L.Dense(3)(joined)


def small(x):
    return L.Dense(2)(x)


def unsupported(x):
    x = L.UpSampling2D(name="enlarge")(L.Conv2D(2, 1)(x))
    return L.Lambda(tf.math.sin, name="wave")(L.Conv2D(2, 1)(L.PReLU(name="bend", alpha_initializer="ones")(x)))


def save(folder, name, function, *shapes, batch=1, edge=tf.int8, **settings):
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    inputs = [keras.Input(shape, batch_size=batch) for shape in shapes]
    converter = make_converter(keras.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs)), edge=edge)
    vars(converter).update(settings)
    (folder / f"{name}.tflite").write_bytes(data := convert(converter))
    if batch is None or function is dealt_by_hand:
        np.savez_compressed(folder / f"{name}.npz", **reference_results(data))


def reference_results(data):
    """From TensorFlow Lite's reference kernels, for the models that TFLite Micro cannot run or pads wrongly."""
    lite = tf.lite.Interpreter(
        model_content=data, experimental_op_resolver_type=tf.lite.experimental.OpResolverType.BUILTIN_REF
    )
    lite.allocate_tensors()
    (source,), (result,) = lite.get_input_details(), lite.get_output_details()
    inputs, outputs = np.random.default_rng(0).integers(-128, 128, (4, *source["shape"]), np.int8), []
    for example in inputs:
        lite.set_tensor(source["index"], example)
        lite.invoke()
        outputs.append(lite.get_tensor(result["index"]))
    return {"inputs": inputs, "outputs": outputs}


def main(folder):
    save(folder, "dilated_1d", dilated_1d, (21, 2))
    save(folder, "dilated_1d_open_batch", dilated_1d, (21, 2), batch=None)
    save(folder, "dilated_2d_open_batch", dilated_2d, (7, 8, 2), batch=None)
    save(folder, "dealt_by_hand", dealt_by_hand, (7, 7, 2))
    save(folder, "classifier_open_batch", classifier, (8, 7, 2), batch=None)
    save(folder, "classifier_per_tensor", classifier, (8, 7, 2), _experimental_disable_per_channel=True)
    save(folder, "rearrangements", rearrangements, (6, 3))
    save(folder, "two_by_two", two_by_two, (5, 2), (3,))
    save(folder, "edge_int8", small, (3,))
    save(folder, "edge_uint8", small, (3,), edge=tf.uint8)
    save(folder, "edge_float", small, (3,), edge=tf.float32)
    floats = {"edge": tf.float32, "target_spec": tf.lite.TargetSpec()}
    save(folder, "refused_layers", unsupported, (3, 3, 1), **floats)
    save(folder, "refused_float", small, (3,), **floats, optimizations=[], representative_dataset=None)
    save(folder, "refused_hybrid", small, (512,), **floats, representative_dataset=None)
    int16 = tf.lite.TargetSpec([tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8])
    save(folder, "refused_int16", small, (3,), edge=tf.float32, target_spec=int16)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
