"""Single layers at the sizes where a kernel changes its shape: tiles, unrolled loops, long sums and far offsets."""

from dataclasses import replace

import numpy as np

from tests.codegen.graphs import Sketch

# Method, input shape, arguments.
_LAYERS = [
    # A dense tile is 8 channels, its loop 32 inputs, and a stretch of a long sum 480.
    *(
        ("dense", (1, inputs), {"channels": n})
        for inputs, n in [(31, 7), (32, 8), (33, 9), (131, 1), (68, 2), (67, 17)]
    ),
    *(("dense", (1, n), {"channels": 35, "style": "huge_bias"}) for n in (3, 479, 480, 483, 484, 961, 1445)),
    ("dense", (1, 5000), {"channels": 11}),
    ("dense", (1, 700), {"channels": 6, "style": "extreme"}),
    # A convolution's tile is 4 channels by 2 pixels.
    *(("conv", (1, 3, 3, depth), {"channels": n}) for depth, n in [(30, 11), (32, 12), (33, 13), (34, 18), (66, 16)]),
    *(("conv", (1, 3, 1, n), {"channels": 14, "style": "huge_bias"}) for n in (480, 482, 1000)),
    ("conv", (1, 4, 5, 250), {"channels": 12, "kernel": (3, 3), "padding": "same", "activation": "relu"}),
    ("conv", (1, 2, 1, 3), {"channels": 4200, "activation": "relu"}),
    ("conv", (1, 1, 900, 1), {"channels": 16, "kernel": (1, 129), "stride": (1, 16), "padding": "same"}),
    ("conv", (1, 49, 10, 1), {"channels": 8, "kernel": (10, 4), "stride": (2, 2), "padding": "same"}),
    ("conv", (1, 5, 70, 64), {"channels": 8, "kernel": (3, 3), "stride": (2, 9), "dilation": (2, 1)}),
    ("conv", (1, 200, 1, 6), {"channels": 10, "kernel": (3, 1), "dilation": (64, 1), "padding": "causal"}),
    # A depthwise tile has up to 7 outputs, and a line 16 taps.
    *(("depthwise", (1, 3, width, 5), {"kernel": (3, 3), "padding": "same"}) for width in (1, 2, 6, 7, 8, 13, 19, 25)),
    *(("depthwise", (1, 1, 90, 3), {"kernel": (1, taps), "activation": "relu"}) for taps in (23, 24, 25, 40, 41, 90)),
    ("depthwise", (1, 300, 1, 2), {"kernel": (200, 1), "stride": (3, 1), "padding": "same", "multiplier": 2}),
    ("depthwise", (1, 9, 11, 3), {"kernel": (7, 7), "padding": "same", "activation": "relu6"}),
    ("depthwise", (1, 3, 9, 1100), {"kernel": (3, 3), "stride": (2, 2), "padding": "same"}),
    ("depthwise", (1, 4, 40, 2), {"kernel": (2, 33), "padding": "same"}),
    ("pool", (1, 20, 20, 9), {"kind": "max", "window": (5, 5), "stride": (3, 3), "padding": "same"}),
    ("reduce", (1, 700, 6), {"kind": "mean", "axes": (1,)}),
    ("reduce", (1, 4, 5, 6), {"kind": "mean", "axes": (1, 3)}),
    ("softmax", (1, 600), {}),
    # Up to 16 values are computed, and more are looked up.
    *(("unary", (1, n), {"kind": kind}) for n in (16, 17) for kind in ("relu", "abs", "requantize")),
    *(("unary", (1, 16), {"kind": "leaky_relu", "alpha": alpha}) for alpha in (0.25, -0.5, 1.5)),
]


def _single(seed, method, shape, arguments):
    sketch = Sketch(seed)
    return sketch.graph(getattr(sketch, method)(sketch.input(*shape), **arguments))


def _at_the_pairing_limit(inputs):
    """A first layer that nearly always gives -128 drives the second one's sums to the largest that they can be."""
    sketch = Sketch(inputs)
    x = sketch.input(1, 3, 1, 2, zero_point=0)
    lowest = sketch.conv(x, inputs, quantization=(1.0, 0))
    wide = sketch.conv(lowest, 6, quantization=(1.0, 0))
    first, second = sketch.builder.ops
    saturating = replace(first, weights=np.ones_like(first.weights), weight_scales=np.float32([0.4 / x.scale]))
    saturating = replace(saturating, bias=np.full(inputs, -500, np.int32))
    weights = np.repeat(np.int8([127, -127, -127, 127, 127, 127]), inputs).reshape(second.weights.shape)
    summing = replace(second, weights=weights, bias=np.zeros(6, np.int32), weight_scales=np.float32([0.007 / inputs]))
    sketch.builder.ops[:] = saturating, summing
    return sketch.graph(wide)


def edge_graphs():
    singles = [_single(seed, *layer) for seed, layer in enumerate(_LAYERS)]
    return dict(enumerate([*singles, *map(_at_the_pairing_limit, (516, 517, 1100))]))
