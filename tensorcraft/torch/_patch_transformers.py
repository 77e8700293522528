"""The classes of transformers that `patch` knows, and the subclasses that it gives their layers."""

import enum
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from . import _patch_experts as experts
from . import _patch_layers as layers
from ._transformers import register_with_transformers, transformers_attention
from ._transformers_masks import make_mask

_FAMILIES = (
    *("Llama", "Mistral", "Ministral", "Ministral3"),
    *("Qwen2", "Qwen3", "Gemma", "Gemma2", "Gemma3"),
)
_MODULES = {f"transformers.models.{x.lower()}.modeling_{x.lower()}": x for x in _FAMILIES}
_ROPE = "apply_rotary_pos_emb"
_MAX_HEAD_SIZE = 256
# A layer that is called with no mask is causal under "sdpa" and not under "eager", and stays so.
_LIKE_SDPA = "tensorcraft_sdpa"
_OUR_ATTENTION = {
    **dict.fromkeys(("eager", "tensorcraft"), "tensorcraft"),
    **dict.fromkeys(("sdpa", _LIKE_SDPA), _LIKE_SDPA),
}


class Role(enum.Enum):
    ATTENTION = "attention"  # a setting of the whole model, which also makes the masks
    ROPE = "rope"
    NORM = "rms_norm"
    MLP = "gated_linear"
    EXPERTS = "moe"
    LOSS = "linear_cross_entropy; no logits in training mode with labels"


_ROLES = {
    "Model": Role.ATTENTION,
    "TextModel": Role.ATTENTION,
    "Attention": Role.ROPE,
    "RMSNorm": Role.NORM,
    "MLP": Role.MLP,
    "ForCausalLM": Role.LOSS,
}


def _suffix(kind: type) -> str | None:
    """What follows the family in the name of one of its own classes, or of our subclass of one."""
    family = _MODULES.get(kind.__module__)
    return family and kind.__name__.removeprefix(family)


def role_of(kind: type) -> Role | None:
    if experts.is_known(kind):
        return Role.EXPERTS
    is_multimodal = kind.__name__ == "Gemma3Model"
    return None if is_multimodal else _ROLES.get(_suffix(kind) or "")


def obstacle(role: Role, module: Any, model: Any) -> str | None:
    kind = original(type(module))
    forward = inspect.unwrap(kind.forward)
    if role is Role.ATTENTION:
        return _attention_obstacle(module)
    if role is Role.EXPERTS:
        return experts.obstacle(module)
    if role is Role.ROPE:
        tables = [x for name, x in model.named_modules() if name.split(".")[-1] == "rotary_emb"]
        are_known = tables and all(map(_makes_usual_tables, tables))
        if not are_known or _ROPE not in forward.__code__.co_names:
            return "its rotary embedding is not the usual one"
        if not layers.is_from(forward.__globals__[_ROPE], kind.__module__):
            return f"{_ROPE} has been replaced"
    if role is Role.MLP and layers.activation_of(module.act_fn) is None:
        return f"its activation is {type(module.act_fn).__name__}"
    return None


def _makes_usual_tables(module: Any) -> bool:
    """`rotate` reads half of each, and gives them no gradient."""
    kind = type(module)
    return (
        _suffix(kind) == "RotaryEmbedding"
        and layers.is_from(kind.forward, kind.__module__)
        and layers.may_be_bypassed(module)
        and not [*module.parameters()]
    )


def _attention_obstacle(model: Any) -> str | None:
    if (name := model.config._attn_implementation) not in _OUR_ATTENTION:
        return f"its attention was set to {name!r}"
    for layer in model.layers:
        attention = getattr(layer, "self_attn", None)
        if role_of(type(attention)) is not Role.ROPE:
            return "an attention layer is not of the usual class"
        if layer.self_attn.head_dim > _MAX_HEAD_SIZE:
            return f"its head size is above {_MAX_HEAD_SIZE}"
    return None


def use_our_attention(config: Any) -> None:
    _register()
    config._attn_implementation = _OUR_ATTENTION[config._attn_implementation]


def _register() -> None:
    from transformers import AttentionInterface, AttentionMaskInterface

    register_with_transformers()
    AttentionInterface.register(_LIKE_SDPA, transformers_attention)
    AttentionMaskInterface.register(_LIKE_SDPA, make_mask)


def original(kind: Any) -> Any:
    return vars(kind).get("_unpatched", kind)


@functools.cache
def subclass(kind: Any) -> type:
    """It has the same name, since transformers wraps, shards and saves layers by their names."""
    if original(kind) is not kind:
        return kind  # type: ignore[no-any-return]
    role, members = role_of(kind), dict[str, Any]()
    if role is Role.ROPE:
        members["forward"] = _with_global(kind.forward, _ROPE, layers.rotate)
    elif role is Role.NORM:
        members["forward"] = layers.gemma_norm if "Gemma" in kind.__name__ else layers.llama_norm
    elif role is Role.MLP:
        members["forward"] = layers.gated_mlp
    elif role is Role.EXPERTS:
        members["forward"] = experts.forward
    else:
        members = _language_model(kind)
    members |= {"__module__": kind.__module__, "_unpatched": kind, "__reduce_ex__": _reduce}
    return type(kind.__name__, (kind,), members)


def _reduce(self: Any, _: int) -> tuple[Any, ...]:
    """Pickle cannot find the subclass by its name."""
    return _new_patched, (original(type(self)),), self.__getstate__()


def _new_patched(kind: type) -> Any:
    _register()
    return object.__new__(subclass(kind))


def _with_global(function: Any, name: str, value: Any) -> Any:
    """A copy of a function, decorators and all, in which one global has another value.

    The rest of an attention layer changes from release to release, and so stays transformers' own.
    """
    scope, cells = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        changed = types.CellType(_with_global(inner, name, value))
        cells = tuple(changed if cell.cell_contents is inner else cell for cell in cells)
    else:
        # Under the module's name, torch.compile would look the globals up in the module.
        scope = {key: x for key, x in scope.items() if key != "__name__"} | {name: value}
    copy = types.FunctionType(function.__code__, scope, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(copy, function) if inner else copy


def _language_model(kind: Any) -> dict[str, Any]:
    from transformers.loss.loss_utils import ForCausalLMLoss
    from transformers.modeling_outputs import CausalLMOutputWithPast

    places = [*inspect.signature(kind.forward).parameters][1:-1]
    their_loss = kind.loss_function.fget  # torch.compile cannot call it through the property
    is_capped = kind.__name__.startswith(("Gemma2", "Gemma3"))

    def loss_function(self: Any) -> Callable[..., Any]:
        found = their_loss(self)
        return layers.causal_loss if found is ForCausalLMLoss else found

    @functools.wraps(kind.forward)  # generate and Trainer read the signature
    def forward(self: Any, *args: Any, **keywords: Any) -> Any:
        given = dict(zip(places, args), **keywords)
        labels, kept = given.pop("labels", None), given.pop("logits_to_keep", 0)
        is_fused = (
            self.training
            and labels is not None
            and isinstance(kept, int)
            and kept == 0
            and given.pop("return_dict", None) is not False
            and self.config.return_dict
            and self.loss_function is layers.causal_loss
            and layers.is_only_a_product(self.lm_head)
        )
        if not is_fused:
            return kind.forward(self, *args, **keywords)
        outputs = dict(self.model(**given))
        hidden = outputs.pop("last_hidden_state")
        cap = self.config.final_logit_softcapping if is_capped else None
        loss = layers.head_and_loss(self.lm_head, hidden, labels, cap, given)
        return CausalLMOutputWithPast(loss=loss, **outputs)

    return {"forward": forward, "loss_function": property(loss_function, kind.loss_function.fset)}
