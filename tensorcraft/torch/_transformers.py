"""tc.attention for Hugging Face transformers."""

from typing import Any

import torch

from ..ops._attention._api import attention
from ..ops._attention._expressions import Mask
from ..ops._elementwise._api import elementwise
from ._transformers_arguments import check_ignorable, refusal
from ._transformers_band import Band
from ._transformers_masks import LazyMask, as_additive, make_mask


def transformers_attention(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Any, None]:
    """Attention with the signature, and the masks, of transformers' "sdpa"."""
    # Some models pass their rate in any mode, and leave it to attention to look at the mode.
    dropout = dropout if dropout and getattr(module, "training", True) else 0.0
    deterministic = bool(others.pop("deterministic", False))
    bias, indices = others.pop("position_bias", None), others.pop("indices", None)
    sinks = others.pop("s_aux", None)
    if sinks is None:
        sinks = others.pop("sinks", None)
    is_by_token = getattr(sinks, "shape", None) == (*query.shape[:3], 1)
    if sinks is not None and not is_by_token and getattr(sinks, "shape", None) != query.shape[1:2]:
        raise refusal(module, "sinks (s_aux) that are not one logit for each head or each query")
    check_ignorable(module, others)

    queries, keys = query.shape[2], key.shape[2]
    mask, band, rule = attention_mask, None, None
    if isinstance(mask, LazyMask):
        if mask.made is not None or mask.shape[2:] != (queries, keys):
            mask = mask.dense()
        elif mask.band is not None:
            band, mask = mask.band, None
        elif bias is not None or indices is not None:
            mask = mask.dense()
        elif sinks is not None:  # they take all the weight of a query with no key
            mask = mask.attended
        else:
            # Eager attention gives a query with no key the mean of the values, and a convolution
            # may carry that to other tokens. So does a zero query that sees every key.
            mask, query = mask.opened, torch.where(mask.empty_rows, 0, query)
        if queries == 1 and mask is not None and mask.dtype == torch.bool:
            # A rule reads the row where it lies, which saves the launch that packs its bits.
            rule = Mask("shown[batch, key]", shown=mask[:, 0, 0])
            mask = None
    elif mask is None and queries > 1:
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        band = Band(0) if is_causal else None
    if mask is not None:
        if mask.dtype != torch.bool and not mask.is_floating_point():
            raise refusal(module, f"a mask of {mask.dtype}, which is neither boolean nor additive")
        mask = mask[..., :keys]
    if bias is not None:
        if mask is None:
            mask = bias if bias.is_floating_point() else bias.to(query.dtype)
        else:
            mask = _additive(mask, query) + bias
    if indices is not None:
        mask = _keep_selected(module, _additive(mask, query), indices, query, keys)

    causal: bool | str = False
    window = None
    if band is not None and isinstance(band.shift, torch.Tensor):
        if mask is None:
            rule = _rule(band)
        else:
            mask = torch.where(band.attended(queries, keys, query.device), mask, -torch.inf)
    elif band is not None:
        if not band.ahead:
            causal = "top_left" if band.shift == 0 else "bottom_right"
        window = None if band.window is None else (band.window - 1, band.ahead)
        if band.shift:  # the rest of a static cache is unused
            end = band.shift + queries
            key, value = key[:, :, :end], value[:, :, :end]
            mask = mask if mask is None or mask.ndim == 0 else mask[..., :end]

    # Under autocast, a model's own rotary embedding leaves the query and the key in float32.
    query, key = query.to(value.dtype), key.to(value.dtype)
    if query.shape[0] != key.shape[0]:  # learned queries, or keys, that a batch shares
        batch = max(query.shape[0], key.shape[0])
        query, key, value = (
            x.expand(batch, -1, -1, -1) if x.shape[0] == 1 else x for x in (query, key, value)
        )
    result = attention(
        query,
        key,
        value,
        causal=causal,
        window=window,
        sinks=None if is_by_token else sinks,
        return_lse=is_by_token,
        mask=mask if rule is None else rule,
        scale=scaling,
        softcap=softcap,
        dropout=dropout,
        deterministic=deterministic,
    )
    if is_by_token:  # the keys keep this share of each row's weight
        x, lse = result
        kept = "x * sigmoid(lse - sinks)"
        result = elementwise(kept, x=x, lse=lse.unsqueeze(-1), sinks=sinks, out_dtype=x.dtype)
    return result.transpose(1, 2).contiguous(), None


def register_with_transformers() -> None:
    """Lets a transformers model take `attn_implementation="tensorcraft"`."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register("tensorcraft", _attention_by_mask)
    # Without this, transformers passes no mask, and padding would be attended to.
    AttentionMaskInterface.register("tensorcraft", make_mask)


def _attention_by_mask(*arguments: Any, **keywords: Any) -> tuple[Any, None]:
    """As in eager attention, the mask alone decides: `is_causal` is wrong in many models."""
    keywords["is_causal"] = False
    return transformers_attention(*arguments, **keywords)


def _rule(band: Band) -> Mask:
    if band.window is None:
        return Mask("key <= query + shift", shift=band.shift)
    return Mask("0 <= query + shift - key < window", shift=band.shift, window=band.window)


def _additive(mask: Any, query: Any) -> Any:
    if mask is None:
        return query.new_zeros(())
    return as_additive(mask, query.dtype) if mask.dtype == torch.bool else mask


def _keep_selected(module: Any, mask: Any, indices: Any, query: Any, keys: int) -> Any:
    """Masks all but the keys that `indices` lists for each query, as in DeepSeek-V3.2.

    Some releases of transformers have done so already, and doing it again changes nothing.
    """
    rows = (query.shape[0], query.shape[2])
    is_integer = getattr(indices, "dtype", None) in (torch.int32, torch.int64)
    if not is_integer or indices.shape[:-1] != rows:
        raise refusal(module, "indices that are not integers of shape (batch, queries, chosen)")
    # An unused slot holds -1. It goes to an extra column, which is dropped.
    columns = torch.where((indices >= 0) & (indices < keys), indices, keys).long()
    selected = indices.new_zeros((*rows, keys + 1), dtype=torch.bool).scatter_(-1, columns, True)
    return torch.where(selected[:, None, :, :keys], mask, torch.finfo(mask.dtype).min)
