"""Collects every layer that cannot be compiled, so that one message can list them all."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from drivewatch.codegen.errors import InputError
from drivewatch.codegen.shapes import GraphError

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)
"""Python and NumPy raise these when a layer's operands are not of the number, type or size that its format demands."""


class UnsupportedError(InputError):
    """A layer is valid, but the graph cannot express it."""


class BlockedError(Exception):
    """A layer cannot be judged, since it reads the output of one that was not converted."""


_WAYS_OUT = {
    "CONV_3D CONV_3D_TRANSPOSE": "3-D convolutions are not supported; fold one axis into the channels",
    "DENSIFY": "its weights are stored as a sparse tensor; convert the model without EXPERIMENTAL_SPARSITY",
    "NOT_EQUAL REDUCE_ANY": "a mask, such as Keras's Masking makes, is not supported; train on whole windows",
    "MaxUnpool": "unpooling by indices is not supported; upsample instead",
    "IF Scan": "loops and branches are not supported; unroll it, for a Keras RNN with unroll=True",
    "UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM LSTM RNN SVDF": (
        "the only fused recurrent layer is UNIDIRECTIONAL_SEQUENCE_LSTM; unroll this one, or export it to ONNX"
    ),
    "RFFT2D COMPLEX_ABS REAL IMAG DFT STFT": (
        "a network cannot hold a Fourier transform; leave it to a recipe's front end"
    ),
    "TOPK_V2 TopK NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 NonMaxSuppression": (
        "a network cannot sort; end the model before this layer, and rank its scores in your firmware"
    ),
    "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RandomNormal RandomNormalLike RandomUniform RandomUniformLike": (
        "it draws random numbers; export the model without sampling, for a variational autoencoder with its mean"
    ),
}


def unsupported(kind: str) -> UnsupportedError:
    """The error for an operator that has no conversion."""
    if kind.startswith("custom operator"):
        return UnsupportedError("its code is not in the file; convert with TFLITE_BUILTINS alone, or leave it out")
    reason = next((text for kinds, text in _WAYS_OUT.items() if kind in kinds.split()), "")
    return UnsupportedError(reason or "this operator is not supported; replace it, or end the model before it")


def support(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


class Problems:
    def __init__(self, lines: Iterable[str] = ()) -> None:
        self.lines = list(lines)
        self.blocked: list[str] = []
        """These layers are reported only if no other problem explains them."""

    @contextmanager
    def of_layer(self, name: str, kind: str) -> Iterator[None]:
        """Record a failure inside the `with` block as a problem of this layer, and carry on."""
        try:
            yield
        except BlockedError:
            self.blocked.append(f"{name!r} ({kind}): it reads a value that no layer before it gives")
        except (UnsupportedError, GraphError) as error:
            self.lines.append(f"{name!r} ({kind}): {error}")
        except MALFORMED as error:
            self.lines.append(f"{name!r} ({kind}): its operands are malformed ({error})")

    def raise_any(self) -> None:
        lines = self.lines or self.blocked
        if count := len(lines):
            heading = f"{count} {'layer' if count == 1 else 'layers'} cannot be compiled"
            raise InputError("\n  ".join([f"{heading} (docs/reference/operators.md lists what can):", *lines]))
