"""A user's template, files and headers, and the errors that point into them."""

import logging
import os
import time
import uuid

import numpy as np
import pytest
import torch

import tensorcraft as tc
from tensorcraft.jit import _log

pytestmark = pytest.mark.archs("sm_90")

ANSWER = "__global__ void answer(int* out) { *out = VALUE; }\n"


def answer_of(kernel):
    out = np.zeros(1, "int32")
    kernel(1, 1, (out,))
    return out[0]


@pytest.mark.parametrize(
    "code",
    [
        'asm("mma {%0, %1}, {%2}, {%r1,%r2}, {%%tid.x}, {%[low]};");',
        "float a[2][2] = {{0}}, b[2][2] = {{1, 2}, {3, 4}}, c[1][1] = {{ -1.0f }};",
        "P p = {{x}}, q = {{x, y}}, r = {{N, M}}, s = {{}}, t = {{{0}}}, u = {{a | b}};",
        "P p = {{.x = 1}}, q = {{f(x) + 1}}, r = {{x[M]}};",
        "#define NAMES(x, y) {#x, #y}\n#define OTHER(z) {# z}",
        "if (x) {{ y = 1; }}",
    ],
)
def test_braces_of_cpp_are_left_alone(code):
    assert tc.Kernel(f"{code}\nint n = {{{{ N }}}};", "f", N=4).source == f"{code}\nint n = 4;"


@pytest.mark.parametrize(
    ("template", "code"),
    [
        ("int a[] = {{{N}}, {{ N * 2 }}};", "int a[] = {4, 8};"),
        ("{% for i in range(N) if i % 2 %}x{{ i }};{% endfor %}", "x1;x3;"),
        ("{% set half = N // 2 %}{{ half }};{# gone #}", "2;"),
        ("{% macro twice(x) %}{{ x }}{{ x }}{% endmacro %}{{ twice(N) }};", "44;"),
        ("a {%- if N > 3 -%}\n  b\n{%- else %}c{% endif %};", "ab;"),
        ("{{ range(3) | join(', ') }}; {{ N > 3 }}; {{ M | default(9) }}", "0, 1, 2; true; 9"),
        ("{% raw %}{{ N }}{% endraw %};", "{{ N }};"),
    ],
)
def test_jinja_works(template, code):
    assert tc.Kernel(template, "f", N=4).source == code


def test_dtypes_and_numpy_numbers_as_values():
    values = {"A": np.int64, "B": torch.bfloat16, "C": np.dtype("f"), "D": np.bool_(True)}
    kernel = tc.Kernel("{{A}}; {{B}}; {{C}}; {{D}}", "f<{{ C }}>", **values)
    assert (kernel.source, kernel.name) == ("long long; __nv_bfloat16; float; true", "f<float>")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("int n = {{ TILE }};", "the template value TILE is not given"),
        ("{% if TILE > 1 %}{% endif %}", "the template value TILE is not given"),
        ("int n = {{ N * tile }};", "'tile' is undefined"),
        ("int n = {{ N // 0 }};", "integer division"),
        ("{% endif %}", "Encountered unknown tag 'endif'"),
    ],
)
def test_a_template_error_names_its_line(line, problem):
    with pytest.raises(tc.CompileError, match=f"<source>:3: {problem}") as caught:
        _ = tc.Kernel(f"// one\nint two;\n{line}\n", "f", N=1).source
    assert line in str(caught.value)


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("{% for i in range(10**9) %}x;{% endfor %}", "1,000,000 steps"),
        ("{% for i in range(10**30) %}{% endfor %}", "1,000,000 steps"),
        ("{% for i in range(10**5) %}{% for j in range(10**5) %}{% endfor %}{% endfor %}", "steps"),
        ("{% for i in range(10**9) %}{% if i < 0 %}{% break %}{% endif %}{% endfor %}", "steps"),
        ("{% set x = [0] %}{% for i in x %}{% do x.append(i) %}{% endfor %}", "steps"),
        ("{{ range(10**9) | join(',') }}", "1,000,000 steps"),
        ("{{ 'x' * N * 10**10 }}", "16,000,000"),
        ("{% for i in range(10**5) %}" + "x" * 999 + "{% endfor %}", "16,000,000"),
        ("{% macro f(x) %}{{ f(x ~ x) }}{% endmacro %}{{ f('x') }}", "16,000,000"),
        ("{{ (N + 9) ** (10**10) }}", "65,536 bits"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "frames"),
    ],
    ids=lambda text: text[:40],
)
def test_a_runaway_template_is_refused(line, limit):
    start = time.process_time()
    with pytest.raises(tc.CompileError, match=rf"<source>:\d: the template .*limit of .*{limit}"):
        _ = tc.Kernel(f"int one;\n{line}\n", "f", N=1).source
    assert time.process_time() - start < 10


def test_a_large_template_within_the_limits_renders_each_time():
    template = """{% for i in range(N) %}{{ i }};{% endfor %}
    {%- for i in range(10**9) %}{{ range(10**9) | length }}{% break %}{% endfor %}"""
    for count in 600_000, 600_001:
        assert tc.Kernel(template, "f", N=count).source.endswith(f";{count - 1};1000000000")


def test_bad_arguments_to_the_constructor(tmp_path):
    with pytest.raises(TypeError, match=r"no option tile; .* upper case, as TILE"):
        tc.Kernel(ANSWER, "answer", tile=16)
    with pytest.raises(FileNotFoundError, match=r"absent\.cu"):
        tc.Kernel("absent.cu", "answer")
    with pytest.raises(NotADirectoryError, match="absent"):
        tc.Kernel(ANSWER, "answer", include_dirs=[tmp_path / "absent"])
    with pytest.raises(TypeError, match="source is a bytes"):
        tc.Kernel(ANSWER.encode(), "answer")
    with pytest.raises(ValueError, match=r"name is 'answer\(\)'"):
        tc.Kernel(ANSWER, "answer()").compile("sm_90")


MISTAKE = """#include <cuda_fp16.h>
#if 0
{% for i in range(5) %}
  skipped
{% endfor %}
#endif
#define SUM 0 \\
{% for i in range(3) %} + {{ i }} \\
{% endfor %} + 0
/* {% for i in range(3) %}
   {% endfor %} */
__global__ void f(int* out) {
{% if false %}
  unseen
{% endif %}
  *out = SUM + {{ WORD }};
}
"""


@pytest.mark.parametrize("arch", [None, "sm_80"])
def test_a_compile_error_shows_the_line_of_the_template(backend, arch):
    if arch:
        pytest.importorskip("cuda.bindings")
    with pytest.raises(tc.CompileError, match=r"<source>[:(]16\b.*misspelt") as caught:
        tc.Kernel(MISTAKE, "f", WORD="misspelt").compile(arch)
    assert "line 16 of <source> is: *out = SUM + {{ WORD }};" in str(caught.value)


@pytest.mark.parametrize(
    ("source", "name", "note"),
    [
        (ANSWER, "answr", "no __global__ function answr; found answer"),
        ("template <int VALUE>" + ANSWER, "answer", 'name it as in "answer<float>"'),
        ("#include <iostream>\n" + ANSWER, "answer", "left out as headers for the host: iostream"),
        ('#include "absent.h"\n' + ANSWER, "answer", "absent.h is not in .*include_dirs="),
    ],
)
def test_notes_for_a_wrong_name_or_header(backend, source, name, note):
    with pytest.raises(tc.CompileError, match=note):
        tc.Kernel(source, name).compile()


def test_headers_are_found_and_a_changed_one_is_seen(backend, tmp_path):
    files = {
        "main/kernel.cu": '/*\n#include "absent.h"\n*/\n#ifdef NEVER\n#include <lib/a.h>\n#endif\n'
        '#include <lib/a.h>\n#include "near.h"\n#include "core/reduce.cuh"\n'
        "#define VALUE tc::sum_across<1>(kA + kB + kNear + FLAG)\n" + ANSWER,
        "main/near.h": "#ifndef H\n#define H\n#include <lib/a.h>\nconst int kNear = 1;\n#endif",
        "include/lib/a.h": '#pragma once\n#include "b.h"\nconst int kA = 20;',
        "include/lib/b.h": '#pragma once\n#include "../lib/a.h"\nconst int kB = 300;',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def run():
        options = {"include_dirs": tmp_path / "include", "options": ["-DFLAG=4000"]}
        with tc.trace() as launches:
            value = answer_of(tc.Kernel(tmp_path / "main/kernel.cu", "answer", **options))
        return value, launches[0].compiled

    assert run()[0] == 4321
    assert run() == (4321, False)
    header = tmp_path / "include/lib/b.h"
    before = header.stat()
    header.write_text(header.read_text().replace("300", "500"))
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run()[0] == 4521


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r"), ("utf-8", "\n")],
)
def test_files_as_editors_save_them(backend, tmp_path, encoding, newline):
    folder = tmp_path / "späce d"
    folder.mkdir()
    comment = "// größe \N{EN DASH} naïve\n"
    for name, text in {
        "value.h": comment + "#define VALUE \\\n\N{NO-BREAK SPACE} 42",
        "kernel.cu": '#include "value.h"\n' + comment + ANSWER,
    }.items():
        (folder / name).write_text(text, encoding, newline=newline)
    assert answer_of(tc.Kernel(str(folder / "kernel.cu"), "answer")) == 42


def test_an_installed_cuda_header_brings_cudas_own_half():
    pathfinder = pytest.importorskip("cuda.pathfinder")
    if not pathfinder.find_nvidia_header_directory("cudart"):
        pytest.skip("needs CUDA's headers")
    source = """#include <stdint.h>
    #include <cuda_fp16.h>
    #include <library_types.h>
    __global__ void f(half2* x, uint8_t i) { x[CUDA_R_16F] = __hfma2_relu(x[i], x[i], x[i]); }"""
    tc.Kernel(source, "f", options="--use_fast_math").compile("sm_80")


def test_a_long_compile_is_logged(backend, caplog, monkeypatch):
    monkeypatch.setattr(_log, "NOTICES", ((0.0, logging.INFO), (1e6, logging.WARNING)))
    unique = f"// {uuid.uuid4()}\n#define VALUE 1\n"
    with caplog.at_level(logging.INFO, "tensorcraft"):
        tc.Kernel(unique + ANSWER, "answer").compile()
        with tc.trace() as launches:
            tc.elementwise(f"x + {uuid.uuid4().int % 10**9}.5", x=backend.put(np.ones(4)))
    for name in "answer", launches[0].kernel:
        assert f"still compiling {name} for" in caplog.text
    assert {record.levelname for record in caplog.records} == {"INFO"}
