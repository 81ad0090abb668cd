"""Makes the batch and input size dynamic in a YOLO graph that was exported for one of each.

Such a graph depends on them only through constants: the shapes in Reshape nodes, and grids with a value
for each cell. A smaller picture's grid is the top left of the exported one, so the grids are cut to size.
The edits go by the constants' values, so their result must be tried before it is trusted.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from tracklane.engines.graphs.edit import add_constant, constants_of, inputs_of, parse_nodes, set_nodes
from tracklane.engines.manifest import Size

# What an entry of a shape is a multiple of. Rows, columns and cells are those of the coarsest grid.
_ONE, _BATCH, _ROWS, _COLUMNS, _CELLS = range(5)
_STRIDES = (4, 8, 16, 32, 64)


def make_dynamic(
    model: onnx.ModelProto, batch: int, size: Size, stride: int, dynamic_size: bool, anchors: int
) -> None:
    """Edits a graph, in place, to take any batch and, with `dynamic_size`, smaller inputs too.

    It was exported for `batch` and `size`, `stride` is its coarsest stride in pixels, and `anchors` is
    the number of boxes in one cell. Its declared input and output are left for `assemble` to replace.
    """
    graph = model.graph
    (pixels,) = inputs_of(graph)
    constants = constants_of(graph)
    grids = _Grids(size, stride if dynamic_size else 0, anchors)
    # These compute `free_factors`, whose entries are in the order of _ONE to _CELLS.
    nodes = parse_nodes(
        f"""
        $divisors = Constant <value = int64[4] {{1, 3, {stride}, {stride}}}> ()
        $row_index = Constant <value = int64[1] {{2}}> ()
        $column_index = Constant <value = int64[1] {{3}}> ()
        $side_indices = Constant <value = int64[2] {{2, 3}}> ()
        $order = Constant <value = int64[4] {{1, 0, 2, 3}}> ()
        $input_shape = Shape ("{pixels.name}")
        $coarse = Div ($input_shape, $divisors)
        $sides = Gather ($coarse, $side_indices)
        $rows = Gather ($coarse, $row_index)
        $columns = Gather ($coarse, $column_index)
        $cells = Mul ($rows, $columns)
        $ordered = Gather ($coarse, $order)
        $factors = Concat <axis = 0> ($ordered, $cells)
        """,
        "free_",
    )
    for number, node in enumerate(graph.node):
        for index, name in enumerate(node.input):
            if name not in constants:
                continue
            value, new = constants[name], f"free_{number}_{index}"
            if node.op_type in ("Reshape", "Expand") and index == 1 and node.input[0] not in constants:
                factors, multiples = grids.factorise(value.tolist(), batch, node.op_type == "Reshape")
                indices = add_constant(graph, f"{new}_indices", factors)
                multipliers = add_constant(graph, f"{new}_multiples", multiples)
                nodes.append(onnx.helper.make_node("Gather", ["free_factors", indices], [f"{new}_factors"]))
                nodes.append(onnx.helper.make_node("Mul", [f"{new}_factors", multipliers], [new]))
                node.input[index] = new
            elif node.op_type in ("Add", "Sub", "Mul", "Div") and (cut := grids.cut(graph, name, value, new)):
                nodes += cut
                node.input[index] = new
        nodes.append(node)
    set_nodes(graph, nodes)


class _Grids:
    """Finds and rewrites the constants that depend on the input size, by their feature-map dimensions.

    A grid is a constant with a value for each cell of a feature map, such as YOLO's cell offsets. It is
    recognised by a pyramid level's rows and columns, or by the cell count of flattened levels. With a
    `stride` of 0 nothing is recognised, so the input size stays fixed.
    """

    def __init__(self, size: Size, stride: int, anchors: int) -> None:
        scales = [stride // each for each in _STRIDES if each <= stride]
        self._coarse = Size(*(side // (stride or 1) for side in size))
        self._cells = self._coarse.height * self._coarse.width
        # How many times finer than the coarsest each level's grid is, by its rows and columns.
        self._scale_of = {
            (scale * self._coarse.height, scale * self._coarse.width): scale for scale in scales
        }
        # A flattened tensor holds the cells of one or more neighbouring levels.
        runs = [scales[first:last] for last in range(len(scales) + 1) for first in range(last)]
        self._levels_of = {self._cells * sum(scale**2 for scale in run): run for run in runs}
        self._counts = {count * each for count in self._levels_of for each in (1, anchors)}

    def factorise(self, shape: list[int], batch: int, with_size: bool) -> tuple[list[int], list[int]]:
        """Expresses each dimension of a constant shape as a run-time quantity times a fixed multiplier.

        Returns the quantities (_ONE to _CELLS) and the multipliers. Without `with_size`, only the batch
        dimension can become dynamic.
        """
        factors = [_ONE] * len(shape)
        if shape[0] > 0 and shape[0] % batch == 0:
            factors[0] = _BATCH
        if (
            factors == [_BATCH, _ONE] and with_size
        ):  # A flattening, which may be of any multiple of the cells.
            return factors, [shape[0] // batch, -1]
        sides = [axis for axis, pair in enumerate(pairwise(shape)) if axis and pair in self._scale_of]
        counts = [axis for axis, entry in enumerate(shape) if axis and entry in self._counts]
        # Only the last match counts, since a number of channels may equal a number of cells.
        if with_size and sides:
            factors[sides[-1] : sides[-1] + 2] = _ROWS, _COLUMNS
        elif with_size and counts and -1 not in shape[1:]:
            factors[counts[-1]] = _CELLS
        exported = (1, batch, *self._coarse, self._cells)
        return factors, [entry // exported[factor] for entry, factor in zip(shape, factors, strict=True)]

    def cut(self, graph: onnx.GraphProto, name: str, value: NDArray[Any], new: str) -> list[onnx.NodeProto]:
        """Returns nodes that crop the grid constant `name` to the feature-map size of the run-time input.

        Their output tensor is named `new`. The list is empty if `value` does not have a grid's shape.
        """
        for axis, pair in enumerate(pairwise(value.shape)):
            if pair in self._scale_of:
                return self._top_left(name, axis, self._scale_of[pair], new)
        for axis, count in enumerate(value.shape):
            if count in self._levels_of:
                nodes = self._kept_cells(graph, self._levels_of[count], new)
                return [*nodes, onnx.helper.make_node("Gather", [name, f"{new}_cells"], [new], axis=axis)]
        return []

    def _kept_cells(self, graph: onnx.GraphProto, scales: list[int], new: str) -> list[onnx.NodeProto]:
        """Returns nodes that give `<new>_cells`: the indices of the cells to keep in a flattened grid."""
        nodes, parts = [], []
        first = 0
        for scale in scales:
            part = f"{new}_level{scale}"
            numbers = first + np.arange(scale**2 * self._cells).reshape(scale * self._coarse.height, -1)
            nodes += self._top_left(add_constant(graph, f"{part}_all", numbers), 0, scale, f"{part}_kept")
            flat = add_constant(graph, f"{part}_flat", [-1])
            nodes.append(onnx.helper.make_node("Reshape", [f"{part}_kept", flat], [part]))
            parts.append(part)
            first += numbers.size
        return [*nodes, onnx.helper.make_node("Concat", parts, [f"{new}_cells"], axis=0)]

    def _top_left(self, name: str, axis: int, scale: int, new: str) -> list[onnx.NodeProto]:
        """Returns nodes that slice a grid to the actual input's size. Its rows lie along `axis`."""
        text = f"""
            $starts = Constant <value = int64[2] {{0, 0}}> ()
            $axes = Constant <value = int64[2] {{{axis}, {axis + 1}}}> ()
            $scale = Constant <value = int64 {{{scale}}}> ()
            $ends = Mul (free_sides, $scale)
            {new} = Slice ("{name}", $starts, $ends, $axes)
        """
        return parse_nodes(text, f"{new}_")
