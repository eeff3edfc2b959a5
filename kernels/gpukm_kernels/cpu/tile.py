"""The register-blocked core of the screen: a few coded rows against one tile of coded centres.

Lanes are centres and rows are broadcast from where they lie, so any list of rows is scored at full speed with no
packing. A tile is int16 [width / DEPTH][TILE × DEPTH], with each step's values placed by `step_place`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpukm_kernels.cpu.compiler import Array, inline
from gpukm_kernels.cpu.isa import ISA
from gpukm_kernels.cpu.memory import listed, load
from gpukm_kernels.cpu.records import TILE, Codebook, Codes
from gpukm_kernels.cpu.vector import (
    I32,
    Lowered,
    Vec,
    Vector,
    address,
    broadcast,
    call,
    cast,
    join,
    multiply_add,
    primitive,
    read,
    repeat,
    shuffle,
    write,
)

ROWS, DEPTH = ISA.rows, ISA.depth
I16 = ir.IntType(16)


@inline
def step_place(centre: int, column: int) -> int:
    """Where one step of a tile holds a column of a centre.

    At depth 4 a broadcast puts columns 0 and 1 in the even lanes, and 2 and 3 in the odd ones. So a centre has its own
    lane in one register and the adjacent lane in a second, and one swap and one add join them.
    """
    if DEPTH < 4:
        return centre * DEPTH + column
    swapped = (centre ^ column >> 1) & 1
    return (swapped * TILE + (centre ^ swapped)) * 2 + (column & 1)


def _products(builder: Any, row: Any, tile: Any) -> list[Any]:
    """One step's products of a row with a tile, as int32 vectors."""
    columns = read(builder, row, ir.IntType(16 * DEPTH))
    if not ISA.pair_product:
        wide = ir.VectorType(I32, TILE)
        centres = read(builder, tile, ir.VectorType(I16, TILE))
        return [builder.mul(builder.sext(centres, wide), builder.sext(broadcast(builder, columns, TILE), wide))]
    operand, result = ir.VectorType(I16, 2 * ISA.pair_lanes), ir.VectorType(I32, ISA.pair_lanes)
    columns = builder.bitcast(broadcast(builder, columns, operand.count // DEPTH), operand)
    return [
        call(builder, ISA.pair_product, result, read(builder, builder.gep(tile, [I32(start)]), operand), columns)
        for start in range(0, TILE * DEPTH, operand.count)
    ]


@primitive
def _dots(_: Any, codes: Any, items: Any, start: Any, count: Any, tiles: Any, tile: Any) -> Lowered:
    """int32 [count][TILE]: the dot products of rows codes[items[start:start + count]] with tiles[tile]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        intp = cgutils.intp_t
        width = builder.extract_value(context.make_array(codes)(context, builder, args[0]).shape, 1)
        rows = [
            address(context, builder, codes, args[0], builder.mul(row, width))
            for row in listed(context, builder, items, args[1], args[2], count.literal_value)
        ]
        centres = address(context, builder, tiles, args[4], builder.mul(args[5], builder.mul(width, intp(TILE))))

        entry, loop = builder.block, builder.append_basic_block("columns")
        builder.branch(loop)
        builder.position_at_end(loop)
        column = builder.phi(intp)
        step = builder.gep(centres, [builder.mul(column, intp(TILE))])
        sums, is_lone = [], len(rows) == 1  # One row would wait on each fused sum, and LLVM fuses no difference.
        for row in rows:
            for product in _products(builder, builder.gep(row, [column]), step):
                builder.position_at_start(loop)
                running = builder.phi(product.type)
                builder.position_at_end(loop)
                sums.append(builder.sub(running, product) if is_lone else builder.add(running, product))
                running.add_incoming(ir.Constant(product.type, None), entry)
                running.add_incoming(sums[-1], loop)
        following = builder.add(column, intp(DEPTH))
        column.add_incoming(intp(0), entry)
        column.add_incoming(following, loop)
        done = builder.append_basic_block("columns.done")
        builder.cbranch(builder.icmp_signed("<", following, width), loop, done)
        builder.position_at_end(done)

        sums = list(map(builder.neg, sums)) if is_lone else sums
        if DEPTH < 4:
            return join(builder, sums)
        halves = zip(sums[::2], sums[1::2], strict=True)
        return join(builder, [builder.add(a, shuffle(builder, b, b, (j ^ 1 for j in range(TILE)))) for a, b in halves])

    return Vector(types.int32, TILE * count.literal_value)(codes, items, types.intp, count, tiles, types.intp), emit


@primitive
def pair_products(_: Any, a: Any, b: Any) -> Lowered:
    """In each int32 lane, the dot product of the two int16 that `a` holds there with the two that `b` does."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y = (builder.bitcast(words, ir.VectorType(I16, 2 * a.lanes)) for words in args)
        if not ISA.pair_product:
            products = builder.mul(*(builder.sext(halves, ir.VectorType(I32, 2 * a.lanes)) for halves in (x, y)))
            return builder.add(*(shuffle(builder, products, products, range(odd, 2 * a.lanes, 2)) for odd in (0, 1)))
        result, step = ir.VectorType(I32, ISA.pair_lanes), 2 * ISA.pair_lanes
        spans = (range(first, first + step) for first in range(0, 2 * a.lanes, step))
        parts = ((shuffle(builder, x, x, span), shuffle(builder, y, y, span)) for span in spans)
        return join(builder, [call(builder, ISA.pair_product, result, *part) for part in parts])

    return a(a, b), emit


@primitive
def spread(_: Any, values: Any, items: Any, start: Any, count: Any) -> Lowered:
    """[count][TILE]: each of values[items[start:start + count]], across the lanes of its row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = listed(context, builder, items, args[1], args[2], count.literal_value)
        scalars = [builder.load(address(context, builder, values, args[0], row)) for row in rows]
        return join(builder, [broadcast(builder, scalar, TILE) for scalar in scalars])

    return Vector(values.dtype, TILE * count.literal_value)(values, items, types.intp, count), emit


def _scorer(count: int) -> Any:
    @inline
    def scores(codes: Codes, items: Array, start: int, book: Codebook, tile: int) -> Vec:
        """float32 [count][TILE]: squared distances between the coded rows items[start:start + count] and a tile."""
        dots = cast(_dots(codes.values, items, start, count, book.tiles, tile), np.float32)
        scaled = dots * repeat(load(book.scale, tile * TILE, TILE), count)
        norms = spread(codes.norm, items, start, count) + repeat(load(book.norm, tile * TILE, TILE), count)
        return multiply_add(scaled, spread(codes.scale, items, start, count), norms)

    return scores


batch_scores = _scorer(ROWS)
row_scores = _scorer(1)


@primitive
def store_mask(_: Any, array: Any, index: Any, mask: Any) -> Lowered:
    """Store a mask of [count][TILE] lanes as `count` int16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        packed = builder.bitcast(args[2], ir.IntType(mask.lanes))
        write(builder, address(context, builder, array, args[0], args[1]), packed)

    return types.void(array, types.intp, mask), emit
