"""Runs a transformers model on each kind of input, and compares the results with eager's."""

import inspect
import itertools
import re
from collections.abc import Mapping
from functools import partial

import torch
from small_models import IMAGE, build, model_class, small_configs

import tensorcraft as tc

BATCH, LENGTH = 2, 10
GRIDS = torch.tensor([[1, 4, 4], [1, 2, 4]])  # frames, rows and columns of patches
MOST_VALUES = 1_000_000  # of an input
# Of a result's largest value. Rounding in float32 stays far below it, and a lost mask far above.
TOLERANCE = 1e-3
# From the worst to the best. A model's outcome is that of its worst case.
OUTCOMES = ("wrong", "crashed", "timed out", "name rejected", "refused", "same", "own attention")
FAULTS = OUTCOMES[:3]


def setting(config, names, default):
    for part in config, *(x for x in vars(config).values() if hasattr(x, "to_dict")):
        for name in names.split():
            if value := vars(part).get(name):
                return value
    return default


def candidate_inputs(model):
    """Inputs that the model may take, the fullest first."""
    config, parameters = model.config, inspect.signature(model.forward).parameters
    torch.manual_seed(0)
    tokens = torch.randint(8, 100, (BATCH, LENGTH))
    size = setting(config, "image_size", 2 * IMAGE)
    size = (size, size) if isinstance(size, int) else size[-2:]
    image = (setting(config, "num_channels", 3), *size)
    frames = setting(config, "num_frames frames_per_clip", 2)
    bins = setting(config, "num_mel_bins input_feat_per_channel feature_projection_input_dim", 80)
    steps = 2 * setting(config, "max_source_positions", 32)
    shapes = {
        "pixel_values": [image, (frames, *image)],
        "pixel_values_videos": [(frames, *image)],
        "input_features": [(64, bins), (bins, 64), (bins, steps), (64, 128), (64, 160), (64, 320)],
        "input_values": [(4000,), (1, 4000), (setting(config, "max_length", 64), bins)],
    }
    media = [
        {name: torch.randn(BATCH, *shape)}
        for name in shapes
        if name in parameters
        for shape in shapes[name]
    ]
    text = [{"input_ids": tokens}] if "input_ids" in parameters else []
    target = {"decoder_input_ids": tokens[:, :5]} if "decoder_input_ids" in parameters else {}
    both = [a | b for a, b in itertools.product(text, media)]
    extras = {
        "bbox": torch.zeros(BATCH, LENGTH, 4, dtype=torch.long),
        "qformer_input_ids": tokens,
        "input_features_mask": torch.ones(BATCH, 64, dtype=torch.long),
    }
    extras = {name: x for name, x in extras.items() if name in parameters}
    found = [inputs | target for inputs in (*both, *text, *media)]
    found += [inputs | extras for inputs in found if extras]
    for grid in {"grid_thw", "image_grid_thw"} & set(parameters):
        found += [{next(iter(parameters)): x, grid: GRIDS} for x in patches(config)]
    return found


def patches(config):
    """The two images of GRIDS, in each layout that a model of any image size may take."""
    side = setting(config, "patch_size", 8)
    if not isinstance(side, int):
        return []
    frames = setting(config, "temporal_patch_size", 1)
    count = int(GRIDS.prod(1).sum())
    return [torch.randn(count, 3 * frames * side * side), torch.randn(count, 3, side, side)]


def paddings(inputs):
    """Masks that pad the first row on the left, and the second on the right as well."""
    name, first = next(iter(inputs.items()))
    if not name.startswith("input_"):
        return None, None
    left = torch.ones(first.shape[:2], dtype=torch.long, device=first.device)
    count = 3 * left.shape[1] // LENGTH
    left[0, :count] = 0
    both = left.clone()
    both[1, -count:] = 0
    # Speech models take only right padding, and read the lengths from the mask's sums.
    return (left, both) if "input_ids" in inputs else (left.flip(1), left.flip(1))


def tensors(output):
    if isinstance(output, torch.Tensor):
        return [output] if output.is_floating_point() and output.numel() else []
    if isinstance(output, Mapping):
        # BridgeTower returns eager's attention weights unasked, and no fused kernel has any.
        output = [x for name, x in output.items() if not str(name).endswith("attentions")]
    return [x for item in output for x in tensors(item)] if isinstance(output, list | tuple) else []


def forward(model, inputs):
    return tensors(model(**inputs))


def generate(model, inputs):
    inputs = {name: x for name, x in inputs.items() if name != "decoder_input_ids"}
    lengths = {"min_new_tokens": 2, "max_new_tokens": 2, "do_sample": False, "num_beams": 1}
    wanted = {"return_dict_in_generate": True, "output_logits": True, "disable_compile": True}
    return list(model.generate(**inputs, **lengths, **wanted, use_cache=True).logits)


def continue_prompt(model, inputs):
    """Several new tokens after a cache, where the causal diagonal starts at neither corner."""
    first, second = inputs["input_ids"].split([LENGTH - 3, 3], dim=1)
    output = model(input_ids=first, use_cache=True)
    name = "cache" if "cache" in output else "past_key_values"  # renamed between releases
    return tensors(model(input_ids=second, use_cache=True, **{name: output[name]}))


def encode_image(model, inputs):
    return tensors(model.get_image_features(**inputs))


def cases(model, inputs):
    """Names, and functions from a model to its results."""
    parameters = inspect.signature(model.forward).parameters
    left, both = paddings(inputs) if "attention_mask" in parameters else (None, None)
    uncached = inputs | ({"use_cache": False} if "use_cache" in parameters else {})
    found = {"plain": partial(forward, inputs=uncached)}
    if both is not None:
        found["padded"] = partial(forward, inputs=uncached | {"attention_mask": both})
    if "position_ids" in parameters and "input_ids" in inputs:  # two sequences in each row
        positions = (torch.arange(LENGTH, device=model.device) % 6).repeat(BATCH, 1)
        found["packed"] = partial(forward, inputs=uncached | {"position_ids": positions})
    if "logits_to_keep" in parameters:
        found["logits_to_keep"] = partial(forward, inputs=inputs | {"logits_to_keep": 3})
    if model.can_generate():
        for cache in "dynamic", "static":
            given = inputs | ({"cache_implementation": cache} if cache == "static" else {})
            found[cache] = partial(generate, inputs=given)
            if left is not None:
                padded = given | {"attention_mask": left}
                found[f"{cache}, padded"] = partial(generate, inputs=padded)
        if list(inputs) == ["input_ids"]:
            found["continued"] = partial(continue_prompt, inputs=inputs)
    if hasattr(model, "get_image_features") and "pixel_values" not in inputs:
        # Image tokens need a processor, but the vision tower can be run alone.
        pixels = torch.randn(BATCH, 3, IMAGE, IMAGE, device=model.device)
        found["image"] = partial(encode_image, inputs={"pixel_values": pixels})
        for layout, x in enumerate(patches(model.config)):
            given = {"pixel_values": x.to(model.device), "image_grid_thw": GRIDS.to(model.device)}
            if "image_grid_thw" in parameters:
                found[f"patches {layout}"] = partial(encode_image, inputs=given)
    return found


@torch.no_grad()
def run(case, model):
    torch.manual_seed(0)  # some models draw masks or noise
    return case(model)


def reference_results(case, model):
    results = run(case, model)
    if not results or any(x.isnan().any() for x in results):
        raise ArithmeticError("eager attention gives NaN, or no result")
    return results


def working_model(model_type, device, **changes):
    """An eager model that runs, with its config and inputs. Raises the first error if none does."""
    cls, errors = model_class(model_type), []
    for config in small_configs(model_type, **changes):
        try:
            model = build(cls, config, "eager").to(device)
        except Exception as error:
            errors.append(error)
            continue
        for inputs in candidate_inputs(model):
            if any(x.numel() > MOST_VALUES for x in inputs.values()):
                errors.append(MemoryError("its images could not be made small"))
                continue
            inputs = {name: x.to(device) for name, x in inputs.items()}
            try:
                reference_results(partial(forward, inputs=inputs), model)
                return model, config, inputs
            except Exception as error:
                errors.append(error)
        if not candidate_inputs(model):
            raise TypeError("it takes no text, image or sound")
    raise errors[0]


def difference(got, want):
    if [x.shape for x in got] != [x.shape for x in want]:
        return torch.inf
    worst = 0.0
    for x, y in zip(got, want):
        # Masked logits are infinite or huge, and would hide the rest.
        scale = torch.where(y.abs() < 1e8, y.abs(), 0).max().clamp_min(1e-6)
        errors = torch.where(x == y, 0, (x - y).abs() / scale)
        worst = max(worst, errors.nan_to_num(torch.inf).max().item())
    return worst


def describe(error):
    return re.sub(r"\s+", " ", f"{type(error).__name__}: {error}")[:200]


def outcome_of_error(error):
    if isinstance(error, KeyError) and error.args == ("tensorcraft",):
        return "name rejected"
    frame = error.__traceback__
    while frame.tb_next:
        frame = frame.tb_next
    is_ours = frame.tb_frame.f_globals["__name__"].startswith("tensorcraft.")
    return "refused" if is_ours and isinstance(error, ValueError) else "crashed"


def compare(model_type, device, **changes):
    """Each case's outcome and its detail. Cases that eager attention cannot run are left out."""
    try:
        eager, config, inputs = working_model(model_type, device, **changes)
    except Exception as error:
        return {"build": ("not built", describe(error))}
    try:
        ours = build(type(eager), config, "tensorcraft", like=eager).to(device)
    except Exception as error:
        return {"build": (outcome_of_error(error), describe(error))}
    outcomes = {}
    for name, case in cases(eager, inputs).items():
        try:
            want = reference_results(case, eager)
        except Exception:
            continue
        try:
            with tc.trace() as launches:
                off_by = difference(run(case, ours), want)
        except Exception as error:
            outcomes[name] = (outcome_of_error(error), describe(error))
        else:
            outcome = "wrong" if off_by > TOLERANCE else "same" if launches else "own attention"
            outcomes[name] = (outcome, f"{off_by:.1e}")
    return outcomes or {"build": ("not built", "eager attention runs no case")}


def worst_case(outcomes):
    """The name, outcome and detail of the case that decides a model's outcome."""
    order = (*OUTCOMES, "not built")
    name = min(outcomes, key=lambda name: order.index(outcomes[name][0]))
    return name, *outcomes[name]
