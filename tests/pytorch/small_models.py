"""Small random transformers models, made by shrinking each type's default config."""

import copy
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

VOCABULARY = 128
IMAGE = 32
LAYERS = 2
MOST_PARAMETERS = 100_000_000

# The first of these that has the type gives its class.
HEADS = ("SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "IMAGE_TEXT_TO_TEXT", "CAUSAL_LM")
MAPPINGS = [getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES") for head in HEADS]
MAPPINGS.append(modeling_auto.MODEL_MAPPING_NAMES)

# Patterns for a config's fields. Heads have size 32, so that few kernels are compiled. Windows
# and sparse selections are shorter than the inputs, or dropping one would change nothing.
STACK = "(encoder_|decoder_|speech_encoder_|t2u_encoder_|t2u_decoder_|text_|vision_)?"
DEPTHS = {
    f"(num_|n_)?{STACK}(hidden_)?layers|n_layer|depth|num_blocks": LAYERS,
    "(src_|tgt_|decoder_|entity_|t2u_)?vocab_size(_per_layer_input)?": VOCABULARY,
    "(moe_)?(num|n)_(local_|routed_)?experts": 4,
    "num_experts_per_tok(en)?|moe_topk|moe_k|top_k_experts": 2,
    "n_group|topk_group|first_k_dense_replace": 1,
    "sliding_window(_size)?|attention_chunk_size|index_topk|local_attention": 4,
    "index_block_size|index_topk_blocks|index_kpool": 2,
    "max_source_positions": 64,
    "attention_window_size|num_queries|num_latents": 4,
    "num_self_attends_per_block|num_res_blocks|num_quantizers": 2,
    "encoder_hash_byte_group_vocab|text_vocab_size": VOCABULARY,
}
WIDTHS = {
    f"{STACK}(hidden_size|hidden_dim|embed_dim)|d_model|n_embd|dim|emb_dim|d_embed": 64,
    "embedding_size|word_embed_proj_dim|out_hidden_size|cross_attention_hidden_size": 64,
    "hidden_size_global|backbone_hidden_size|projector_hidden_size|merged_hidden_size": 64,
    "upsample_groups|attention_hidden_size|lru_width|d_latents|vit_dim|image_token_embed_dim": 64,
    "num_pos_feats|base_channels": 32,
    "fpn_hidden_size": 64,
    f"(num_)?{STACK}(attention_)?heads|n_heads?|(swa_|linear_)?num_(key|value|attention)_heads": 2,
    "(swa_)?num_(global_)?(key_value|kv)_heads|index_n_heads": 2,
    r"(\w+_)?(?<!rope_)(?<!nope_)head_dim|d_kv|d_head|kv_channels|head_size": 32,
    "qk_(rope|nope)_head_dim|rotary_dim|(kv|q|o)_lora_rank|hidden_size_per_layer_input": 16,
    r"\w*(intermediate_size|ffn_dim|ffn_hidden_size)\w*|d_ff|d_inner|n_inner|dff": 64,
    "mamba_(n|num)_heads|n_mamba_heads": 4,
    "mamba_d_head|mamba_headdim": 32,
    "mamba_d_ssm": 128,
    "mamba_n_groups|n_groups": 1,
    "mamba_d_state|ssm_state_size|mamba_chunk_size|chunk_size": 8,
}
IMAGES = {"image_size": IMAGE, "pretrain_image_size": IMAGE, "patch_size": 8}
GROUPED = {"num_key_value_heads": 1}
# Tried in order, until one gives a model that runs.
RECIPES = (
    DEPTHS | WIDTHS | IMAGES | GROUPED,
    DEPTHS | WIDTHS | IMAGES,
    DEPTHS | WIDTHS,
    DEPTHS | {"image_size": 2 * IMAGE},
    {"vocab_size": VOCABULARY},
)
# Fields that a default config may leave as None, though its model needs them.
NEEDED = "head_dim|num_key_value_heads|vocab_size|n_routed_experts|num_experts_per_tok"
# Fields that a config works out from the others.
DERIVED = (
    "per_layer_config|qk_head_dim|stage_names|_?out_(features|indices)|model_type"
    "|image_embedding_size|num_layers_per_stack|_name_or_path|output_attentions"
)
ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 6, 4]}
SAM_VISION = {"output_channels": 64, "mlp_dim": 64, "global_attn_indexes": [1]}
TINY_VISION = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
# In place of a backbone from timm, which is not a dependency.
RESNET = {"model_type": "resnet", "depths": [1] * 4, "hidden_sizes": [32] * 4}
# What a default config lacks, or needs to have a layer of attention at all.
CHANGES = {
    "bamba": {"attn_layer_indices": [1]},
    "chameleon": {"vocabulary_map": {"<image>": 127}},
    "blip-2": {"image_token_index": 127},
    "blt": {"use_cache": False},
    "diffusion_gemma": {"vision_config": {"model_type": "gemma4_vision", **TINY_VISION}},
    "moonshine_streaming": {"num_key_value_heads": 2},
    "codegen": {"n_head": 4},
    "cohere_compass_text": {"rope_parameters": {"full_attention": ROPE}},
    "diffusion_gemma_text": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"]},
    "efficientnet": {"image_size": 64, "depth_coefficient": 0.2},
    "instructblip": {"image_token_index": 127},
    "instructblipvideo": {"video_token_index": 127},
    "mistral4": {"head_dim": 32},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 32,
        "indexer_budget": 4,
        "indexer_compress_ratio": 2,
    },
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {"is_decoder": True, "axial_pos_embds": False},
    "sam2_vision_model": {"backbone_feature_sizes": [[16, 16], [8, 8], [4, 4]]},
    "sam_vision_model": SAM_VISION,
    "vits": {"speaking_rate": 1e6},  # or random weights may ask for hours of speech
    "sam_hq_vision_model": SAM_VISION,
    "minimax_m3_vl_text": {"layer_types": ["full_attention", "minimax_m3_sparse"]},
    "dots1": {"n_shared_experts": 1},
    "emu3": {"vocabulary_map": {"<image>": 127, "<|extra_200|>": 126}},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 4},
}


def model_types():
    return sorted({name for mapping in MAPPINGS for name in mapping})


def model_class(model_type):
    name = next(mapping[model_type] for mapping in MAPPINGS if model_type in mapping)
    return getattr(transformers, name if isinstance(name, str) else name[0])


def small_configs(model_type, **changes):
    """Configs that may build. Raises the last error if there is none."""
    default = transformers.AutoConfig.for_model(model_type)
    configs = []
    for recipe in RECIPES:
        try:
            configs.append(_shrink(default, recipe, changes))
        except Exception:
            if recipe is RECIPES[-1] and not configs:
                raise
    return configs


def _shrink(config, recipe, changes):
    default = config.to_dict()
    fields = copy.deepcopy(default)
    depth = default.get(config.attribute_map.get("num_hidden_layers", "num_hidden_layers"))
    for name, value in default.items():
        inner = vars(config).get(name)
        if getattr(inner, "model_type", None) == "timm_backbone":
            fields[name] = RESNET | {"out_indices": value["out_indices"]}
        elif isinstance(inner, transformers.PreTrainedConfig):
            fields[name] = _shrink(inner, recipe, {})
        elif type(value) is int and re.search("token_(id|index)$|pad_index|padding_idx", name):
            fields[name] = value if value < 8 else VOCABULARY - 1 - value % 16
        elif recipe is RECIPES[-1] and name not in recipe:
            continue
        elif re.search("_layer(_idx|_index)?$", name) and type(value) is int and name != "n_layer":
            fields[name] = max(-LAYERS, min(value, LAYERS - 1))
        elif (type(value) is int and value > 0) or (value is None and re.fullmatch(NEEDED, name)):
            sizes = [size for pattern, size in recipe.items() if re.fullmatch(pattern, name)]
            fields[name] = sizes[-1] if sizes else value
        elif name == "decoder_in_channels" and fields.get("encoder_hidden_dim") == 64:
            fields[name] = [64] * len(value)
        elif name == "image_size" and isinstance(value, list | tuple) and name in recipe:
            fields[name] = [recipe[name]] * len(value)
        elif name == "eos_token_id":
            fields[name] = 2
        elif name == "depths" and isinstance(value, list | tuple):
            fields[name] = [min(n, LAYERS) for n in value]
        elif isinstance(value, list | tuple) and len(value) == depth and _is_per_layer(name, depth):
            # One layer of each of the first two kinds.
            fields[name] = [value[0], next((x for x in value if x != value[0]), value[0])]
        elif isinstance(value, list | tuple) and re.search("_layer(s|_ids|_indices)?$", name):
            fields[name] = [min(x, LAYERS - 1) if type(x) is int else x for x in value]
    fields = {name: x for name, x in fields.items() if not re.fullmatch(DERIVED, name)}
    if default.get("out_indices") and "depths" in default:  # the stages that a detector reads
        fields["out_indices"] = default["out_indices"]
    if fields.get("qk_rope_head_dim") and "head_dim" in fields:
        fields["head_dim"] = fields["qk_rope_head_dim"]
    if default.get("per_layer_config") and fields.get("head_dim") == 32:
        fields["global_head_dim"] = 32
    if default.get("is_encoder_decoder") and default.get("decoder_start_token_id") is None:
        fields["decoder_start_token_id"] = 0
    if "kv_n_heads" in default:  # DBRX's attention
        fields |= {"rope_theta": 1e4, "clip_qkv": 8.0}
    if default.get("num_kv_shared_layers"):
        fields["num_kv_shared_layers"] = 0
    if default.get("pad_token_id", 0) is None:
        fields["pad_token_id"] = 0
    rope = fields.get("rope_parameters")
    if isinstance(rope, dict) and fields.get("hidden_size") == 64:
        # The sections must add up to half of the rotated part of a head.
        half = int(16 * rope.get("partial_rotary_factor", 1))
        if "mrope_section" in rope or re.search("vl|omni|glm|qwen3_5", config.model_type):
            rope["mrope_section"] = [half // 4, half // 4, half // 2]
    return type(config)(**fields | CHANGES.get(config.model_type, {}) | changes)


def _is_per_layer(name, depth):
    return "layer" in name or depth > 8


def build(cls, config, implementation, like=None):
    """A model in evaluation mode, with the weights of `like` or else random ones."""
    if implementation == "eager" and config.model_type.endswith("grounding-dino"):
        # It gives its text encoder a boolean mask, which eager attention adds to the scores.
        implementation = {"": "eager", "text_config": "sdpa"}

    def construct():
        torch.manual_seed(0)
        return cls._from_config(
            copy.deepcopy(config), attn_implementation=implementation, dtype=torch.float32
        )

    if like is None:
        with torch.device("meta"):
            count = construct().num_parameters()
        if count > MOST_PARAMETERS:
            raise MemoryError(f"the shrunk config still has {count} parameters")
    model = construct().eval()
    if like is not None:
        model.load_state_dict(like.state_dict())
        return model
    # The usual initial weights make attention almost uniform, and some gates shut it out.
    with torch.no_grad():
        for weight in model.parameters():
            if weight.is_floating_point() and weight.numel():
                spread = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.1
                weight.nan_to_num_(0, 0, 0).add_(spread * torch.randn_like(weight))
    return model
