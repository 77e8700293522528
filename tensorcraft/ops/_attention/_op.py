"""The records of the three forms of attention, and a call as the selector sees it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core._autocast import narrowed
from ...core._buckets import resized
from ...core._builder import PlanBuilder
from ...core._keys import array_key, layout_key
from ...core._op import Autocast, Op, Request, Work
from ...core._sample import samples_beside
from ...core._select import Choice, Tunable, Variant, select
from ...runtime._arch import Device
from ...runtime._dtypes import DType
from ...runtime._operand import Operand
from ...runtime._tuning_file import shape_key
from ._check import Options, check_problem, infer_results
from ._config import AttentionConfig, AttentionVersion
from ._cost import MAX_SPLIT_BYTES, tilings
from ._gradient import GRADIENT, batch_axes
from ._invariant import invariant_choice
from ._launch import add_launches
from ._problem import UNLIMITED, CacheScale, Dropout, Form, Problem
from ._versions import Decode, Mma, Simple, Tiling, Version, Wgmma


class _Variant(Variant):
    config_type = AttentionConfig

    def __init__(self, version: Version) -> None:
        self.version, self.name = version, version.name

    def choices(self, task: Any, device: Device, given: dict[str, Any]) -> list[Choice]:
        # The variants are ranked by rule, and only their tilings by time.
        return [
            Choice(self, tiling, cycles / device.clock_mhz, settles=True)
            for tiling, cycles in tilings(self.version, task.problem, device, given)
        ]

    def add_launches(self, builder: PlanBuilder, task: Any, tiling: Tiling) -> None:
        add_launches(builder, self.version, tiling, task.problem)


_VARIANTS = tuple(_Variant(version()) for version in (Decode, Wgmma, Mma, Simple))


@dataclass(frozen=True)
class _Attending(Tunable):
    problem: Problem
    variants = _VARIANTS
    workspace_limit = MAX_SPLIT_BYTES

    @property
    def key(self) -> str:
        problem, mask = self.problem, self.problem.mask
        # The number of pages in a cache has no bearing on a call.
        keys = problem.k.shape[problem.form == "paged" :]
        words = [
            f"attention {problem.form} q={array_key(problem.q)}",
            f"k={shape_key(keys)}:{layout_key(problem.k)}",
            f"v={problem.v.shape[3]}:{layout_key(problem.v)} out={layout_key(problem.out)}",
            f"sequences={problem.sequences} longest={shape_key(problem.longest)}",
            f"window={','.join(_reach(n) for n in (problem.left, problem.right))}",
            *["bottom_right"] * problem.bottom_right,
            *["packed"] * (problem.form == "paged" and problem.is_packed),
            *[f"cache={problem.k.dtype}"] * (problem.k.dtype != problem.dtype),
            *["softcap"] * (problem.softcap is not None),
            *["dropout"] * (problem.dropout is not None),
            *([f"mask={layout_key(mask)}"] if mask else []),
            *["mask=rule"] * (problem.rule is not None),
            *["score"] * (problem.score is not None),
        ]
        return " ".join(words)

    @property
    def key_shape(self) -> tuple[int, ...]:
        return self.problem.q.shape

    @property
    def precision(self) -> DType:
        return self.problem.dtype

    def suits(self, variant: Variant) -> bool:
        problem = self.problem
        queries, is_paged = problem.longest[0], problem.form == "paged"
        if variant.name == "decode":  # only it can even out paged lengths
            return queries * problem.group <= Decode.most_rows or (is_paged and queries <= 8)
        # Heads share no tile in wgmma, and so would leave over half of its rows empty.
        return variant.name != "wgmma" or not is_paged or queries > 32

    @property
    def sizes(self) -> tuple[int, ...]:
        problem = self.problem
        return problem.sequences, problem.queries, problem.keys, *problem.longest

    def resized(self, sizes: tuple[int, ...]) -> "_Attending":
        problem, (sequences, queries, keys, most_queries, most_keys) = self.problem, sizes
        batch = 1 if problem.is_packed else sequences

        def like(x: Operand, length: int) -> Operand:
            return x.view((batch, int(x.shape[1]), length, int(x.shape[3])), (0, 0, 0, 0))

        def like_keys(x: Operand) -> Operand:
            # Only a cache is never copied, so only its layout can rule a variant out.
            is_cache = problem.form == "paged"
            return resized(x, (2, *map(int, x.shape[1:]))) if is_cache else like(x, keys)

        return _Attending(
            replace(
                problem,
                q=like(problem.q, queries),
                k=like_keys(problem.k),
                v=like_keys(problem.v),
                out=like(problem.out, queries),
                mask=problem.mask and problem.mask.view((), ()),
                rule=problem.rule and problem.rule.without_operands(),
                score=problem.score and problem.score.without_operands(),
                lse=None,
                sinks=None,
                dropout=problem.dropout and Dropout(0, 0, None),
                cache_scales=(CacheScale(), CacheScale()),
                query_starts=None,
                key_counts=None,
                page_table=None,
                sequences=sequences,
                keys=keys,
                longest=(most_queries, most_keys),
            )
        )


def _reach(keys: int) -> str:
    return "all" if keys >= UNLIMITED else str(keys)


def _plan(form: Form, builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    version, config = AttentionVersion(request.options.version).value, request.options.config
    if config is not None and not isinstance(config, AttentionConfig):
        raise TypeError(f"config is a {type(config).__name__}; pass a tc.AttentionConfig")
    problem = check_problem(form, request, results)
    if problem.out.size == 0 or problem.sequences == 0:
        return
    if problem.keys == 0 or problem.k.size == 0:
        # Nothing to multiply, or to describe to TMA: only zeros to write.
        tiling = Tiling(block_m=16, block_n=8, lazy_rescale=False)
        q, k = (x.view((*x.shape[:3], 1), x.strides) for x in (problem.q, problem.k))
        add_launches(
            builder, Simple(), tiling, replace(problem, q=q, k=k, mask=None, rule=None, score=None)
        )
        return
    select(builder, _Attending(problem), version, config, invariant_choice)


def _narrow_all(dtypes: Mapping[str, str], target: str) -> Mapping[str, str]:
    return narrowed(dtypes, ("q", "k", "v"), target)


def _follow_the_cache(dtypes: Mapping[str, str], target: str) -> Mapping[str, str]:
    """A cast of the cache would copy all its pages for each token."""
    if dtypes["k_cache"].startswith("float8"):
        return narrowed(dtypes, ("q",), target)
    return narrowed(dtypes, ("q", "k_cache"), dtypes["k_cache"])


def _work(form: Form, request: Request, results: Sequence[Operand]) -> Work:
    problem = check_problem(form, request, results)
    if form != "dense" or problem.lists_steps:  # what is skipped is found on the device
        return Work(None, problem.dtype, skips_elements=form == "paged")
    batch, heads, queries, size = problem.q.shape
    diagonal = np.arange(queries) + problem.bottom_right * (problem.keys - queries)
    first, end = np.clip([diagonal - problem.left, diagonal + problem.right + 1], 0, problem.keys)
    scores = batch * heads * int(np.maximum(end - first, 0).sum())
    return Work(2 * scores * (size + problem.v.shape[3]), problem.dtype)


def _record(name: str, form: Form, *inputs: str) -> Op:
    return Op(
        name=name,
        inputs=inputs,
        outputs=("result", "lse"),
        options=Options,
        infer=functools.partial(infer_results, form),
        plan=functools.partial(_plan, form),
        samples=samples_beside(__name__, name),
        variants=_VARIANTS,
        autocast=Autocast(_follow_the_cache if form == "paged" else _narrow_all),
        gradient=None if form == "paged" else GRADIENT,
        axes=batch_axes if form == "dense" else None,
        work=functools.partial(_work, form),
        size_options={"varlen": ("max_seqlen_q", "max_seqlen_k"), "paged": ("max_seqlen_q",)}.get(
            form, ()
        ),
        can_be_invariant=True,
    )


ATTENTION = _record("attention", "dense", "q", "k", "v", "mask", "sinks", "seed")
VARLEN = _record(
    "attention_varlen", "varlen", "q", "k", "v", "cu_seqlens_q", "cu_seqlens_k", "sinks", "seed"
)
PAGED = _record(
    "attention_paged",
    "paged",
    "q",
    "k_cache",
    "v_cache",
    "page_table",
    "lengths",
    "cu_seqlens_q",
    "k_scale",
    "v_scale",
    "sinks",
)
