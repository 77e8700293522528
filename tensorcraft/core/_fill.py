"""Fills an array of floats with zeros, as a step of a plan."""

from ..runtime._operand import Operand
from ._builder import PlanBuilder
from ._map import Formula, launch_map


def add_zeros(builder: PlanBuilder, target: Operand) -> None:
    launch_map(builder, "fill", Formula("0.0f"), target, [target])  # a map needs an input
