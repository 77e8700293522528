"""docs/examples/generate.py against transformers, on small random checkpoints."""

import copy
import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from safetensors.numpy import load_file, save_file

import tensorcraft as tc
from bench.check import WrongResultError
from bench.groups.generate import checked_batch, checked_peer
from docs.examples.generate import PAGE_SIZE, Batch, Model, generate, main, rope_frequencies

pytestmark = pytest.mark.archs("sm_90")

WORDS, POSITIONS = 104, 40
SIZES = {
    "vocab_size": WORDS,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
# Of a head's 16 frequencies, two are kept, three are blended and the rest are slowed.
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
FAMILIES = {
    "llama": ("Llama", {"tie_word_embeddings": True}),
    "llama3": ("Llama", {"rope_parameters": {"rope_theta": 300.0, **LLAMA_3_ROPE}}),
    "llama with biases": ("Llama", {"attention_bias": True, "mlp_bias": True}),
    "qwen2": ("Qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("Qwen3", {"head_dim": 64}),
}
PROMPTS = [[7, 30, 99], [5], [*range(20, 20 + PAGE_SIZE - 1)]]


@functools.cache
def reference_of(family):
    torch.manual_seed(0)
    name, settings = FAMILIES[family]
    config = getattr(transformers, f"{name}Config")(
        max_position_embeddings=POSITIONS, eos_token_id=None, **SIZES, **settings
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    # A new model's biases are zero and its attention is almost uniform, which would hide mistakes.
    for parameter in model.parameters():
        parameter += (0.1 if parameter.ndim == 2 else 0.3) * torch.randn_like(parameter)
        parameter.copy_(parameter.bfloat16())  # so that saving rounds nothing
    return model


def save(family, folder, **options):
    copy.deepcopy(reference_of(family)).bfloat16().save_pretrained(folder, **options)
    return folder


@pytest.fixture
def folder(tmp_path):
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(WORDS)}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    # A fine-tuned model's file often keeps these from its training.
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return save("llama3", tmp_path)


def edit(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def logits_of(reference, tokens):
    return reference(torch.tensor([tokens])).logits[0, -1].numpy()


def likeliest(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits_of(reference_of("llama3"), tokens).argmax()))
    return tokens[len(prompt) :]


def assert_follows(backend, batch, reference, prompts, steps=3):
    texts = copy.deepcopy(prompts)
    for step in range(steps + 1):
        logits = backend.get(batch.decode() if step else batch.prefill(prompts))
        np.testing.assert_allclose(logits, [logits_of(reference, x) for x in texts], atol=0.02)
        for text, token in zip(texts, batch.tokens.tolist()):
            text.append(token)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_transformers(backend, family, tmp_path):
    is_sharded = family in ("llama3", "qwen2")
    save(family, tmp_path, max_shard_size="100KB" if is_sharded else "1GB")
    assert (len([*tmp_path.glob("*.safetensors")]) > 1) == is_sharded
    # The last sequence crosses a page's end, and the others have only one page.
    batch = Batch(Model.load(tmp_path, "float16"), [len(x) + 3 for x in PROMPTS])
    assert_follows(backend, batch, reference_of(family), PROMPTS)
    assert (batch.graph is None) == backend.simulated


def test_a_batch_can_start_anew(backend, folder):
    batch = Batch(Model.load(folder, "float16"), [PAGE_SIZE + 2] * 3)
    for prompts in PROMPTS, PROMPTS[::-1]:
        assert_follows(backend, batch, reference_of("llama3"), prompts)


def test_quantized_logits_match_transformers_on_the_same_values(backend, folder):
    reference = copy.deepcopy(reference_of("llama3"))
    for name, module in reference.named_modules():
        if isinstance(module, torch.nn.Linear):
            kind = "int8" if name == "lm_head" else "int4"
            weight = tc.quantize_weight(module.weight.half().numpy(), kind)
            module.weight.copy_(torch.from_numpy(weight.dequantize()))
    batch = Batch(Model.load(folder, "float16", "int4"), [len(x) + 3 for x in PROMPTS])
    assert_follows(backend, batch, reference, PROMPTS)


def test_rope_settings_from_before_transformers_5():
    old = {"rope_theta": 300.0, "rope_scaling": LLAMA_3_ROPE}
    expected = reference_of("llama3").model.rotary_emb.inv_freq
    np.testing.assert_allclose(rope_frequencies(old, 32), expected, rtol=1e-6)
    plain = rope_frequencies({"rope_theta": 100, "rope_scaling": None}, 4)
    np.testing.assert_allclose(plain, [1, 0.1])


def test_an_original_context_outside_the_rope_settings_wins():
    settings = {**SIZES, "rope_scaling": LLAMA_3_ROPE, "original_max_position_embeddings": 8}
    config = transformers.LlamaConfig(**copy.deepcopy(settings))
    expected = transformers.LlamaModel(config).rotary_emb.inv_freq
    np.testing.assert_allclose(rope_frequencies(settings, 32), expected, rtol=1e-6)


def test_a_missing_tokenizer_is_named(folder):
    (folder / "tokenizer.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"tokenizer\.json"):
        main([str(folder), "w1"])


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_the_command_continues_texts_up_to_a_stop_token(backend, folder, capsys, file):
    added = [likeliest(prompt, 4) for prompt in PROMPTS]
    stop = added[0][2]
    assert stop not in added[0][:2] + added[1] + added[2]
    if file == "config.json":
        (folder / "generation_config.json").unlink()
    edit(folder / file, eos_token_id=stop if file == "config.json" else [WORDS, stop])
    added[0] = added[0][:2]

    def text(tokens):
        return " ".join(f"w{token}" for token in tokens)

    main([str(folder), *map(text, PROMPTS), "--tokens", "4", "--dtype", "float16"])
    assert capsys.readouterr().out.splitlines() == [text(x + y) for x, y in zip(PROMPTS, added)]


def test_decoding_ends_when_all_have_stopped(backend, folder, monkeypatch):
    monkeypatch.delattr(Batch, "decode")
    assert generate(Model.load(folder, "float16"), PROMPTS, 4, range(WORDS)) == [[], [], []]


def test_each_step_draws_with_the_next_seed(backend, folder):
    sampling = {"temperature": 2.0, "top_k": 50, "top_p": 0.9}
    batch = Batch(Model.load(folder, "float16"), [len(x) + 3 for x in PROMPTS], 11, **sampling)
    for step in range(4):
        logits = batch.decode() if step else batch.prefill(PROMPTS)
        assert batch.tokens.tolist() == tc.sample(logits, seed=11 + step, **sampling).tolist()


def test_nan_logits_are_reported(backend, folder):
    model = Model.load(folder, "float16")
    model.norm[0] = np.nan
    with pytest.raises(FloatingPointError, match="prompt 0 has NaN"):
        generate(model, PROMPTS, 2)


def test_prompts_that_do_not_fit_are_refused(backend, folder):
    model = Model.load(folder, "float16")
    for prompt, count, message in [
        ([], 1, "prompt 0 has no tokens"),
        ([1], 0, "to add is 0"),
        ([1, 1], POSITIONS, f"{POSITIONS} positions, too few for {POSITIONS + 1}"),
        ([1, WORDS], 1, f"has token {WORDS}"),
        ([-1], 1, "has token -1"),
    ]:
        with pytest.raises(ValueError, match=message):
            generate(model, [prompt], count)
    batch = Batch(model, [len(x) for x in PROMPTS])
    with pytest.raises(ValueError, match="prompt 1 has 15 tokens, and room for 1"):
        batch.prefill([[1], PROMPTS[2], [1]])
    batch.prefill(PROMPTS)
    with pytest.raises(ValueError, match="no room"):
        batch.decode()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architectures": ["GemmaForCausalLM"]}, "architecture is GemmaForCausalLM"),
        ({"architectures": None}, "architecture is not named"),
        ({"model_type": "mistral"}, "model_type='llama', not 'mistral'"),
        ({"is_causal": False}, "is_causal=True, not False"),
        ({"hidden_act": "gelu"}, "hidden_act='silu', not 'gelu'"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"rope_scaling": {"type": "yarn"}}, "rope_type is 'yarn'"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"num_hidden_layers": 1}, "no use for the tensor model.layers.1"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
    ],
)
def test_other_arithmetic_is_refused(backend, folder, settings, message):
    edit(folder / "config.json", **settings)
    with pytest.raises(ValueError, match=message):
        Model.load(folder)


def test_a_stored_head_wins_over_tying(backend, folder):
    edit(folder / "config.json", tie_word_embeddings=True)
    stored = load_file(folder / "model.safetensors")["lm_head.weight"]
    np.testing.assert_array_equal(backend.get(Model.load(folder).head.weight), stored)


def test_tied_embeddings_may_be_stored_as_the_head(backend, tmp_path):
    """As safetensors' save_model does, which keeps the first name in the alphabet."""
    path = save("llama", tmp_path) / "model.safetensors"
    tensors = load_file(path)
    stored = tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    path.unlink()
    save_file(tensors, path)
    model = Model.load(tmp_path)
    assert model.head.weight is model.embeddings
    np.testing.assert_array_equal(backend.get(model.embeddings), stored)


def test_a_single_file_wins_over_shards_as_in_transformers(backend, tmp_path):
    folder = save("llama with biases", tmp_path / "both", max_shard_size="100KB")
    for path in save("llama3", tmp_path / "single").iterdir():
        path.replace(folder / path.name)
    expected = transformers.AutoModelForCausalLM.from_pretrained(folder).model.norm.weight
    np.testing.assert_array_equal(
        backend.get(Model.load(folder, "float32").norm), expected.detach().float()
    )


def test_pytorch_is_not_imported(folder):
    code = (
        "import sys, pathlib, tokenizers, tensorcraft, docs.examples.generate as example\n"
        "with tensorcraft.simulate('sm_90'): example.Model.load(pathlib.Path(sys.argv[1]))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, folder], cwd=Path(__file__).parents[2], check=True)


def small(backend):
    return 5, 3, "cpu" if backend.simulated else "cuda"


@pytest.mark.parametrize("kind", [None, "int4"])
def test_the_benchmark_checks_our_decoding(backend, monkeypatch, kind):
    batch = checked_batch(kind, *small(backend), **SIZES)
    assert getattr(batch.model.layers[0].down.weight, "kind", None) == kind
    monkeypatch.setattr(Batch, "decode", lambda self: self.logits)
    with pytest.raises(WrongResultError):
        checked_batch(kind, *small(backend), **SIZES)


def test_the_benchmarks_peer_gives_right_logits(backend, monkeypatch):
    real_compile, modes = torch.compile, []

    def trace_only(step, mode, **options):  # generating code would take a minute
        modes.append(mode)
        return real_compile(step, backend="eager", **options)

    monkeypatch.setattr(torch, "compile", trace_only)
    checked_peer(*small(backend), **SIZES)
    assert modes == ["reduce-overhead"]
