"""Attention in tc.batch_invariant(): each row takes all its keys in one pass, in fixed steps.

Steps start at multiples of block_n, and one that a row cannot see changes nothing. So the row's
bits do not depend on its tile, nor on which of the three kernels with tensor cores has it: they
share the softmax, and add 16 products at a time in the same order. Only attention_varlen counts its
steps from a tile's last key, and so keeps to one kernel and one tile.
"""

import contextlib
from typing import Any

from ...core._config import given_fields
from ...core._select import ANY_SIZE, Choice, refuse_when_invariant
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ._config import AttentionConfig

# The fields that shape a row's arithmetic.
_PINNED = ("block_n", "column_warps")
_WGMMA_STAGES = 4  # its steps are half as long as usual


def invariant_choice(task: Any, device: Device, version: str, config: Any) -> Choice:
    given = {} if config is None else given_fields(config)
    _check(task.problem, given)
    given["split_kv"] = 1
    variants = {variant.name: variant for variant in task.variants}
    # Choices keep the order of their presets, so the first is the same for every batch.
    large = task.resized((ANY_SIZE,) * len(task.sizes))
    if task.problem.form == "varlen":
        model = large.choices(device, version, AttentionConfig(**given))[0]
        pinned = _fields(model, "block_m", *_PINNED)
        return _quickest(task, model.variant, device, pinned | given)

    shared = {name: given[name] for name in (*_PINNED, "split_kv") if name in given}
    if version == "simple" or not _has_tensor_cores(variants["mma"], large, device):
        variant = variants["simple" if version == "auto" else version]
        pinned = _fields(variant.choices(large, device, given)[0], *_PINNED)
        return _quickest(task, variant, device, pinned | given)

    pinned = _fields(variants["mma"].choices(large, device, shared)[0], *_PINNED)
    if version != "auto":
        return _quickest(task, variants[version], device, pinned | given)
    # With no split of the keys, a small batch of decoding fills more SMs on wgmma, whose heads
    # share no tile. So the estimates choose between the two.
    found = []
    for name in ("decode", "wgmma") if task.suits(variants["decode"]) else ("wgmma",):
        with contextlib.suppress(ConfigError):
            found.append(_quickest(task, variants[name], device, pinned | given))
    return _least(found) if found else _quickest(task, variants["mma"], device, pinned | given)


def _check(problem: Any, given: dict[str, Any]) -> None:
    if problem.dropout is not None:
        why = "what it drops depends on a sequence's place in the batch"
        raise refuse_when_invariant("dropout", why, "leave it out, or call outside the block")
    for name, allowed in ("split_kv", 1), ("shares", None), ("decodes_apart", False):
        if given.get(name, allowed) != allowed:
            why = "where it cuts the keys depends on the batch"
            raise refuse_when_invariant(f"{name}={given[name]}", why, "leave it out")


def _has_tensor_cores(mma: Any, task: Any, device: Device) -> bool:
    try:
        mma.version.presets(task.problem, device)
    except ConfigError:
        return False
    return True


def _fields(choice: Any, *names: str) -> dict[str, Any]:
    known = choice.variant.version.fields
    return {name: getattr(choice.tiling, name) for name in names if name in known}


def _quickest(task: Any, variant: Any, device: Device, given: dict[str, Any]) -> Choice:
    if "decodes_apart" in variant.version.fields:
        given = {**given, "decodes_apart": False}
    if variant.name == "wgmma":
        if given.get("column_warps") == 1:  # it always has one
            given = {name: value for name, value in given.items() if name != "column_warps"}
        if task.problem.form != "varlen":
            with contextlib.suppress(ConfigError):
                return _least(variant.choices(task, device, {"stages": _WGMMA_STAGES, **given}))
    return _least(variant.choices(task, device, given))


def _least(choices: list[Choice]) -> Choice:
    return min(choices, key=lambda choice: choice.microseconds)
