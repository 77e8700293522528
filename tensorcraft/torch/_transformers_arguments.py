"""Which of the keywords that reach attention may be ignored. Any other is refused.

transformers passes a model's keywords down through every layer, so most say nothing of attention.
"""

from collections.abc import Mapping
from typing import Any

# For kernels that take no mask. The mask says the same, and eager attention reads only that.
_IN_THE_MASK = """
    sliding_window position_ids cache_position seq_idx
    cu_seq_lens_q cu_seq_lens_k max_length_q max_length_k
"""
# For the embeddings, the head, the loss or the cache, or a hint that changes no value.
_FOR_OTHER_LAYERS = """
    input_ids inputs_embeds token_type_ids mm_token_type_ids special_tokens_mask offset_mapping
    labels shift_labels num_items_in_batch ignore_index logits_to_keep interpolate_pos_encoding
    use_cache grid_thw
"""
# The `generate` of a CTC model hands its options to `forward`.
_FOR_GENERATE = """
    generation_config min_new_tokens max_new_tokens do_sample num_beams pad_token_id
    cache_implementation disable_compile
"""
_IGNORED = frozenset((_IN_THE_MASK + _FOR_OTHER_LAYERS + _FOR_GENERATE).split())
# What the model is to return, and the inputs of its other encoders.
_IGNORED_PREFIXES = ("output_", "return_", "pixel_", "image_", "video_", "audio_")

_MEANINGS = {
    "block_indices": "block-sparse attention",
    "cache": "a paged cache",
    "head_mask": "a mask of heads",
}


def check_ignorable(module: Any, arguments: Mapping[str, Any]) -> None:
    if arguments.get("output_attentions"):
        raise refusal(module, "output_attentions=True, but tc.attention never stores the weights")
    for name, value in arguments.items():
        if value is None or name in _IGNORED or name.startswith(_IGNORED_PREFIXES):
            continue
        if name in _MEANINGS:
            raise refusal(module, f"{name} ({_MEANINGS[name]}), which tc.attention does not take")
        raise refusal(module, f"{name}, an unknown argument that could change the result")


def refusal(module: Any, what: str) -> ValueError:
    return ValueError(f"{type(module).__name__} passes {what}; use attn_implementation='eager'")
