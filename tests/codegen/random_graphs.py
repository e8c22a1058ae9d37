"""Seeded random graphs over every operator, with the sizes and values at which int8 kernels tend to go wrong."""

import math

import numpy as np

from drivewatch.codegen import resizing, scales, shapes
from drivewatch.codegen.builder import quantization_of
from drivewatch.codegen.graph import (
    ArgMax,
    Forest,
    Gather,
    Interpolate,
    Normalize,
    Pad,
    Proximity,
    Rank,
    Slice,
    Table,
    Transpose,
)
from tests.codegen.graphs import WEIGHT_STYLES, Sketch

SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17)
"""Below, at and above the multiples of tiles of 2, 3, 4 and 8."""
LENGTHS = (*SIZES[4:], 23, 24, 25, 31, 32, 33, 47, 64, 65)
UNARY_KINDS = ("relu", "relu6", "leaky_relu", "tanh", "logistic", "hard_swish", "abs", "requantize", "elu", "rsqrt")
LAYERS = {
    "conv": 6,
    "depthwise": 4,
    "grouped": 1,
    "dense": 2,
    "pool": 3,
    "reduce": 1,
    "residual": 2,
    "excite": 1,
    "broadcast": 2,
    "unary": 3,
    "softmax": 1,
    "concat": 2,
    "pad": 1,
    "reshape": 1,
    "transpose": 1,
    "slice": 2,
    "transposed_conv": 2,
    "resize": 2,
    "gather": 2,
    "table": 1,
    "normalize": 1,
    "divide": 1,
    "attend": 1,
    "recur": 1,
    "remember": 1,
    "unrolled": 1,
}
"""How often each is drawn."""

_LARGE = 3000
"""Tensors of more values than this do not grow."""


def random_graph(seed, layers=None, kinds=tuple(LAYERS), single_input=False, custom=True):
    """`layers` draws from `kinds`; one draw may add several operators. Any loose end becomes an output.

    Without `custom`, it has only operators that TFLite Micro has too, and gets right.
    """
    sketch = Sketch(seed)
    draw = _Draw(sketch, single_input, custom)
    tensors = [sketch.input(*draw.input_shape())]
    pool = [kind for kind in kinds for _ in range(LAYERS[kind])]
    for _ in range(layers or draw.between(2, 8)):
        source = tensors[-1] if draw.chance(0.85) else draw.one_of(tensors)
        tensors.append(getattr(draw, draw.one_of(pool))(source))
    if kinds == tuple(LAYERS) and draw.chance(0.15):
        draw.arg_max(tensors[-1])
    if kinds == tuple(LAYERS) and custom and draw.chance(0.15):
        draw.unary(draw.forest(draw.rank(x := draw.one_of(tensors))))
        draw.proximity(x)
    used = {tensor for op in sketch.builder.ops for tensor in op.inputs}
    written = {state.written for state in sketch.states} - set(tensors)
    outputs = [op.output for op in sketch.builder.ops if op.output not in used | written or draw.chance(0.03)]
    outputs = outputs or tensors[-1:]
    return sketch.graph(*(outputs[index] for index in sketch.rng.permutation(len(outputs))))


class _Draw:
    def __init__(self, sketch, single_input, custom):
        self.sketch, self.single_input, self.custom = sketch, single_input, custom

    def one_of(self, options):
        return options[self.sketch.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.sketch.rng.integers(low, high + 1))

    def chance(self, probability):
        return self.sketch.rng.random() < probability

    def input_shape(self):
        batch, channels = 2 if self.chance(0.05) else 1, self.one_of((1, 1, 2, 3, 3, *SIZES))
        image, length = (self.one_of(SIZES[2:]), self.one_of(SIZES[2:])), self.one_of(LENGTHS)
        middle = self.one_of([image] * 5 + [(1, length), (length, 1), (length,), (length,)])
        return (batch, self.one_of(LENGTHS)) if self.chance(0.05) else (batch, *middle, channels)

    def weighted(self):
        activation = self.one_of(["none", "none", "relu", "relu", "relu", "relu6", "relu_n1_to_1"])
        return {"style": self.one_of(WEIGHT_STYLES) if self.chance(0.6) else "plain", "activation": activation}

    def on_image(self, x, layer):
        """Signals and vectors go through an image and back, as the converter has them do."""
        if len(x.shape) == 4:
            return layer(x)
        batch, *middle, channels = x.shape if len(x.shape) > 2 else (x.shape[0], x.shape[-1], 1)
        length = math.prod(middle) if len(x.shape) > 1 else 1
        y = layer(self.sketch.reshape(x, batch, *self.one_of([(1, length), (length, 1)]), channels))
        return self.sketch.reshape(y, batch, -1, y.shape[3])

    def window(self, x, is_conv):
        """A kernel, stride, dilation and padding that fit."""
        style = self.one_of(["valid", "same", "same", "same", "causal", "any"] if is_conv else ["valid", "same"])
        square = self.one_of([1, 3, 3, 2, None, None, None]) if is_conv else self.one_of([2, 3, None])
        step, axes = self.one_of([1, 1, 1, 2, None]), []
        for size, other in (x.shape[1:3], x.shape[2:0:-1]):
            kernel = square or self.one_of((1, 2, 3, 4, 5, 7, 8, 9, 16, 17) if other == 1 else (1, 2, 3, 4, 5))
            kernel = 1 if size == 1 and self.chance(0.9) else kernel
            dilation = self.one_of([2, 3, 4, 8]) if is_conv and kernel > 1 and self.chance(0.25) else 1
            pair = (self.between(0, kernel + 1), self.between(0, kernel)) if style == "any" and size > 1 else (0, 0)
            if style in ("valid", "any") and (kernel - 1) * dilation >= size + sum(pair):
                kernel, dilation = min(kernel, size), 1
            axes.append((kernel, step or self.between(1, max(kernel, 3)), dilation, pair))
        kernel, stride, dilation, pairs = zip(*axes, strict=True)
        return kernel, {"stride": stride, "padding": pairs if style == "any" else style, "dilation": dilation}

    def channels(self, x):
        return self.one_of(SIZES[:6] if math.prod(x.shape[:-1]) * 17 > 2 * _LARGE else (*SIZES, 24, 31, 32, 33))

    def conv(self, x, kind="conv"):
        def layer(x):
            kernel, fields = self.window(x, is_conv=True)
            groups, channels = 1, self.channels(x)
            if kind == "depthwise":
                groups = x.shape[3]
                channels = groups * (self.one_of([1, 1, 1, 2, 3]) if math.prod(x.shape) < _LARGE else 1)
            elif kind == "grouped":
                groups = self.one_of([n for n in (2, 3, 4, 5) if x.shape[3] % n == 0] or [1])
                channels = groups * self.between(1, 5)
            return self.sketch.conv(x, channels, kernel, groups=groups, **fields, **self.weighted())

        return self.on_image(x, layer)

    def depthwise(self, x):
        return self.conv(x, "depthwise")

    def grouped(self, x):
        return self.conv(x, "grouped")

    def dense(self, x):
        return self.sketch.dense(x, self.channels(x), keep_axes=self.chance(0.4), **self.weighted())

    def pool(self, x):
        def layer(x):
            window, fields = self.window(x, is_conv=False)
            del fields["dilation"]
            if self.chance(0.15):
                window, fields = x.shape[1:3], {}
            elif self.chance(0.2):
                fields["padding"] = tuple(((size - 1) // 2,) * 2 for size in window) if window == (3, 3) else "same"
            activation = self.one_of(["none"] * 4 + ["relu", "relu6"])
            return self.sketch.pool(x, self.one_of(["max", "average"]), window, activation=activation, **fields)

        return self.on_image(x, layer)

    def reduce(self, x):
        rank = len(x.shape)
        axes = tuple(range(1, rank - 1)) or (rank - 1,)
        if self.chance(0.4):
            axes = tuple(sorted({self.between(1, rank - 1), self.between(1, rank - 1)}))
        keep_axes = rank - len(axes) < 2 or self.chance(0.5)
        return self.sketch.reduce(x, self.one_of(["mean", "mean", "mean", "sum", "max", "max", "min"]), axes, keep_axes)

    def branch(self, x, channels):
        """Something of x's shape but for its channels, made from x."""
        if len(x.shape) != 4:
            return self.sketch.dense(x, channels, keep_axes=True, **self.weighted())
        kernel = tuple(self.one_of([1, 3, 3, 4]) if size > 1 else 1 for size in x.shape[1:3])
        fields = {"padding": self.one_of(["same", "causal"]), "dilation": (self.one_of([1, 1, 2, 3]),) * 2}
        return self.sketch.conv(x, channels, kernel, **fields, **self.weighted())

    def binary(self, a, b, kinds=(*("add", "add", "sub", "mul") * 2, "squared_difference", "max", "min", "prelu")):
        kind = self.one_of(kinds)
        a, b = (a, b) if kind in ("div", "prelu") else self.one_of([(a, b), (b, a)])
        fused = {"activation": self.weighted()["activation"]} if kind in ("add", "sub", "mul", "div") else {}
        return self.sketch.binary(a, b, kind, **fused)

    def divide(self, x):
        """TFLite Micro has no result for a division by zero, and a wrong one for the smallest quotients."""
        if not self.custom:
            return self.residual(x)
        return self.binary(x, self.branch(x, x.shape[-1]), ["div"])

    def attend(self, x):
        rows = (
            x
            if len(x.shape) > 2 and math.prod(x.shape[:-1]) * x.shape[-2] < _LARGE
            else self.sketch.reshape(x, x.shape[0], 1, -1)
        )
        return self.sketch.matmul(rows, self.unary(rows))

    def recur(self, x):
        standard = not self.custom or self.chance(0.3)
        fields = {"cell_bits": self.between(9, 15), "cell_limit": self.one_of([2**15, 2**15 - 1, 3000])}
        fields |= {"keeps_state": standard or self.chance(0.3), "gate_bits": 12 if standard else self.between(10, 12)}
        kind = "lstm" if standard else self.one_of(["lstm", "lstm", "gru", "gru", "rnn"])
        if not fields["keeps_state"]:
            fields |= {"function": self.one_of(["tanh", "relu"]), "initial": self.chance(0.5), "cell_bits": 10}
            fields |= {"final_cell": (0.03125, 5)} if kind == "lstm" and self.chance(0.7) else {}
        rows = self.sketch.reshape(
            x, 1, -1, x.shape[-1] if x.shape[-1] > 4 or len(x.shape) < 4 else math.prod(x.shape[2:])
        )
        return self.sketch.recurrent(rows, kind, self.channels(rows), standard, **fields)

    def unrolled(self, x):
        """A few steps of a gated cell, whose dense layers share their weights."""
        sketch, units = self.sketch, self.one_of(SIZES)
        state = sketch.dense(sketch.reshape(x, 1, -1), units)
        sums = sketch.dense(state, 2 * units + self.between(0, 1), style=self.weighted()["style"])
        first = sketch.builder.ops[-1]
        for _ in range(self.between(1, 2)):
            sums = sketch.binary(sums, sketch.constant(sums.shape[-1]), "add")
            gate, new = (sketch.add(Slice, sums, ranges=(range(1), range(at, at + units))) for at in (0, units))
            state = self.binary(sketch.binary(sketch.unary(gate, "logistic"), state, "mul"), new, ["add", "sub"])
            sums = sketch.dense_like(state, first, activation=self.one_of(["none"] * 5 + ["relu"]))
        return sums

    def remember(self, x):
        """A ring buffer, as a streaming convolution has, or a state that is filtered and added."""
        kept = self.between(1, 4)

        def ring(state):
            joined = self.sketch.concat([state, x], 1)
            ranges = [range(size) for size in joined.shape]
            ranges[1] = ranges[1][-kept:]
            return joined, self.sketch.add(Slice, joined, ranges=tuple(ranges))

        def filtered(state):
            result = self.binary(x, self.branch(state, x.shape[-1]) if self.chance(0.5) else state, ["add"])
            return result, result

        if self.chance(0.5):
            return self.sketch.state(x, x.shape, filtered)
        return self.sketch.state(x, (x.shape[0], kept, *x.shape[2:]), ring)

    def table(self, x):
        return self.sketch.add(Table, x, values=self.sketch.rng.integers(-128, 128, 256, np.int8))

    def normalize(self, x):
        kind = self.one_of(["l2", "l2", "rms", "layer"] if self.custom else ["l2"])
        quantization = scales.FIXED_OUTPUTS.get(kind, (0.03125, self.between(-30, 30)))
        epsilon = self.one_of([0.0, 2.0**-16, 0.25]) * (kind != "l2")
        return self.sketch.add(Normalize, x, kind=kind, epsilon=epsilon, quantization=quantization)

    def arg_max(self, x):
        if x.shape[axis := self.between(1, len(x.shape) - 1)] <= 128:
            self.sketch.add(ArgMax, x, axis=axis, smallest=self.chance(0.3), quantization=(1.0, 0))

    def rank(self, x):
        """Any bytes will do as floats. A generator of its own leaves the rest of the graph as it would be without."""
        if x.shape[-1] % 4:
            return x
        rng = np.random.default_rng(x.shape)
        counts = rng.choice([1, 2, 7, 254, 255], x.shape[-1])
        floats = (np.nan_to_num(rng.integers(-128, 128, 4 * count, np.int8).view("<f4")) for count in counts)
        return self.sketch.add(
            Rank,
            x,
            features=rng.integers(0, x.shape[-1] // 4, len(counts), np.int32),
            starts=np.cumsum([0, *counts], dtype=np.int32),
            thresholds=np.concatenate(list(map(np.sort, floats))),
        )

    def proximity(self, x):
        """Repeated vectors are equally near. One lies as far out as any can."""
        rng = np.random.default_rng(x.shape)
        count, outputs = rng.integers(1, 20), rng.integers(1, 6)
        width, nearest = rng.integers(1, outputs + 1), int(rng.integers(count + 1) * rng.integers(2))
        vectors = rng.integers(-8192, 8192, (count, x.shape[-1]), np.int16)[rng.integers(count, size=count)]
        vectors[0] = -(2**15)
        return self.sketch.add(
            Proximity,
            x,
            vectors=vectors,
            targets=rng.integers(0, outputs, (count, width), np.int32),
            weights=rng.integers(-40_000, 40_000, (count, width), np.int32),
            bias=rng.integers(-500, 500, outputs, np.int32),
            shift=9,
            nearest=nearest,
            decay=float(np.float32(rng.uniform(0.2, 4) / 10_000 / x.shape[-1])),
        )

    def forest(self, x):
        """Its trees may be bare leaves, and may share nodes. Over 256 nodes, their numbers need 16 bits."""
        rng, outputs, trees = self.sketch.rng, self.between(1, 5), self.between(1, 12)
        splits, leaves, width = self.one_of([0, 3, 40, 300]), self.between(1, 20), self.one_of([1, outputs])
        shift = self.between(0, 8)
        return self.sketch.add(
            Forest,
            x,
            roots=rng.integers(0, splits // 2 + leaves, trees, np.int32),
            targets=rng.integers(0, outputs - width + 1, trees, np.int32),
            features=rng.integers(0, x.shape[-1], splits, np.int32),
            thresholds=rng.integers(-128, 128, splits, np.int8),
            children=rng.integers(np.arange(1, splits + 1)[:, np.newaxis], splits + leaves, (splits, 2), np.int32),
            leaves=rng.integers(0, (500 << shift) // (trees + 1), (leaves, width), np.uint16),
            bias=rng.integers(-200 << shift, 0, outputs, np.int32),
            shift=shift,
        )

    def transposed_conv(self, x):
        def layer(x):
            grows = math.prod(x.shape) < _LARGE // 2
            kernel, stride = (
                [self.between(1, most) if size > 1 else 1 for size in x.shape[1:3]] for most in (5, 1 + 2 * grows)
            )
            cropped = tuple(self.between(0, taps // 2) for taps in kernel)
            size = tuple(max(n * step - self.between(0, 1), 1) for n, step in zip(x.shape[1:3], stride, strict=True))
            fields = self.sketch.weights(
                x, (self.one_of(SIZES[:6]), *kernel, x.shape[3]), self.one_of(WEIGHT_STYLES[:2])
            )
            fields |= {"quantization": (0.03125, self.between(-20, 20)), "activation": self.weighted()["activation"]}
            return self.sketch.rewritten(
                "transposed_conv", x, size=size, stride=tuple(stride), cropped=cropped, **fields
            )

        return self.on_image(x, layer)

    def resize(self, x):
        def layer(x):
            most = 3 if math.prod(x.shape) < _LARGE // 2 else 1
            sizes = [
                (n, self.one_of([n * min(most, 2), n * most, self.between(1, n * most)]) if n > 1 else 1)
                for n in x.shape[1:3]
            ]
            mode = self.one_of([(False, True), (False, True), (True, False), (False, False)])
            if self.chance(0.5):
                return self.sketch.add(
                    Interpolate, x, positions=tuple(resizing.bilinear_positions(*each, *mode) for each in sizes)
                )
            indices = [range(x.shape[0]), *(resizing.nearest_indices(*each, *mode) for each in sizes)]
            return self.sketch.rewritten("resampled", self.sketch.reshape(x, *x.shape), indices)

        return self.on_image(x, layer)

    def gather(self, x):
        axis = self.between(1, len(x.shape) - 1)
        every, grows = np.arange(x.shape[axis]), math.prod(x.shape) < _LARGE
        mirrored = np.pad(every, (self.between(0, 3), self.between(1, 3)), self.one_of(["reflect", "edge", "wrap"]))
        anyhow = self.sketch.rng.choice(every, len(every))
        indices = self.one_of([mirrored, np.tile(every, 2), every.repeat(3), anyhow] if grows else [anyhow])
        return self.sketch.add(Gather, x, axis=axis, indices=tuple(indices.tolist()))

    def residual(self, x):
        """A very wide tensor gets no branch, whose weights would take megabytes."""
        y, branches = x, self.one_of([0, 1, 1, 1, 2, 2])
        for _ in range(branches if x.shape[-1] <= 1024 else 0):
            y = self.branch(y, x.shape[-1])
        return self.binary(x, y)

    def excite(self, x):
        rank = len(x.shape)
        pooled = self.sketch.reduce(x, "mean", tuple(range(1, rank - 1)), keep_axes=True) if rank > 2 else x
        gate = self.sketch.unary(self.sketch.dense(pooled, x.shape[-1], keep_axes=True), "logistic")
        return self.binary(x, gate, ["mul"])

    def broadcast(self, x):
        """With a constant or a further input, of any shape that broadcasts to x's."""
        anyhow = tuple(self.one_of([1, size]) for size in x.shape)[self.between(0, len(x.shape) - 1) :]
        shape = self.one_of([x.shape, x.shape[-1:], (1,), anyhow, anyhow])
        if self.single_input or self.chance(0.6):
            return self.binary(x, self.sketch.constant(*shape))
        return self.binary(x, self.sketch.input(*shape))

    def unary(self, x):
        kind = self.one_of(UNARY_KINDS)
        return self.sketch.unary(x, kind, alpha=self.one_of([0.25, 0.3125, 0.0078125, 1.5]) * (kind == "leaky_relu"))

    def softmax(self, x):
        if x.shape[-1] >= 512:  # TFLite Micro aborts if the exponentials add up to 512.
            return self.unary(x)
        if self.chance(0.3):
            return self.sketch.softmax(x, "log_softmax")
        return self.sketch.softmax(x, beta=self.one_of([1.0, 1.0, 1.0, 0.5, 3.0]))

    def concat(self, x):
        last = len(x.shape) - 1
        axis, parts = last if self.chance(0.6) else self.between(1, last), []
        for _ in range(self.between(1, 2) if math.prod(x.shape) < _LARGE else 1):
            shape = (*x.shape[:axis], self.between(1, 5), *x.shape[axis + 1 :])
            source = self.one_of(["branch"] * 4 + ["itself", "constant", "constant" if self.single_input else "input"])
            if source == "branch":
                parts.append(self.branch(x, shape[-1]))
            elif source == "constant":
                parts.append(self.sketch.constant(*shape, quantization=quantization_of(x)))
            else:
                parts.append(x if source == "itself" else self.sketch.input(*shape))
        parts.insert(self.between(0, len(parts)), x)
        return self.sketch.concat(parts, axis)

    def pad(self, x):
        padding = [(self.between(0, 2), self.between(0, 2)) for _ in x.shape]
        padding[0], padding[-1] = (0, 0), padding[-1] if self.chance(0.4) or len(x.shape) == 2 else (0, 0)
        value = x.zero_point if self.chance(0.7) else self.between(-128, 127)
        return self.sketch.add(Pad, x, padding=tuple(padding), value=value)

    def reshape(self, x):
        shape, rest = [x.shape[0]], math.prod(x.shape[1:])
        for _ in range(self.between(0, 2)):
            shape.append(self.one_of([size for size in range(1, 40) if rest % size == 0]))
            rest //= shape[-1]
        if rest > 64 and len(shape) > 1:
            return self.sketch.reshape(x, x.shape[0], -1, x.shape[-1])
        return self.sketch.reshape(x, *shape, rest)

    def transpose(self, x):
        inner = (1 + self.sketch.rng.permutation(len(x.shape) - 1)).tolist()
        return self.sketch.add(Transpose, x, permutation=(0, *inner))

    def slice(self, x):
        ranges = [range(size) for size in x.shape]
        for axis in {self.between(1, len(ranges) - 1) for _ in range(2)}:
            size = x.shape[axis]
            start = self.between(0, size // 2) if self.chance(0.8) else size - 1
            ranges[axis] = range(start, self.between(max(start + 1, size // 2), size))[
                :: self.one_of([1, 1, 1, 2, 3, -1])
            ]
        shape = tuple(map(len, ranges))
        if len(shape) > 2 and shape[1] == 1 and self.chance(0.5):
            shape = shapes.without(shape, [1])
        return self.sketch.add(Slice, x, ranges=tuple(ranges), shape=shape)
