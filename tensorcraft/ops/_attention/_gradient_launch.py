"""The launches of attention's gradient: the notes, the passes, and what turns sums into results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder, Struct, ceil_div
from ...core._copy import copy_into
from ...core._fill import add_zeros
from ...core._task import task_kernel
from ...jit._render import KernelSpec
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand
from ...runtime._plan import Address
from ...runtime._sizes import apply
from . import _helpers
from ._formula import bindings, formula_struct
from ._gradient_tiling import Tiling, is_uneven, mask_tiling
from ._launch import by_start, maps_and_planes, readable
from ._problem import (
    UNLIMITED,
    Problem,
    array_struct,
    counts_struct,
    dropout_struct,
    has_whole_vectors,
    index_type,
    sink_type,
)
from ._step_lists import NO_LISTS, Walk, step_lists

_THREADS = 256


class Backward(NamedTuple):
    """Arrays are (batch, heads, length, size), as a Problem's are."""

    problem: Problem  # with the forward call's results
    grad: Operand
    lse_grad: Operand | None
    dq: Operand
    dk: Operand
    dv: Operand
    dmask: Operand | None
    dsinks: Operand | None
    of_score: Mapping[str, Operand]  # the gradients of its arrays, by their names as inputs


def add_launches(builder: PlanBuilder, call: Backward, tiling: Tiling) -> None:
    problem = call.problem
    if problem.sequences > 0 or call.dmask or call.dsinks or call.of_score:
        q, k, v, grad = (
            readable(builder, tiling.version, problem, x)
            for x in (problem.q, problem.k, problem.v, call.grad)
        )
        passed = call._replace(problem=replace(problem, q=q, k=k, v=v), grad=grad)
        _Launcher(builder, passed, tiling).add_all()
    if problem.form == "varlen":
        _clear_unused(builder, call)


class _Launcher:
    """All its kernels take one struct, the Problem of kernels/attention/backward/problem.cuh."""

    def __init__(self, builder: PlanBuilder, call: Backward, tiling: Tiling) -> None:
        self._builder, self._call, self._tiling = builder, call, tiling
        self._problem = problem = call.problem
        self._query_heads = problem.q.shape[0] * problem.q.shape[1]
        self._padded_queries = self._slots(problem.queries, tiling.step) * tiling.step
        if self._padded_queries > UNLIMITED:
            raise ValueError(
                f"the gradient pads {problem.sequences} sequences to {self._padded_queries} "
                f"queries, and the limit is {UNLIMITED}; split the call"
            )
        rows = self._query_heads * self._padded_queries
        self._notes = builder.scratch((rows, 2 + problem.changes_scores), problem.real)
        self._query_sums = builder.scratch((rows, tiling.sizes[0]), problem.real)
        self._tickets = builder.scratch((len(tiling.passes),), dt.INT32)
        self._key_sums = [call.dk, call.dv]
        if tiling.head_splits > 1:
            batch, heads, keys, _ = problem.k.shape
            lines = batch, heads * tiling.head_splits, keys
            self._key_sums = [builder.scratch((*lines, n), problem.real) for n in tiling.sizes]

    def add_all(self) -> None:
        call, tiling = self._call, self._tiling
        are_vectors = has_whole_vectors(self._problem.out) and has_whole_vectors(call.grad)
        is_fused = tiling.passes[0].adds_queries
        self._by_slabs("prepare", kLoadsVectors=are_vectors, kClearsSums=is_fused)
        for index in range(len(tiling.passes)):
            self._pass(index)
        self._by_slabs("finish", kStoresVectors=_takes_vectors(call.dq))
        if tiling.head_splits > 1:
            for parts, out in zip(self._key_sums, (call.dk, call.dv)):
                _join_heads(self._builder, parts, out)
        if call.dmask and call.dmask.size:
            self._mask_gradient(call.dmask)
        if call.dsinks and call.dsinks.size:
            self._sink_gradient(call.dsinks)
        if call.of_score:
            self._score_gradient(call.of_score)

    def _slots(self, length: int, tile: int) -> int:
        is_packed = self._problem.form == "varlen"
        return length // tile + self._problem.sequences if is_packed else ceil_div(length, tile)

    def _by_slabs(self, header: str, **constants: Any) -> None:
        slabs = self._query_heads * (self._padded_queries // 16)
        if slabs == 0:
            return
        kernel = self._kernel(header, header, kThreads=128, kBlocksPerSm=4, **constants)
        struct = self._struct(len(self._tiling.passes), heads=self._query_heads)
        self._builder.launch(kernel, ceil_div(slabs, 4), 128, [struct])

    def _pass(self, index: int) -> None:
        builder, problem, tiling = self._builder, self._problem, self._tiling
        kind = tiling.passes[index]
        sides = (problem.q, self._call.grad), (problem.k, problem.v)
        own, streamed = sides[::-1] if kind.owns_keys else sides
        batch, heads, length, _ = own[0].shape
        heads *= batch * (tiling.head_splits if kind.owns_keys else 1)
        row_tiles = self._slots(length, tiling.own)
        blocks = tiles = heads * row_tiles
        if tiles == 0:
            return
        maps, widths = [], set()
        if tiling.version == "wgmma":
            boxes = [(lines, n) for lines in (tiling.own, tiling.step) for n in tiling.sizes]
            maps = maps_and_planes((by_start(problem, x) for x in (*own, *streamed)), boxes)
            blocks, widths = (
                apply(min, tiles, builder.device.sm_count),
                {64, tiling.part, *tiling.sizes},
            )
        # A section that fills the GPU twice has enough short tiles to even out its long ones.
        section = ceil_div(2 * builder.device.sm_count, row_tiles) if is_uneven(problem) else 1
        bits = self._mask_bits(kind.owns_keys, tiling.part)
        members = problem.group // tiling.head_splits if kind.owns_keys else 1
        walk = Walk(tiling.own, tiling.step, tiling.part, members, kind.owns_keys)
        lists_steps = problem.lists_steps and streamed[0].shape[2] > 0 and problem.q.size > 0
        struct = self._struct(
            index,
            bits,
            step_lists(builder, problem, bits, walk) if lists_steps else NO_LISTS,
            count=tiles,
            heads=heads,
            section_heads=apply(min, tiling.section_heads or section, heads),
            row_tiles=row_tiles,
        )
        size = tiling.sizes[not kind.sums_qk]
        kernel = self._kernel(
            tiling.version,
            tiling.version,
            sorted(widths),
            **self._tile_constants(tiling, kind.owns_keys),
            kListsSteps=lists_steps,
            kSumsQk=kind.sums_qk,
            kSumsValues=kind.sums_values,
            kAddsQueries=kind.adds_queries,
            kStoresVectors=all(map(_takes_vectors, self._key_sums)),
            kWalkWidth=_walk_width(size, problem.real) if tiling.version == "simple" else size,
            **dict(tiling.constants),
        )
        threads, shared_bytes, _ = tiling.footprint
        builder.launch(
            kernel,
            blocks,
            threads,
            [*maps, struct],
            shared_bytes=shared_bytes,
            version=tiling.version,
        )

    def _mask_bits(self, owns_keys: bool, part: int) -> Operand | None:
        mask = self._problem.mask
        if mask is None or self._problem.mask_kind != "Bits" or mask.size == 0:
            return None
        mask = mask.transposed() if owns_keys else mask
        if mask.strides[3] != 0:
            return _helpers.mask_bits(self._builder, mask, part)
        # Every step has the same bits, as under a mask of padded keys.
        bits = _helpers.mask_bits(
            self._builder, mask.view((*mask.shape[:3], part), mask.strides), part
        )
        return bits.view(bits.shape, (*bits.strides[:3], 0))

    def _mask_gradient(self, dmask: Operand) -> None:
        tiling = mask_tiling(self._problem, self._tiling)
        batches, heads, queries, keys = dmask.shape
        lengths = {"batches": batches, "heads": heads, "queries": queries, "keys": keys}
        blocks = batches * heads * ceil_div(queries, tiling.own) * ceil_div(keys, tiling.step)
        constants = self._tile_constants(tiling, owns_keys=False)
        kernel = self._kernel("mask", tiling.version, **constants, kAddsQueries=False)
        threads, shared_bytes, _ = tiling.footprint
        parameters = [{"array": array_struct(dmask), **lengths}, self._struct(0)]
        self._builder.launch(kernel, blocks, threads, parameters, shared_bytes=shared_bytes)

    def _score_gradient(self, results: Mapping[str, Operand]) -> None:
        builder, problem = self._builder, self._problem
        assert problem.score is not None
        sums = {name: builder.scratch(x.shape, problem.score.real) for name, x in results.items()}
        for x in sums.values():
            add_zeros(builder, x)
        tiling, uses = mask_tiling(problem, self._tiling), problem.score.code.uses
        blocks = self._query_heads * ceil_div(problem.queries, tiling.own)
        if uses and blocks > 0:
            constants = self._tile_constants(tiling, owns_keys=False)
            kernel = self._kernel("score", tiling.version, **constants, kAddsQueries=False)
            threads, shared_bytes, _ = tiling.footprint
            targets = {"of_use": [Address.of(sums[name]) for name, _, _ in uses]}
            parameters = [targets, self._struct(0, self._mask_bits(False, tiling.part))]
            builder.launch(kernel, blocks, threads, parameters, shared_bytes=shared_bytes)
        for name, x in results.items():
            copy_into(builder, x, sums[name])

    def _sink_gradient(self, dsinks: Operand) -> None:
        kernel = self._kernel("sink", "problem", kThreads=1024, kBlocksPerSm=1)
        parameters = [Address.of(dsinks), dsinks.strides[0], self._struct(0)]
        self._builder.launch(kernel, dsinks.size, 1024, parameters)  # type: ignore[arg-type]

    def _tile_constants(self, tiling: Tiling, owns_keys: bool) -> dict[str, Any]:
        return {
            "kOwnsKeys": owns_keys,
            "kOwn": tiling.own,
            "kStep": tiling.step,
            "kPart": tiling.part,
            "kThreads": tiling.footprint.threads,
            "kBlocksPerSm": tiling.footprint.blocks_per_sm(self._builder.device),
            "kSharedBytes": tiling.footprint.shared_bytes,
        }

    def _kernel(self, role: str, header: str, widths: Sequence[int] = (), **own: Any) -> KernelSpec:
        problem, tiling = self._problem, self._tiling
        writes_keys = own.get("kOwnsKeys", False)
        functions, expressions = bindings(Score=problem.score, Rule=problem.rule)
        types = {
            **functions,
            "Element": problem.dtype.cpp,
            "KeySum": (self._key_sums[0] if writes_keys else problem.k).dtype.cpp,
            "MaskElement": problem.mask.dtype.cpp if problem.mask else "bool",
            "Count": index_type(problem.key_counts),
            "Sink": sink_type(problem),
        }
        constants = {
            "kForm": f"Form::k{problem.form.capitalize()}",
            "kSize": problem.k.shape[3],
            "kValueSize": problem.v.shape[3],
            "kPaddedSize": tiling.sizes[0],
            "kPaddedValueSize": tiling.sizes[1],
            "kPadding": tiling.step,
            "kMask": f"MaskKind::k{problem.mask_kind}",
            "kListsSteps": False,
            "kHasScore": problem.score is not None,
            "kScoreHasSlope": problem.score is not None and problem.score.has_slope,
            "kCaps": problem.softcap is not None,
            "kDrops": problem.dropout is not None,
            "kAddsVectors": self._builder.device.features.has_tma,  # both came with sm_90
            **own,
        }
        return KernelSpec.of(
            "attention_backward.cu.j2",
            f"attention_backward_{role}",
            role=role,
            header=header,
            element=problem.dtype.cpp,
            widths=tuple(widths),
            expressions=expressions,
            types=tuple(types.items()),
            constants=tuple(constants.items()),
        )

    def _struct(
        self,
        index: int,
        mask_bits: Operand | None = None,
        lists: Struct = NO_LISTS,
        **schedule: int,
    ) -> Struct:
        call, problem = self._call, self._problem
        arrays: Mapping[str, Operand | None] = {
            **{"q": problem.q, "k": problem.k, "v": problem.v, "out": problem.out},
            **{"grad": call.grad, "lse": problem.lse, "lse_grad": call.lse_grad},
            **{"mask": problem.mask, "mask_bits": mask_bits},
            **{"dq": call.dq, "dk": self._key_sums[0], "dv": self._key_sums[1]},
        }
        return {
            **{name: array_struct(x and by_start(problem, x)) for name, x in arrays.items()},
            "notes": Address.of(self._notes),
            "query_sums": Address.of(self._query_sums),
            "query_starts": counts_struct(problem.query_starts),
            "key_starts": counts_struct(problem.key_counts),
            "sequences": problem.sequences,
            "heads": problem.q.shape[1],
            "key_heads": problem.k.shape[1],
            "group": problem.group,
            "splits": self._tiling.head_splits,
            "members": problem.group // self._tiling.head_splits,
            "queries": problem.queries,
            "keys": problem.keys,
            "padded_queries": self._padded_queries,
            "left": problem.left,
            "right": problem.right,
            "bottom_right": problem.bottom_right,
            "scale": problem.scale,
            "softcap": problem.softcap or 0,
            "dropout": dropout_struct(problem.dropout),
            "schedule": {
                **dict.fromkeys(("count", "heads", "section_heads", "row_tiles", "splits"), 1),
                **schedule,
                "tickets": Address.of(self._tickets),
            },
            "pass": index,
            "sinks": counts_struct(problem.sinks),
            "lists": lists,
            "score": formula_struct(problem.score),
            "rule": formula_struct(problem.rule),
        }


def _takes_vectors(x: Operand) -> bool:
    return x.dtype.size == 2 and has_whole_vectors(x)


def _walk_width(size: int, real: dt.DType) -> int:
    """As many columns as 64 registers hold the sums of, in walks of equal width."""
    return next(n for n in range(512 // real.size, 0, -32) if size % n == 0)


def _join_heads(builder: PlanBuilder, parts: Operand, out: Operand) -> None:
    _, heads, keys, size = out.shape
    count = math.prod(out.shape[:3]) * ceil_div(size, 4)
    task = {
        "parts": array_struct(parts),
        "out": array_struct(out),
        "count": count,
        "heads": heads,
        "splits": parts.shape[1] // heads,
        "keys": keys,
    }
    constants = {"kSize": size, "kStoresVectors": has_whole_vectors(out)}
    kernel = task_kernel("attention", "join_heads", {"Element": out.dtype.cpp}, **constants)
    builder.launch(kernel, ceil_div(count, _THREADS), _THREADS, [task])


def _clear_unused(builder: PlanBuilder, call: Backward) -> None:
    problem = call.problem
    starts = problem.query_starts, problem.key_counts, problem.key_counts
    targets = [
        {
            "array": array_struct(x),
            "starts": counts_struct(counts),
            "tokens": x.shape[2],
            "heads": x.shape[1],
            "size": x.shape[3],
        }
        for x, counts in zip((call.dq, call.dk, call.dv), starts)
    ]
    types = {"Element": problem.dtype.cpp, "Count": index_type(problem.key_counts)}
    task = {"targets": targets, "sequences": problem.sequences}
    blocks = apply(min, 1 + (problem.queries + problem.keys) // 64, builder.device.sm_count)
    builder.launch(task_kernel("attention", "clear_unused", types), blocks, _THREADS, [task])
