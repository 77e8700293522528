"""patch(model): finds the layers that we know exactly, and gives each a subclass of its class."""

import collections
from dataclasses import dataclass, field
from typing import Any

import torch

from . import _modules
from ._patch_layers import has_plain_parameters, is_from
from ._patch_transformers import Role, obstacle, original, role_of, subclass, use_our_attention
from ._version import require_recent

_PLAIN = {
    getattr(torch.nn, name): getattr(_modules, name)
    for name in ("Linear", "LayerNorm", "RMSNorm", "Conv2d")
    if hasattr(torch.nn, name)
}
_ADAPTERS = {"lora_A", "lora_B"}


@dataclass(repr=False)
class PatchReport:
    """What `patch` did, by the names of `model.named_modules()`. It prints as a summary."""

    replaced: dict[str, str] = field(default_factory=dict)  # the class, and what now runs it
    left: dict[str, str] = field(default_factory=dict)  # the class, and why

    def __repr__(self) -> str:
        lines = []
        for title, entries in ("Replaced", self.replaced), ("Left alone", self.left):
            counts = collections.Counter(entries.values())
            lines.append(f"{title}:" if counts else f"{title}: nothing")
            lines += [f"{count:6} x {text}" for text, count in counts.items()]
        return "\n".join(lines)


def patch(model: Any, *, loss: bool = True) -> PatchReport:
    """Makes a model's layers run on TensorCraft, in place, and says which.

    It knows Linear, LayerNorm, RMSNorm and Conv2d layers, and the attention, norms, rope, gated MLP
    and loss of transformers' Llama, Mistral, Qwen and Gemma, and the experts of its Mixtral and
    Qwen3-MoE. Any other layer, or a subclass of one of those, is left alone. Parameters, hooks and
    state-dict keys stay as they are.

    loss: in training mode, a language model that is given `labels` never makes all its logits, and
        returns None for them. Pass False if you read them.
    """
    require_recent()
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; pass a torch.nn.Module")
    report = PatchReport()
    for name, module in model.named_modules():
        kind: Any = type(module)
        role = role_of(kind)
        if kind in _PLAIN.values():
            continue
        why = _obstacle(name, module, role, model)
        if role is Role.LOSS and not loss:
            why, module.__class__ = "loss=False", original(kind)
        if why:
            is_related = any(base in _PLAIN or role_of(base) for base in kind.__mro__)
            if is_related or [*module.parameters(recurse=False)]:
                report.left[name] = f"{kind.__name__}: {why}"
            continue
        if role is Role.ATTENTION:
            use_our_attention(module.config)
        elif role:
            module.__class__ = subclass(kind)
        else:
            module.__class__ = _PLAIN[kind]
            if kind is torch.nn.Linear:
                module.activation, module._always_autocasts = None, True
        report.replaced[name] = f"{kind.__name__}: {role.value if role else 'its own kernel'}"
    return report


def _obstacle(name: str, module: Any, role: Role | None, model: Any) -> str | None:
    if role is None and type(module) not in _PLAIN:
        return "not a class that patch knows"
    if "forward" in vars(module):
        return "its forward has been replaced"
    kind = original(type(module))
    if not is_from(kind.forward, kind.__module__):
        return "its class's forward has been replaced"
    if not has_plain_parameters(module):
        return "its parameters are of a tensor subclass"
    if _ADAPTERS.intersection(name.split(".")):
        return "an adapter, too thin to gain"
    if type(module) is torch.nn.Linear and hasattr(module, "activation"):
        return "it has an attribute named activation"
    return role and obstacle(role, module, model)
