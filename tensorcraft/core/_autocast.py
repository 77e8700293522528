"""The casts that PyTorch's autocast makes before a call. torch.compile traces this module."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._op import Call

ELIGIBLE = ("float16", "bfloat16", "float32")


def narrowed(dtypes: Mapping[str, str], names: Sequence[str], target: str) -> dict[str, str]:
    """PyTorch's rule for the inputs of its products, convolutions and attention."""
    if all(dtypes[name] in ELIGIBLE for name in names):
        return dict.fromkeys(names, target)
    return {}


def target_dtype(torch: Any, device: str) -> Any:
    """Autocast's dtype on that type of device, or None if it is off there."""
    if device not in ("cpu", "cuda"):
        return None
    if hasattr(torch, "get_autocast_dtype"):
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    if device == "cuda":  # before PyTorch 2.4
        return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
    return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None


def casts_for(torch: Any, call: Call) -> dict[str, str] | None:
    """The inputs to cast, with their new dtypes. None if autocast changes nothing."""
    rule = call.op.autocast
    if rule is None:
        return None
    target = target_dtype(torch, next(iter(call.inputs.values())).device.type)
    if target is None or any(out is not None for out in call.outs):  # as in PyTorch
        return None
    dtypes = {name: _name(x.dtype) for name, x in call.inputs.items()}
    wanted = rule.dtypes(dtypes, _name(target))
    casts = {name: dtype for name, dtype in wanted.items() if dtype != dtypes[name]}
    return casts if len(casts) or (len(wanted) and _dropped(call) >= 0) else None


def with_casts(torch: Any, call: Call, casts: Mapping[str, str]) -> Call:
    inputs = {
        name: x.to(getattr(torch, casts[name])) if name in casts else x
        for name, x in call.inputs.items()
    }
    dropped = _dropped(call)
    options = tuple([None if i == dropped else value for i, value in enumerate(call.options)])
    return Call(call.op, options, inputs, call.outs, call.numbers, call.stream)


def _dropped(call: Call) -> int:
    """The place of an option that is given and that autocast overrides, or -1."""
    rule = call.op.autocast
    if rule is not None and rule.drops is not None:
        place: int = call.op.options._fields.index(rule.drops[0])
        if call.options[place] == rule.drops[1]:
            return place
    return -1


def _name(dtype: Any) -> str:
    return str(dtype)[len("torch.") :]
