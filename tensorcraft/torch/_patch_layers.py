"""What the layers of a patched transformers model compute. torch.compile traces this module."""

from collections.abc import Mapping
from typing import Any

import torch

from ..ops._elementwise._api import elementwise
from ..ops._elementwise._rope import rope
from ..ops._gated._op import gated_linear
from ..ops._loss._cross_entropy import cross_entropy
from ..ops._loss._linear import linear_cross_entropy
from ..ops._rows._norms import rms_norm
from ._modules import Linear, as_norm_term

# By the name of the class, in PyTorch or in transformers.
_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLU": "relu",
}
_ACTIVATION_MODULES = ("torch.nn.modules.activation", "transformers.activations")
_DECORATORS = (
    "torch.",
    "transformers.",
    "kernels.",
)  # the packages of those that transformers uses


def has_plain_parameters(module: Any) -> bool:
    return all(type(x) in (torch.nn.Parameter, torch.Tensor) for x in module.parameters(False))


def is_from(function: Any, module: str) -> bool:
    """Whether that module defined it, and no user has wrapped it.

    `functools.wraps` copies a function's `__module__`, but not its globals.
    """
    home = getattr(function, "__globals__", {}).get("__name__", type(function).__module__)
    if inner := getattr(function, "__wrapped__", None):
        return home.startswith(_DECORATORS) and is_from(inner, module)
    return bool(home == module)


def may_be_bypassed(module: Any) -> bool:
    """Whether nothing would notice if it were not called. Hooks may come at any time."""
    everywhere = torch.nn.modules.module
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or everywhere._global_forward_hooks
        or everywhere._global_forward_pre_hooks
        or everywhere._global_backward_hooks
        or everywhere._global_backward_pre_hooks
        or "forward" in module.__dict__
    )


def is_only_a_product(module: Any) -> bool:
    is_plain = type(module) is Linear and module.activation is None
    return is_plain and may_be_bypassed(module) and has_plain_parameters(module)


def activation_of(module: Any) -> str | None:
    kind = type(module)
    return _ACTIVATIONS.get(kind.__name__) if kind.__module__ in _ACTIVATION_MODULES else None


def gated_mlp(self: Any, x: Any) -> Any:
    activation = activation_of(self.act_fn)
    gate, up = self.gate_proj, self.up_proj
    if activation is None or not may_be_bypassed(self.act_fn):
        inner = self.act_fn(gate(x)) * up(x)
    elif is_only_a_product(gate) and is_only_a_product(up) and gate.bias is up.bias is None:
        inner = gated_linear(x, gate.weight, up.weight, activation=activation)
    else:
        inner = elementwise(f"{activation}(gate) * up", gate=gate(x), up=up(x))
    return self.down_proj(inner)


def llama_norm(self: Any, hidden_states: Any) -> Any:
    weight = as_norm_term(self.weight, hidden_states)
    result = rms_norm(hidden_states, weight, eps=self.variance_epsilon)
    return result.to(torch.promote_types(hidden_states.dtype, self.weight.dtype))


def gemma_norm(self: Any, x: Any) -> Any:
    return rms_norm(x, 1.0 + self.weight.float(), eps=self.eps).to(x.dtype)


def rotate(q: Any, k: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    """The tables are (batch or 1, tokens, head size), and their second half repeats the first."""
    batch, tokens, size = cos.shape
    cos, sin = (table.flatten(0, 1)[:, : size // 2] for table in (cos, sin))
    rows = None if batch == 1 else torch.arange(batch * tokens, device=q.device).view(batch, tokens)
    return rope(q, cos, sin, positions=rows), rope(k, cos, sin, positions=rows)


def causal_loss(
    logits: Any,
    labels: Any,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: Any = None,
    **_: Any,
) -> Any:
    """transformers' ForCausalLMLoss."""
    options = {
        "num_items_in_batch": num_items_in_batch,
        "ignore_index": ignore_index,
        "shift_labels": shift_labels,
    }
    target, rules = _next_tokens(labels, logits, options)
    return _per_item(cross_entropy(logits, target, **rules), options)


def head_and_loss(head: Any, hidden: Any, labels: Any, cap: Any, options: Mapping[str, Any]) -> Any:
    hidden = hidden.to(head.weight.device)
    target, rules = _next_tokens(labels, hidden, options)
    loss = linear_cross_entropy(hidden, head.weight, target, head.bias, softcap=cap, **rules)
    return _per_item(loss, options)


def _next_tokens(labels: Any, rows: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    ignored, target = options.get("ignore_index", -100), options.get("shift_labels")
    if target is None:
        target = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignored)
    reduction = "mean" if options.get("num_items_in_batch") is None else "sum"
    target = target.reshape(rows.shape[:-1]).to(rows.device)
    return target, {"ignore_index": ignored, "reduction": reduction}


def _per_item(loss: Any, options: Mapping[str, Any]) -> Any:
    items = options.get("num_items_in_batch")
    if items is None:
        return loss
    return loss / (items.to(loss.device) if torch.is_tensor(items) else items)
