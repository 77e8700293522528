"""The figures that a user reads first: in the README, and at the top of docs/performance.md."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from . import table
from .results import CaseResult, GroupResult, Summary, ratios_to, summarize


class Headline(NamedTuple):
    """A row of the table and of the plot."""

    operation: str
    group: str
    peers: tuple[str, ...]  # only the cases that timed them all count
    parts: tuple[str, ...] = ()  # by default, all
    against: str = ""  # by default, the peers' names


class Figure(NamedTuple):
    operation: str
    against: str
    group: str
    ratios: list[float]
    summary: Summary


class _Contest(NamedTuple):
    """A case against the fastest of its peers from other libraries."""

    ratio: float
    peer: str
    case: CaseResult


_CUBLAS, _CUDNN, _CUSPARSE = ("cuBLAS",), ("cuDNN",), ("cuSPARSE",)
_ATTENTION, _PYTORCH = ("cuDNN", "FlashAttention-2"), ("eager", "torch.compile")
_FLEX = ("FlexAttention",)


def _int4(rows: str, part: str) -> Headline:
    operation = f"GEMM, 4-bit weight, {rows}"
    parts = f"int4, {part}", f"int4, {part}, other models"
    return Headline(operation, "quantized_weights", ("bf16 cuBLAS",), parts)


def _llama(weights: str, part: str) -> Headline:
    operation = f"Decoding at Llama-3-8B's shape, {weights}"
    against = "transformers in bfloat16 under torch.compile"
    return Headline(operation, "generate", ("torch.compile",), (part,), against)


def _gpt2(operation: str, phase: str, peer: str, how: str) -> Headline:
    return Headline(operation, "gpt2", (peer,), (f"{phase}, {peer}",), f"transformers {how}")


HEADLINES = (
    Headline("GEMM, 16-bit, large", "large", _CUBLAS),
    Headline("GEMM, 16-bit, mid-sized", "medium", _CUBLAS),
    Headline("GEMM, 16-bit, mid-sized, random shapes", "any_size", _CUBLAS),
    Headline("GEMM, 16-bit, part-filled waves or a long K", "waves", _CUBLAS),
    Headline("GEMM, thin, shallow or in small batches", "thin", _CUBLAS),
    Headline("GEMM, 16-bit, skinny or small", "skinny", _CUBLAS),
    Headline("GEMM, 16-bit, unaligned rows", "ragged", _CUBLAS),
    Headline("GEMM with bias and GELU", "fused", ("cuBLASLt",)),
    Headline("GEMM, float32, no tensor cores", "ladder", _CUBLAS, ("double_buffer",)),
    Headline(
        "GEMM, float32, split on tensor cores",
        "float32",
        _CUBLAS,
        ("ordinary data",),
        against="cuBLAS, no tensor cores",
    ),
    Headline("GEMM, TF32", "types", _CUBLAS, ("tf32",)),
    Headline("GEMM, float64", "types", _CUBLAS, ("fp64",)),
    Headline("GEMM, float64 emulated, 8192x8192x8192", "emulated", _CUBLAS, ("8192",)),
    Headline("GEMM, complex64", "complex", _CUBLAS, ("complex64",)),
    Headline("GEMM, complex128", "complex", _CUBLAS, ("complex128",)),
    Headline("GEMM, int8", "types", _CUBLAS, ("int8",)),
    Headline("GEMM, fp8", "types", _CUBLAS, ("fp8",)),
    Headline("GEMM, 2:4 sparse weight", "structured", ("dense cuBLAS",)),
    _int4("up to 16 rows", "to 16 rows"),
    _int4("64 rows", "64 rows"),
    _int4("4096 rows", "4096 rows"),
    Headline("`grouped_gemm`", "grouped", ("_grouped_mm",), against="`torch._grouped_mm`"),
    Headline("`moe`", "moe", _PYTORCH),
    Headline("Attention, prefill", "prefill", _ATTENTION),
    Headline("Attention, decode", "decode", _ATTENTION),
    Headline("Attention, with its gradient", "attention_trained", _ATTENTION),
    Headline("Attention with a score or a mask function", "attention_flex", _FLEX),
    Headline("Attention with a score or a mask function, trained", "attention_flex_trained", _FLEX),
    Headline("`sample`", "sampling", ("sort",), ("a batch",), against="PyTorch's sort"),
    Headline(
        "`sample` with `top_k`", "sampling", ("topk",), ("a batch",), against="PyTorch's topk"
    ),
    Headline("Softmax", "rows", _PYTORCH, ("softmax",)),
    Headline("LayerNorm", "rows", _PYTORCH, ("layer_norm",)),
    Headline("RMSNorm", "rows", _PYTORCH, ("rms_norm",)),
    Headline("Norms, with their gradients", "gradients", _PYTORCH, ("rms_norm", "layer_norm")),
    Headline("`cross_entropy`, with its gradient", "cross_entropy", _PYTORCH),
    Headline("Elementwise", "elementwise", _PYTORCH, ("contiguous", "row broadcast", "transposed")),
    Headline("Rotary embedding", "elementwise", _PYTORCH, ("rope",)),
    Headline("Convolution, ResNet-50's layers", "conv", _CUDNN),
    Headline("Convolution, depthwise 7x7", "conv_depthwise", _CUDNN),
    Headline("Convolution, few channels or small groups", "conv_thin", _CUDNN),
    Headline("Convolution, with its gradients", "conv_trained", _CUDNN),
    Headline("`einsum`", "einsum", ("PyTorch", "CuPy")),
    Headline("`reduce`", "reduce", _PYTORCH),
    Headline("`nearest`", "nearest", ("PyTorch",)),
    Headline("CSR matrix times vector", "spmv", _CUSPARSE),
    Headline("CSR matrix times matrix", "spmm", _CUSPARSE),
    Headline(
        "Transposed CSR matrix times vector",
        "sparse_transposed",
        _CUSPARSE,
        ("float32 vector", "float64 vector"),
    ),
    Headline("A training step of a patched Llama", "llama_step", _PYTORCH),
    _llama("bfloat16", "bf16"),
    _llama("4-bit weights", "int4"),
    _gpt2("GPT-2 prefill, without a graph", "prefill", "eager", "in eager mode"),
    _gpt2("GPT-2 prefill, without a graph", "prefill", "torch.compile", "under torch.compile"),
    _gpt2("GPT-2 decode, in a CUDA graph", "decode", "CUDA graph", "in a CUDA graph"),
    _gpt2("GPT-2 decode, in a CUDA graph", "decode", "torch.compile", "under torch.compile"),
)

# For a group, or a part of one, in the other tables. Without a title it goes by its own name.
_TITLES = {headline.group: headline.operation for headline in HEADLINES if not headline.parts} | {
    "atomics": "Atomics in `tc.Kernel`",
    "attention_sinks": "Attention with sinks",
    "complex": "GEMM",
    "complex: small or thin": "GEMM, complex, small or thin",
    "conv_filter": "Large filters on one channel",
    "conv_other": "Convolution",
    "conv_other: other dtypes": "Convolution in bfloat16, TF32 or float32",
    "conv_fused": "Convolution with a bias, a residual and ReLU",
    "conv_trained_1x1": "Convolution, 1x1, with its gradients",
    "conv_trained_other": "Convolution with its gradients",
    "conv_trained_other: other dtypes": "Convolution in bfloat16, TF32 or float32, trained",
    "einsum_host": "Host time of `einsum`",
    "elementwise": "Elementwise",
    "emulated": "GEMM, float64 emulated",
    "elementwise_host": "Host time of an elementwise call",
    "float32": "GEMM, float32",
    "gated_linear": "`gated_linear` with its gradients",
    "generate": "Decoding at Llama-3-8B's shape",
    "gpt2": "GPT-2",
    "gradients": "Norms, softmax and activations with their gradients",
    "gradients_host": "Host time of a norm and its gradients",
    "grouped_trained": "`grouped_gemm` and `moe` with their gradients",
    "host": "Host time",
    "host: repeated call": "Host time of a small GEMM",
    "kernel_host": "Host time of `tc.Kernel`",
    "latent": "Latent attention",
    "moe_quantized": "`moe` with 4-bit weights",
    "linear_cross_entropy": "`linear_cross_entropy` with its gradients",
    "lora_step": "A LoRA step of a patched Qwen3",
    "masked": "Attention with a mask",
    "portable": 'Attention with `version="mma"`',
    "portable_trained": 'Attention and its gradient with `version="mma"`',
    "quantize": "`quantize`",
    "quantized_weights": "GEMM with a quantized weight",
    "quantized_weights: other kinds": "GEMM with an int8, fp8 or MXFP4 weight",
    "recorded": "Calls recorded from models",
    "rows": "Softmax and norms",
    "rows_host": "Host time of softmax or a norm",
    "sampling": "`sample`",
    "sizes: new size, mean": "Host time of a new size",
    "sizes: new size, median": "Host time of a new size",
    "sparse_complex": "Complex CSR products",
    "sparse_transposed": "Transposed CSR products",
    "training_host": "Host time of `linear` and its gradients",
    "types": "GEMM",
    "wide_heads": "Attention with heads above 256",
}
# "Peers" that are other calls of ours.
_OWN_CALLS = {"a repeated call", "contiguous", "tuned", "8 splits", "two calls", "bfloat16"}
_OWN_CALLS |= {"simple", "direct", "default"}
_FIRST_CALLS = {
    "GEMM": "first gemm, CuPy fp16, {} cache",
    "attention": "first attention, CuPy fp16, {} cache",
    "attention with a new `tc.Score`": "first attention with a score, CuPy fp16, {} cache",
}
_SLOWER, _MUCH_SLOWER = 0.95, 0.9
_SLOWER_HEADING = "### Where we are slower"


def figures(groups: Sequence[GroupResult]) -> list[Figure]:
    """One for each headline that has results."""
    found = []
    for operation, name, peers, parts, against in HEADLINES:
        cases = [case for case in _cases(groups, name) if not parts or case.part in parts]
        ratios = ratios_to(peers, cases)
        if summary := summarize(ratios):
            known = [ratio for ratio in ratios if ratio is not None]
            against = against or table.against([*map(_peer_title, peers)])
            found.append(Figure(operation, against, name, known, summary))
    return found


def for_readme(groups: Sequence[GroupResult], page: str, plot: str) -> list[str]:
    """Blocks of Markdown. `page` and `plot` are the paths to link to."""
    rows = []
    for group in groups:
        for part, cases in group.parts().items():
            contests = _contests(group, cases)
            if slow := sorted(x[:2] for x in contests if x.ratio < _MUCH_SLOWER):
                ratio, peer = slow[0]
                link = _link(_title(group, part), page, group.name)
                rows.append([link, peer, f"{len(slow)} of {len(contests)}", f"{ratio:.2f}"])
    blocks = [*_headlines(groups, page, plot), *_first_calls(groups), _SLOWER_HEADING]
    if not rows:
        return [*blocks, _tally(groups)]
    heading = ["Operation", "Against", f"Cases below {_MUCH_SLOWER}", "Worst ratio"]
    return [*blocks, f"{_tally(groups)} The widest gaps:", table.as_markdown([heading, *rows], 2)]


def for_page(groups: Sequence[GroupResult], plot: str) -> list[str]:
    slower = [["Operation", "Case", "Against", "Ratio"]]
    host = [["Operation", "Case", "Against", "Our time", "Its time"]]
    for group in groups:
        for ratio, peer, case in _contests(group, group.cases):
            if ratio < _SLOWER:
                link = _link(_title(group, case.part), "", group.name)
                slower.append([link, case.name, peer, f"{ratio:.2f}"])
        if group.name in ("host", "sizes") or group.name.endswith("_host"):
            for case in group.cases:
                if case.ours and case.ratio is not None:
                    link = _link(_title(group, case.part), "", group.name)
                    peer = _fastest(case, case.peers)
                    times = (table.duration(x.seconds) for x in (case.ours, case.peers[peer]))
                    host.append([link, case.name, _peer_title(peer), *times])

    blocks = [*_headlines(groups, "", plot), _SLOWER_HEADING, _tally(groups)]
    if slower[1:]:
        blocks[-1] += " Those are:"
        blocks.append(table.as_markdown(slower, 3))
    if host[1:]:
        blocks += [
            "### Time on the host",
            "Outside a CUDA graph, each call also costs time on the CPU. It matters when the "
            "kernels take less than that.",
            table.as_markdown(host, 3),
        ]
    return [*blocks, *_first_calls(groups)]


def _headlines(groups: Sequence[GroupResult], page: str, plot: str) -> list[str]:
    cards = {group.name: group.environment["gpu"].removeprefix("NVIDIA ") for group in groups}
    rows = [["Operation", "Against", "GPU", "Cases", "Mean ratio", "Worst ratio"]]
    for operation, against, name, _, summary in figures(groups):
        ratios = (f"{ratio:.2f}" for ratio in (summary.geometric_mean, summary.minimum))
        link = _link(operation, page, name)
        rows.append([link, against, cards[name], table.case_count(summary), *ratios])
    if not rows[1:]:
        return []
    where = "the same GPU"
    if len(set(cards.values())) == 1:
        where = f"one {groups[0].environment['gpu']}"
        rows = [row[:2] + row[3:] for row in rows]
    return [
        f"A ratio is the peer's time over ours on {where}, so above 1 we are faster. Means are "
        "geometric. Llama and GPT-2 are timed by the wall clock; the other rows are GPU time.",
        f"![Each case's ratio to its peer, by operation]({plot})",
        table.as_markdown(rows, len(rows[0]) - 3),
        "A row with one case is one shape, and others will differ. A split float32 product "
        "multiplies 16-bit parts of each operand. It keeps float32's accuracy, and is the "
        "default where it is faster.",
    ]


def _tally(groups: Sequence[GroupResult]) -> str:
    ratios = [ratio for group in groups for ratio, _, _ in _contests(group, group.cases)]
    failed = sum(bool(case.failures) for group in groups for case in group.cases)
    return (f"Cases that failed, and so have no ratio: {failed}. " if failed else "") + (
        f"Of {len(ratios)} cases timed against another library, {sum(x < 1 for x in ratios)} are "
        f"slower than their fastest peer, and {sum(x < _SLOWER for x in ratios)} are below "
        f"{_SLOWER}."
    )


def _first_calls(groups: Sequence[GroupResult]) -> list[str]:
    times = {
        case.name: table.duration(case.ours.seconds)
        for case in _cases(groups, "host")
        if case.ours and not case.failures
    }
    sentences = []
    for operation, name in _FIRST_CALLS.items():
        empty, warm = (times.get(name.format(cache)) for cache in ("empty", "warm"))
        if empty and warm:
            sentences.append(
                f"A process's first {operation} takes {empty} if it has to compile, and {warm} "
                "from the disk cache."
            )
    return [" ".join(sentences)] if sentences else []


def _contests(group: GroupResult, cases: Sequence[CaseResult]) -> list[_Contest]:
    if group.name == "ladder":  # its lower rungs are for teaching
        return []
    found = []
    for case in cases:
        peers = [name for name in case.peers if name not in _OWN_CALLS]
        if (ratio := case.ratio_to(peers)) is not None:
            found.append(_Contest(ratio, _peer_title(_fastest(case, peers)), case))
    return found


def _fastest(case: CaseResult, peers: Iterable[str]) -> str:
    return min(peers, key=lambda name: case.peers[name].seconds)


def _peer_title(peer: str) -> str:
    return "eager PyTorch" if peer == "eager" else peer


def _cases(groups: Sequence[GroupResult], name: str) -> list[CaseResult]:
    return [case for group in groups if group.name == name for case in group.cases]


def _title(group: GroupResult, part: str) -> str:
    whole = _TITLES.get(group.name, group.name)
    return _TITLES.get(table.part_label(group, part), f"{whole}, {part}" if part else whole)


def _link(text: str, page: str, group: str) -> str:
    return f"[{text}]({page}#{group})"
