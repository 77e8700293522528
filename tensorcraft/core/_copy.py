"""Copies an input aside: to change its layout, or before writing `out` would destroy it."""

from ..runtime._operand import Operand
from ._builder import PlanBuilder
from ._map import Formula, launch_map


def copy_into(builder: PlanBuilder, target: Operand, source: Operand) -> Operand:
    # An element that keeps its type is never converted, so every bit survives.
    launch_map(builder, "copy", Formula("x0"), target, [source])
    return target


def snapshot(builder: PlanBuilder, source: Operand) -> Operand:
    compact = source.compact()
    copy = copy_into(builder, builder.scratch(compact.shape, source.dtype), compact)
    return copy.broadcast_to(source.shape, "the copy")
