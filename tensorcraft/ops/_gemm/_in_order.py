"""Products in tc.batch_invariant(): one rung sums all of K in order, whatever M and N are.

An instruction gives an element the same bits wherever it stands in a tile, and whichever operand
is A. So the tile and its orientation stay free, and narrow tiles take the place of a split K.
"""

import functools
from typing import Any

from ...core._builder import PlanBuilder, ceil_div
from ...core._config import given_fields
from ...core._select import Choice, Variant, refuse_when_invariant, workable_choices
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ._cost import L2_BYTES_PER_CLOCK, slowest
from ._problem import Problem
from ._route import Route
from ._rung import Tiling
from ._variants import RungVariant

_WHOLE_K = {"split_k": 1, "cluster_k": 1, "stream_k": False, "float16_parts": False}
_FEW_ROWS = 64
_USUAL_STEP_BYTES, _LONGEST_STEP_BYTES = 128, 512

# For a few rows, by version: many small tiles, each with many bytes in flight. block_k is in bytes.
_NARROW_TILES: dict[str, list[dict[str, int]]] = {
    "wgmma": [{"block_m": 64, "block_n": n, "block_k": 256} for n in (16, 32)],
    "mma": [
        {"block_m": m, "block_n": n, "block_k": 256, "stages": 6, "warp_m": 16, "warp_n": 16}
        for m, n in ((32, 16), (64, 16), (32, 32), (32, 64))
    ],
    "double_buffer": [
        {"block_m": 32, "block_n": n, "block_k": 512, "thread_m": 1, "thread_n": own}
        for n, own in ((4, 1), (16, 2))
    ],
}


def require_invariant_form(problem: Problem, precision: str | None) -> None:
    way_out = "call outside the block"
    if problem.a.dtype.kind == "complex":
        why = "its method depends on the sizes"
        raise refuse_when_invariant(f"a product of {problem.a.dtype.plain}", why, way_out)
    if precision == "emulated":
        why = "its method depends on the values of all rows"
        raise refuse_when_invariant('precision="emulated"', why, f"leave it out, or {way_out}")


def choices_in_order(product: Any, device: Device, version: str, config: Any) -> list[Choice]:
    variants = product.allowed(version, config)
    given = {} if config is None else given_fields(config)
    for name, allowed in _WHOLE_K.items():
        if given.get(name, allowed) != allowed:
            why = "every row must sum all of K in the same order"
            raise refuse_when_invariant(f"{name}={given[name]}", why, "leave it out")
    if version == "auto":
        # Of a small product, so that a rung's limit on the sizes raises, and picks no other rung.
        small = product.resized((1,) * len(product.problem.batch_shape) + (_FEW_ROWS,) * 3).problem
        fitting = (x for x in variants if set(given) <= set(x.rung.fields))
        variants = [next((x for x in fitting if _serves(x, small, device)), None)]
        if variants[0] is None:
            what = f"{config} for {product.precision}"
            raise refuse_when_invariant(what, "no rung that sums in order takes it", "leave it out")
    return _in_order(variants[0]).choices(product, device, given)


def _serves(variant: RungVariant, problem: Problem, device: Device) -> bool:
    try:
        _route(variant, problem, device)
    except ConfigError:
        return False
    return True


def _route(variant: RungVariant, problem: Problem, device: Device) -> Route:
    what, way_out = f'version="{variant.name}"', 'use version="auto"'
    if variant.name == "sliced_k":
        raise refuse_when_invariant(what, "how it shares out K depends on the rows", way_out)
    route = variant.rung.route(problem, device)
    if route.parts > 1:
        why = "how it splits float32 depends on the values of all rows"
        raise refuse_when_invariant(what, why, f'{way_out} or precision="tf32"')
    return route


class _InOrder(Variant):
    """Those of a rung's tilings that sum alike."""

    def __init__(self, plain: RungVariant) -> None:
        self.plain, self.rung, self.name = plain, plain.rung, plain.name

    def choices(self, product: Any, device: Device, given: dict[str, Any]) -> list[Choice]:
        problem = product.problem
        route = _route(self.plain, problem, device)
        fixed: dict[str, Any] = {x: 1 for x in ("split_k", "cluster_k") if x in self.rung.fields}
        # Promoted sums are rounded after each step. And the zeros that fill up a last step turn a
        # sum of -0 into 0. Otherwise a step's length does not show.
        has_whole_steps = problem.k * route.spread * route.size % _LONGEST_STEP_BYTES == 0
        if "block_k" in self.rung.fields and (route.promotes or not has_whole_steps):
            usual = _USUAL_STEP_BYTES // route.size
            fixed["block_k"] = self.rung.presets(route)[0].get("block_k", usual)

        requests: list[dict[str, Any]] = [{}]
        if min(problem.m, problem.n) <= _FEW_ROWS and not given.keys() & {"block_m", "block_n"}:
            tiles = _NARROW_TILES.get(self.name, ())
            tiles = [{}, *({**x, "block_k": x["block_k"] // route.size} for x in tiles)]
            requests += [{**x, "swap_operands": swap} for x in tiles for swap in (False, True)]
        found: list[Any] = workable_choices(
            requests, lambda x: self.plain.choices_for(problem, device, x | fixed | given)
        )
        is_fixed = "block_k" in fixed | given
        return [
            self._own(choice, problem, device)
            for choice in dict.fromkeys(found)
            if is_fixed or problem.k * route.spread % choice.tiling.block_k == 0
        ]

    def choices_with(self, tiling: Tiling, problem: Problem, device: Device) -> list[Choice]:
        found = self.plain.choices_with(tiling, problem, device, in_any_orientation=True)
        return [self._own(choice, problem, device) for choice in found]

    def _own(self, choice: Any, problem: Problem, device: Device) -> Choice:
        """The estimates were fitted to grids that fill the GPU, and flatter a few long blocks."""
        tiling, time = choice.tiling, choice.microseconds
        if min(problem.m, problem.n) <= _FEW_ROWS:
            oriented = problem.swapped() if tiling.swap_operands else problem
            sides = (oriented.a, tiling.block_m), (oriented.b, tiling.block_n)
            loaded = sum(x.stored_bytes * min(1, block / x.outer) for x, block in sides)
            rounds = ceil_div(tiling.tile_count(oriented), device.sm_count) / problem.batches
            time = slowest(time, rounds * loaded / L2_BYTES_PER_CLOCK / device.clock_mhz, power=4)
        return Choice(self, tiling, time, choice.workspace_bytes)

    def add_launches(self, builder: PlanBuilder, product: Any, tiling: Tiling) -> None:
        self.plain.add_launches(builder, product, tiling)


_in_order = functools.cache(_InOrder)
