"""The experts of transformers' mixtures, on tc.moe. torch.compile traces `forward`."""

from typing import Any

from ..ops._grouped._moe import moe
from ._patch_layers import activation_of, may_be_bypassed

_CLASSES = {
    ("transformers.models.mixtral.modeling_mixtral", "MixtralExperts"),
    ("transformers.models.qwen3_moe.modeling_qwen3_moe", "Qwen3MoeExperts"),
}
_USUAL_IMPLEMENTATIONS = (None, "auto", "eager", "batched_mm", "grouped_mm")
# What transformers' own implementations read, with the values that describe tc.moe's layer.
_LAYOUT = {
    "has_gate": True,
    "is_concatenated": True,
    "has_bias": False,
    "is_transposed": False,
    "has_post_expert_norm": False,
}


def is_known(kind: type) -> bool:
    return (kind.__module__, kind.__name__) in _CLASSES


def obstacle(module: Any) -> str | None:
    if (name := module.config._experts_implementation) not in _USUAL_IMPLEMENTATIONS:
        return f"its experts were set to {name!r}"
    for flag, usual in _LAYOUT.items():
        if getattr(module, flag, usual) != usual:
            return f"its {flag} is {not usual}"
    # Not the bound method's name, which torch.compile 2.11 finds unequal to every string.
    gate = getattr(type(module)._apply_gate, "__name__", None)
    if gate != "_default_apply_gate" or "_apply_gate" in module.__dict__:
        return "its _apply_gate has been replaced"
    if activation_of(module.act_fn) is None:
        return f"its activation is {type(module.act_fn).__name__}"
    return None


def forward(self: Any, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
    """Under expert parallelism, another rank's expert has a number past ours, and adds nothing."""
    activation = activation_of(self.act_fn)
    if activation is None or obstacle(self) or not may_be_bypassed(self.act_fn):
        return self._unpatched.forward(self, hidden_states, top_k_index, top_k_weights)
    matrices = self.gate_up_proj, self.down_proj
    result = moe(hidden_states, *matrices, top_k_index, top_k_weights, activation=activation)
    return result.to(hidden_states.dtype)
