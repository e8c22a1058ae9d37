"""Tiny hand-written libraries with a compiled network's interface, to plant faults in."""

import shutil

import numpy as np
import pytest

from drivewatch.codegen.graph import Graph, Tensor
from drivewatch.hil.networks import Network, network_stimulus
from drivewatch.hil.toolchain import clang, gcc
from drivewatch.hil.vectors import Stage, Vector

needs_gcc = pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
COMPILERS = [pytest.param(gcc, marks=needs_gcc), clang]

HEADER = """
#include <stddef.h>
#include <stdint.h>
#define {NAME}_ARENA_BYTES {arena_bytes}
#define {NAME}_INPUTS 1
#define {NAME}_OUTPUTS 1
int8_t *{name}_input(void *arena, unsigned index);
size_t {name}_input_bytes(unsigned index);
const int8_t *{name}_output(const void *arena, unsigned index);
int {name}_run(void *arena);
"""
SOURCE = """
#include "{name}.h"
int8_t *{name}_input(void *arena, unsigned index) {{ return arena; }}
size_t {name}_input_bytes(unsigned index) {{ return {size}; }}
const int8_t *{name}_output(const void *arena, unsigned index) {{ return (const int8_t *)arena + {size}; }}
{helpers}
int {name}_run(void *arena)
{{
    int8_t *in = arena, *out = in + {size};
    for (int i = 0; i < {size}; i++)
        out[i] = (int8_t)~in[i];
    {extra}
    return 0;
}}
"""


def inverter(name="toy", size=40, extra="", helpers="", files=None):
    """Inverts each bit of `size` bytes, then runs the statements `extra`."""
    fields = {"name": name, "NAME": name.upper(), "size": size, "arena_bytes": 2 * size}
    sources = {
        f"{name}.h": HEADER.format(**fields),
        f"{name}.c": SOURCE.format(**fields, extra=extra, helpers=helpers),
    }
    graph = Graph((Tensor("in", (1, size), 1.0, 0),), (Tensor("out", (1, size), 1.0, 0),), ())
    return Network(name, graph, sources | (files or {}), 2 * size)


def examples(network, count=2, seed=0):
    return [np.random.default_rng(seed).integers(-128, 128, (count, *network.graph.inputs[0].shape), np.int8)]


def inverter_vector(network, library=0):
    [values] = examples(network)
    return Vector(network_stimulus(network.graph, [values], library), [Stage("output", ~values)])
