"""The launches of attention: any copies that the kernel needs, the kernel, and any merge."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace

from ...core import _tma
from ...core._builder import MAX_BLOCKS, PlanBuilder, Struct
from ...jit._render import KernelSpec
from ...runtime import _dtypes as dt
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ...runtime._operand import Operand
from ...runtime._plan import Address, TensorMap, Word
from ...runtime._sizes import apply
from . import _helpers
from ._config import AttentionConfig
from ._cost import tile_grid
from ._formula import bindings, formula_struct
from ._problem import (
    MAX_LENGTH,
    Problem,
    array_struct,
    counts_struct,
    dropout_struct,
    has_aligned_lines,
    has_whole_vectors,
    index_type,
    pages_struct,
    scale_struct,
    sink_type,
)
from ._problem import by_start as by_start
from ._shares import Lines, tiling_apart
from ._step_lists import Walk, step_lists
from ._versions import Decode, Tiling, Version, Wgmma, require_readable_cache

_NO_SHARING = dict.fromkeys(("spans", "count", *Lines._fields), 0)


def add_launches(builder: PlanBuilder, version: Version, tiling: Tiling, problem: Problem) -> None:
    require_readable_cache(version, problem)
    problem = replace(problem, q=readable(builder, version.header, problem, problem.q))
    if problem.form != "paged":
        k, v = (readable(builder, version.header, problem, x) for x in (problem.k, problem.v))
        problem = replace(problem, k=k, v=v)
    if problem.mask is not None and problem.mask_kind == "Bits":
        problem = replace(problem, mask=_helpers.mask_bits(builder, problem.mask, tiling.block_n))

    if tiling.shares is not None:
        _in_shares(builder, tiling, problem)
    elif tiling.decodes_apart:
        decoding, most_queries = tiling_apart(problem, builder.device)
        # In this order, since the merge of fixed splits also writes the rows that they left out.
        _in_splits(builder, version, tiling, problem, most_queries)
        _in_shares(builder, decoding, replace(problem, longest=(1, problem.keys)), most_queries)
    else:
        _in_splits(builder, version, tiling, problem)


def _in_splits(
    builder: PlanBuilder, version: Version, tiling: Tiling, problem: Problem, short_queries: int = 0
) -> None:
    if tiling.split_kv == 1:
        _launch(builder, version, tiling, problem, short_queries)
        return
    rows = (tiling.split_kv, *problem.out.shape[:3])
    sums = builder.scratch((*rows, problem.padded_sizes[1]), problem.real)
    totals = builder.scratch((*rows, 2), problem.real)
    # The first split of each. The kernel counts totals in pairs.
    out = Operand.contiguous(sums.buffer, sums.shape[1:], problem.real)
    lse = Operand.contiguous(totals.buffer, (*rows[1:], 1), problem.real)
    _launch(builder, version, tiling, replace(problem, out=out, lse=lse), short_queries)
    _helpers.merge(builder, problem, sums, totals)


def _in_shares(
    builder: PlanBuilder, tiling: Tiling, problem: Problem, most_queries: int | None = None
) -> None:
    lines, heads = Lines.of(problem, most_queries), problem.k.shape[1]
    count = lines.total(tiling)
    if count > MAX_LENGTH:
        raise ConfigError(
            f"the shares would leave {count} parts, and the limit is {MAX_LENGTH}; split the call"
        )
    sums = builder.scratch((1, count, heads, problem.padded_sizes[1]), dt.FLOAT32)
    totals = builder.scratch((1, count, heads, 1), dt.INT64)  # pairs of floats
    spans = builder.scratch((lines.row_lines, 2), dt.INT32)
    sharing = {"spans": Address.of(spans), "count": tiling.shares, **lines._asdict()}
    parts = replace(problem, out=sums.permuted([0, 2, 1, 3]), lse=totals.permuted([0, 2, 1, 3]))
    _launch(builder, Decode(), tiling, parts, sharing=sharing, is_main=most_queries is None)
    _helpers.merge_shares(builder, problem, parts, sharing, tiling.block_m)


def readable(builder: PlanBuilder, header: str, problem: Problem, x: Operand) -> Operand:
    """`x`, or a copy of it if this kernel cannot read it."""
    if header == "simple":
        return x
    is_fine = has_aligned_lines(x)
    if header == "wgmma":
        is_fine = is_fine and _tma.can_map(by_start(problem, x))
    return x if is_fine else _helpers.aligned_copy(builder, x)


def maps_and_planes(
    arrays: Iterable[Operand], boxes: Iterable[tuple[int, int]]
) -> list[TensorMap | Struct]:
    mapped = [_tma.map_lines(x, x.dtype, box) for x, box in zip(arrays, boxes)]
    planes = (dict(zip(("batch_stride", "head_stride"), x.matrix.strides)) for x in mapped)
    return [*(x.map for x in mapped), *planes]


def _launch(
    builder: PlanBuilder,
    version: Version,
    tiling: Tiling,
    problem: Problem,
    short_queries: int = 0,
    sharing: Struct = _NO_SHARING,
    is_main: bool = True,
) -> None:
    device = builder.device
    heads, row_tiles = tile_grid(version, tiling, problem)
    blocks = tiles = heads * row_tiles * tiling.split_kv
    if tiling.shares is not None:
        blocks = tiles = tiling.shares * problem.k.shape[1]
    if tiles > MAX_BLOCKS:
        raise ValueError(
            f"attention has {tiles} tiles, and the limit is {MAX_BLOCKS}; split the call"
        )
    inputs = [by_start(problem, problem.q)]
    inputs += (
        x if problem.form == "paged" else by_start(problem, x) for x in (problem.k, problem.v)
    )
    maps: list[TensorMap | Struct] = []
    tickets: Word = 0
    if version.header == "wgmma":
        keys = Wgmma.box_keys(tiling, problem)
        boxes = zip((64, keys, keys), (problem.padded_sizes[0], *problem.padded_sizes))
        maps = maps_and_planes(inputs, boxes)
        blocks = apply(min, tiles, device.sm_count)
        if tiling.dynamic_schedule:
            tickets = Address.of(builder.scratch((1,), dt.INT32))
            if not problem.lists_steps:
                _helpers.clear_tickets(builder, tickets)

    members = problem.group if version.packs_heads else 1
    walk = Walk(tiling.block_m, tiling.block_n, tiling.block_n, members, is_forward=True)
    struct = {
        **dict(zip("qkv", map(array_struct, inputs))),
        "out": array_struct(by_start(problem, problem.out)),
        "lse": array_struct(problem.lse and by_start(problem, problem.lse)),
        "split_rows": math.prod(problem.out.shape[:3]),
        "mask": array_struct(problem.mask),
        "query_starts": counts_struct(problem.query_starts),
        "key_counts": counts_struct(problem.key_counts),
        "pages": pages_struct(problem.page_table, problem.k),
        "sequences": problem.sequences,
        "heads": heads // problem.q.shape[0],
        "group": problem.group,
        "queries": problem.queries,
        "keys": problem.keys,
        "left": problem.left,
        "right": problem.right,
        "bottom_right": problem.bottom_right,
        "scale": problem.scale,
        "softcap": problem.softcap or 0,
        "schedule": {
            "count": tiles,
            "heads": heads,
            "section_heads": apply(min, tiling.section_heads, heads),
            "row_tiles": row_tiles,
            "splits": tiling.split_kv,
            "tickets": tickets,
        },
        "dropout": dropout_struct(problem.dropout),
        "short_queries": short_queries,
        "sharing": sharing,
        **dict(zip(("key_scale", "value_scale"), map(scale_struct, problem.cache_scales))),
        "sinks": counts_struct(problem.sinks),
        "lists": step_lists(builder, problem, problem.mask, walk, tickets),
        "score": formula_struct(problem.score),
        "rule": formula_struct(problem.rule),
    }
    footprint = version.footprint(tiling, problem, device)
    builder.launch(
        _kernel(version, tiling, problem, device),
        blocks,
        footprint.threads,
        [*maps, struct],
        shared_bytes=footprint.shared_bytes,
        version=version.name if is_main else None,
        config=AttentionConfig(**{name: getattr(tiling, name) for name in version.fields}),
    )


def _kernel(version: Version, tiling: Tiling, problem: Problem, device: Device) -> KernelSpec:
    footprint, mask = version.footprint(tiling, problem, device), problem.mask
    is_additive = mask is not None and problem.mask_kind == "Additive"
    is_capped, is_split = problem.softcap is not None, tiling.leaves_parts
    functions, expressions = bindings(Score=problem.score, Rule=problem.rule)
    types = {
        **functions,
        "Element": problem.dtype.cpp,
        "Stored": problem.k.dtype.cpp,
        "MaskElement": mask.dtype.cpp if mask and is_additive else "u32",
        "Sink": sink_type(problem),
        "Start": index_type(problem.query_starts),
        "Count": index_type(problem.key_counts),
        "PageIndex": index_type(problem.page_table),
    }
    constants: dict[str, Hashable] = {
        "kForm": f"Form::k{problem.form.capitalize()}",
        "kHasStarts": problem.is_packed,
        "kSize": problem.k.shape[3],
        "kValueSize": problem.v.shape[3],
        "kPaddedSize": problem.padded_sizes[0],
        "kPaddedValueSize": problem.padded_sizes[1],
        "kMask": f"MaskKind::k{problem.mask_kind}",
        "kMaskInPairs": mask is not None and is_additive and _has_aligned_pairs(mask),
        "kListsSteps": problem.lists_steps,
        "kHasScore": problem.score is not None,
        "kCaps": is_capped,
        "kHasSinks": problem.sinks is not None and not is_split,
        "kDrops": problem.dropout is not None,
        # The softmax can apply only a positive scale, and only as the last thing done to a score.
        "kScalesFirst": is_capped or problem.changes_scores or not problem.scale_is_positive,
        "kBlockM": tiling.block_m,
        "kBlockN": tiling.block_n,
        "kSlabs": tiling.warp_m // 16,
        "kPacksHeads": version.packs_heads,
        "kSplitsKeys": is_split,
        "kShares": tiling.shares is not None,
        "kLazyRescale": tiling.lazy_rescale,
        "kStoresVectors": not is_split and has_whole_vectors(problem.out),
        "kThreads": footprint.threads,
        "kBlocksPerSm": footprint.blocks_per_sm(device),
        "kSharedBytes": footprint.shared_bytes,
        **version.constants(tiling, problem, device),
    }
    return KernelSpec.of(
        "attention.cu.j2",
        f"attention_{version.name}",
        header=version.header,
        element=problem.dtype.cpp,
        widths=(tiling.block_n, problem.padded_sizes[1]),
        expressions=expressions,
        types=tuple(types.items()),
        constants=tuple(constants.items()),
    )


def _has_aligned_pairs(mask: Operand) -> bool:
    return mask.strides[3] == 1 and mask.alignment(3) >= 2 * mask.dtype.size
