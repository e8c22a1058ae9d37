import pytest

from drivewatch.codegen import scales
from tests.codegen.graphs import Sketch


@pytest.mark.parametrize(
    ("real", "expected"),
    [
        (1, (2**30, 1)),
        (0.75, (3 * 2**29, 0)),
        (1 - 2**-40, (2**30, 1)),
        (2**-32, (2**30, -31)),
        (2**-33, (0, 0)),
        (0, (0, 0)),
    ],
)
def test_quantize_multiplier(real, expected):
    assert scales.quantize_multiplier(real) == expected


@pytest.mark.parametrize(
    ("activation", "scale", "expected"),
    [
        ("none", 0.1, (-128, 127)),
        ("relu", 0.1, (-20, 127)),
        ("relu6", 0.1, (-20, 40)),
        ("relu6", 1e-12, (-20, 127)),
        ("relu_n1_to_1", 2, (-21, -19)),
    ],
)
def test_activation_range(activation, scale, expected):
    sketch = Sketch()
    sketch.pool(sketch.input(1, 1, 1, 1, scale=scale, zero_point=-20), "max", (1, 1), activation=activation)
    assert scales.activation_range(sketch.builder.ops[0]) == expected
