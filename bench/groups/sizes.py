"""What sizes that change, and gradients, cost on the host."""

import functools
import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

import tensorcraft as tc

from ..cases import CustomCase, Expected, Group
from ..check import check_elements
from ..timing import time_on_host

_NEW_SIZES = 150
_MOST_ROWS = 8192
Calls = Callable[[Any], Callable[[], Any]]  # from a size, a call whose arrays are already made


def _random(*shape: int) -> Any:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def _linear() -> tuple[Calls, Sequence[Any]]:
    x, weight, bias = _random(_MOST_ROWS, 1024), _random(3072, 1024), _random(3072)
    return lambda n: functools.partial(tc.linear, x[:n], weight, bias), range(1, _MOST_ROWS + 1)


def _attention() -> tuple[Calls, Sequence[Any]]:
    qkv = _random(3, 1, 2048, 16, 128).transpose(2, 3)
    return lambda n: functools.partial(tc.attention, *qkv[..., :n, :], causal=True), range(65, 2049)


def _decoding() -> tuple[Calls, Sequence[Any]]:
    q, kv = _random(4, 32, 1, 128), _random(2, 4, 8, 4096, 128)
    return lambda n: functools.partial(tc.attention, q, *kv[..., :n, :]), range(16, 4097)


def _norm(function: Any) -> tuple[Calls, Sequence[Any]]:
    x, weight = _random(_MOST_ROWS, 1024), _random(1024)
    return lambda n: functools.partial(function, x[:n], weight), range(1, _MOST_ROWS + 1)


def _convolution() -> tuple[Calls, Sequence[Any]]:
    pixels, weight = _random(256 * 256 * 64), _random(64, 3, 3, 64).permute(0, 3, 1, 2)

    def call(size: tuple[int, int]) -> Callable[[], Any]:
        x = pixels[: size[0] * size[1] * 64].view(1, *size, 64).permute(0, 3, 1, 2)
        return functools.partial(tc.conv2d, x, weight, padding=1)

    return call, [(height, width) for height in range(128, 257) for width in range(128, 257)]


_OPERATIONS: dict[str, Callable[[], tuple[Calls, Sequence[Any]]]] = {
    "linear": _linear,
    "causal attention": _attention,
    "decoding attention": _decoding,
    "layer_norm": functools.partial(_norm, tc.layer_norm),
    "rms_norm": functools.partial(_norm, tc.rms_norm),
    "conv2d": _convolution,
}


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@functools.cache
def _new_sizes(operation: str) -> tuple[list[float], float]:
    """The time of each first call, and the median of the same calls repeated."""
    call_for, sizes = _OPERATIONS[operation]()
    drawn = random.Random(0).sample(sizes, 2 * _NEW_SIZES)
    # Other sizes load the kernels, as earlier requests would have.
    tc.warmup(lambda size: call_for(size)(), drawn[_NEW_SIZES:])
    calls = [call_for(size) for size in drawn[:_NEW_SIZES]]
    torch.cuda.synchronize()
    first, repeated = [_seconds(call) for call in calls], []
    for call in calls:
        torch.cuda.synchronize()
        repeated.append([_seconds(call) for _ in range(4)][-1])
    return first, statistics.median(repeated)


def _new_size(operation: str, average: Callable[..., float]) -> tuple[float, dict[str, float]]:
    first, repeated = _new_sizes(operation)
    return average(first), {"a repeated call": repeated}


def _after_warmup() -> tuple[float, dict[str, float]]:
    x, weight = _random(_MOST_ROWS, 4096), _random(5120, 4096)
    rows = range(1, _MOST_ROWS + 1)
    tc.warmup(lambda n: tc.linear(x[:n], weight), rows)
    times = []
    for n in rows:
        call = functools.partial(tc.linear, x[:n], weight)
        if n % _NEW_SIZES == 0:  # or the launch queue would fill
            torch.cuda.synchronize()
        times.append(_seconds(call))
    return statistics.fmean(times), {"a repeated call": time_on_host({0: call}, 11, 20)[0]}


def _training_step(rows: int) -> tuple[float, dict[str, float]]:
    leaves = [x.requires_grad_() for x in (_random(rows, 256), _random(256, 256), _random(256))]
    seed = _random(rows, 256)

    def step(linear: Any) -> Any:
        return torch.autograd.grad(linear(*leaves), leaves, seed)

    x, weight, _ = (leaf.detach().double() for leaf in leaves)
    wanted = seed.double() @ weight, seed.double().T @ x, seed.double().sum(0)
    for got, want in zip(step(tc.linear), wanted):
        check_elements(got, Expected(want, torch.bfloat16, 1e-3))
    calls = {linear: functools.partial(step, linear) for linear in (tc.linear, F.linear)}
    seconds = time_on_host(calls, rounds=41, batch=50)
    return seconds[tc.linear], {"eager PyTorch": seconds[F.linear]}


GROUPS = (
    Group(
        name="sizes",
        description=(
            f"The host time of a call with a size that is new, over {_NEW_SIZES} random sizes, "
            "against that of the same call repeated. Each is timed alone, after "
            f"`tc.warmup` with {_NEW_SIZES} other sizes. `linear` has up to {_MOST_ROWS} rows "
            "against a 3072x1024 weight, attention up to 2048 tokens or 4096 keys, and `conv2d` "
            "images of 128 to 256 pixels a side. The aim is a ratio of 0.125 or more."
        ),
        cases=[
            *(
                CustomCase(
                    name=f"{operation}, {name}",
                    measure=functools.partial(_new_size, operation, average),
                    part=f"new size, {name}",
                )
                for name, average in (("median", statistics.median), ("mean", statistics.fmean))
                for operation in _OPERATIONS
            ),
            CustomCase(
                name=f"linear, mean of 1 to {_MOST_ROWS} rows, all warmed up",
                measure=_after_warmup,
                part="new size, mean",
            ),
        ],
    ),
    Group(
        name="training_host",
        description=(
            "The host time of a bfloat16 `tc.linear` with a 256x256 weight and a bias, and of its "
            "three gradients through PyTorch's autograd. The aim is a ratio of 0.67 or more."
        ),
        cases=[
            CustomCase(name=f"{rows} rows", measure=functools.partial(_training_step, rows))
            for rows in (64, 512)
        ],
    ),
)
