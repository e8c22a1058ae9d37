"""Joins trees that a file lists one by one, as it does for an isolation forest or AdaBoost, into one ensemble.

Whatever the file computes from a single tree's result depends only on the leaf. So it is computed here, for each leaf.
"""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from drivewatch.codegen.importers.estimator_layers import Rewriter, attributes_of
from drivewatch.codegen.importers.trees import ML_DOMAIN, TREES, Trees


def merge_forests(rewriter: Rewriter) -> list[onnx.NodeProto]:
    """The rewriter's nodes, with each sum of functions of single trees as one node, and every tree written out."""
    producers = {name: node for node in rewriter.nodes for name in node.output}
    roots: dict[str, str] = {}
    members: dict[str, list[onnx.NodeProto]] = {}
    nodes = []
    for node in rewriter.nodes:
        sources = [roots.get(name) for name in node.input if name and name not in rewriter.tensors]
        if node.op_type == TREES and len(rewriter.forests[node.output[0]].roots) == 1:
            roots[node.output[0]], members[node.output[0]] = node.output[0], []
        elif node.op_type == "ConstantOfShape" and sources[0] and producers[node.input[0]].op_type == "Shape":
            # AdaBoost fills the shape of its first tree's result, and uses that for all. One value broadcasts to it.
            rewriter.tensors[node.output[0]] = attributes_of(node)["value"]
            rewriter.tensors[node.output[0]].name = node.output[0]
            continue
        elif len(set(sources)) == 1 and (root := sources[0]):
            roots |= dict.fromkeys(node.output, root)
            members[root].append(node)
        elif node.op_type == "Sum" and len(sources) == len(node.input) and all(sources):
            terms = [_term(rewriter, producers, roots[name], members[roots[name]], name) for name in node.input]
            found = [term for term in terms if term]
            if len(found) == len(terms) and len({(source, len(trees.base)) for source, trees in found}) == 1:
                rewriter.forests[node.output[0]] = Trees.joined([trees for _, trees in found])
                node = helper.make_node(TREES, [found[0][0]], node.output, node.name, domain=ML_DOMAIN)
        nodes.append(node)
    for node in (node for node in nodes if node.op_type == TREES):
        node.attribute.extend(
            helper.make_attribute(*each) for each in rewriter.forests[node.output[0]].attributes().items()
        )
    return nodes


def _term(
    rewriter: Rewriter, producers: dict[str, onnx.NodeProto], root: str, steps: list[onnx.NodeProto], end: str
) -> tuple[str, Trees] | None:
    """The features that a term of the sum reads, and a tree that gives the term. None if it cannot be computed."""
    trees, source = rewriter.forests[root], producers[root].input[0]
    while (before := producers.get(source)) and before.op_type in ("Gather", "Identity"):
        if before.op_type == "Gather":
            columns = rewriter.constant(before.input[1])
            if columns is None or attributes_of(before).get("axis") not in (1, -1):
                break
            trees = replace(trees, features=columns[trees.features])
        source = before.input[0]
    leaves = rewriter.evaluated(steps, root, (trees.leaves + trees.base).astype(np.float32), end)
    if leaves is None or leaves.shape[:-1] != (len(trees.leaves),):
        return None  # The steps then stay, and are judged as layers.
    return source, replace(trees, leaves=leaves.astype(np.float64), base=np.zeros(leaves.shape[1]))
