"""docs/examples/gpt2.py against transformers, on a small random checkpoint."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from bench.check import WrongResultError
from bench.groups._transformers_peers import Eager
from bench.groups.gpt2 import checked_models
from docs.examples import gpt2

pytestmark = pytest.mark.archs("sm_90")

WORDS, POSITIONS = 101, 20
SIZES = {"n_embd": 64, "n_head": 2, "n_layer": 2, "n_positions": POSITIONS}


@pytest.fixture(scope="module")
def reference():
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=WORDS, bos_token_id=0, eos_token_id=0, **SIZES)
    model = GPT2LMHeadModel(config).eval().requires_grad_(False)
    # A new model's biases are zero and its attention is almost uniform, which would hide mistakes.
    for parameter in model.parameters():
        parameter += 0.15 * torch.randn_like(parameter)
    return model.half().float()  # so that loading as float16 rounds nothing


@pytest.fixture(scope="module")
def folder(reference, tmp_path_factory):
    path = tmp_path_factory.mktemp("gpt2")
    reference.save_pretrained(path)
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(WORDS)}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(path / "tokenizer.json"))
    return path


def test_logits_match_transformers(backend, reference, folder):
    model = gpt2.GPT2.load(folder, "float16", batch=2)
    rng = np.random.default_rng(0)
    # Decoding crosses a page's end. The second prompt meets a used cache and, on a GPU, graph.
    for length in (gpt2.PAGE_SIZE - 2, 5):
        tokens = rng.integers(WORDS, size=(2, length + 5))
        expected = reference(torch.from_numpy(tokens)).logits.numpy()
        logits = backend.get(model.prefill(tokens[:, :length]))
        np.testing.assert_allclose(logits, expected[:, length - 1], atol=0.02)
        for i in range(length, tokens.shape[1]):
            logits = backend.get(model.decode(tokens[:, i]))
            np.testing.assert_allclose(logits, expected[:, i], atol=0.02)
    assert (model.graph is None) == backend.simulated


def test_the_command_continues_a_text(backend, reference, folder, capsys):
    tokens = [7, 30, 99]
    for _ in range(4):
        tokens.append(int(reference(torch.tensor([tokens])).logits[0, -1].argmax()))
    gpt2.main([str(folder), "w7 w30 w99", "--tokens", "4"])
    assert capsys.readouterr().out.split() == [f"w{token}" for token in tokens]


def test_a_sequence_must_fit_the_position_table(backend, folder):
    model = gpt2.GPT2.load(folder, "float16")
    for length in (0, POSITIONS + 1):
        with pytest.raises(ValueError, match=f"1 to {POSITIONS} tokens, not {length}"):
            model.prefill([[1] * length])
    model.prefill([[1] * POSITIONS])
    with pytest.raises(ValueError, match=f"not {POSITIONS + 1}"):
        model.decode([1])


def test_other_arithmetic_is_refused(backend, folder):
    config = json.loads((folder / "config.json").read_text())
    with pytest.raises(ValueError, match="activation_function"):
        gpt2.GPT2({**config, "activation_function": "relu"}, {}, "float16")


def test_pytorch_is_not_imported():
    code = "import sys, tokenizers, docs.examples.gpt2; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


def benchmark(backend, peer, steps):
    device = "cpu" if backend.simulated else "cuda"
    return checked_models(peer, 2, 5, steps, device, vocab_size=WORDS, **SIZES)


@pytest.mark.parametrize("steps", [0, 3], ids=["prefill", "decode"])
@pytest.mark.parametrize(
    "peer", ["eager", "torch.compile", pytest.param("CUDA graph", marks=pytest.mark.gpu)]
)
def test_the_benchmarks_peers_give_right_logits(backend, monkeypatch, peer, steps):
    real_compile = torch.compile

    def trace_only(step, mode, **options):  # generating code would take a minute
        return real_compile(step, backend="eager", **options)

    monkeypatch.setattr(torch, "compile", trace_only)
    assert list(benchmark(backend, peer, steps)) == ["ours", peer]


@pytest.mark.parametrize("model", [gpt2.GPT2, Eager])
def test_the_benchmark_refuses_stale_logits(backend, monkeypatch, model):
    prefill, first = model.prefill, []

    def stale(self, prompts):
        if not first:
            first.append(prefill(self, prompts))
        return first[0]

    monkeypatch.setattr(model, "prefill", stale)
    with pytest.raises(WrongResultError):
        benchmark(backend, "eager", 0)


def test_the_benchmark_checks_decoding(backend, monkeypatch):
    monkeypatch.setattr(gpt2.GPT2, "decode", lambda self, tokens: self.logits)
    with pytest.raises(WrongResultError):
        benchmark(backend, "eager", 3)
