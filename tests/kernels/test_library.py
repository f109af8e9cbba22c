"""The kernel library as set-up builds it and Python loads it."""

import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gguf_samples import Recorder
from toolchains import require
from tritforge.architectures.dimensions import Matmul
from tritforge.errors import BuildError
from tritforge.host.compilers import Compilers, find_compilers
from tritforge.host.paths import KERNEL_ABI, KERNEL_LIBRARY, Home
from tritforge.host.progress import SILENT
from tritforge.kernels import layer_reference, reference
from tritforge.kernels.abi import ABI_VERSION
from tritforge.kernels.binding import KernelLibrary, Product
from tritforge.kernels.build import ensure_kernels
from tritforge.kernels.installed import installed_isa
from tritforge.kernels.layer_binding import Layer
from tritforge.kernels.plan import Plan, make_plan
from tritforge.kernels.render import render
from tritforge.kernels.timing import Weights
from tritforge.kernels.tuning.search import Machine
from tritforge.kernels.workshop import Workshop
from tritforge.shapes.tiles import LAYOUTS
from tritforge.targets import ISAS, choose_isa

# Compilers that few machines have, such as the oldest that the README names; separated as in PATH.
MORE_COMPILERS = [name for name in os.environ.get("TRITFORGE_TEST_CC", "").split(os.pathsep) if name]


@pytest.fixture(scope="module")
def small_jobs():
    choices = make_plan(isa := choose_isa(find_compilers()), []).choices
    return Plan(isa, tuple(replace(choice, job_rows=128, job_tokens=20) for choice in choices))


@pytest.fixture(scope="module")
def home(tmp_path_factory, small_jobs):
    home = Home.find(root=tmp_path_factory.mktemp("home"))
    ensure_kernels(home, small_jobs, find_compilers(), SILENT)
    return home


@pytest.fixture(scope="module")
def library(home):
    return KernelLibrary(home.bin / KERNEL_LIBRARY)


@settings(max_examples=60)
@given(
    layout=st.sampled_from(LAYOUTS), m=st.integers(1, 700), n=st.integers(1, 70), threads=st.integers(1, 9)
)
def test_any_division_into_jobs_gives_the_same_floats(library, layout, m, n, threads):
    rng = np.random.default_rng([m, n])
    weights, x = rng.integers(-1, 2, (m, 172), np.int8), rng.standard_normal((n, 172), np.float32)
    actual = library.choose(layout, Matmul(m, 172), n).product(weights, 0.7, x, threads)
    np.testing.assert_array_equal(actual, reference.product(weights, 0.7, x))


@settings(max_examples=60)
@given(
    layout=st.sampled_from([*LAYOUTS, "q2_0", "q1_0"]),
    m=st.integers(1, 1100),
    n=st.integers(1, 100),
    threads=st.sampled_from([2, 3, 6, 16, 24, 32, 64]),
    job_columns=st.sampled_from([0, 0, 128, 384]),
    gate=st.sampled_from([None, "silu"]),
)
def test_a_cut_for_many_threads_gives_the_bits_of_one(library, layout, m, n, threads, job_columns, gate):
    rng, kernel = np.random.default_rng([m, n]), library.choose(layout, Matmul(0, 0), n)
    kernel = kernel.with_jobs(job_rows=1024, job_tokens=64, job_columns=job_columns)
    values = np.array([-1, 1] if layout == "q1_0" else [-1, 0, 1], np.int8)
    packed = [kernel.pack(rng.choice(values, (m, 896))) for _ in range(2)]
    x, results = rng.standard_normal((n, 896), np.float32), []
    for count in (1, threads):
        ys = [np.zeros((n, m), np.float32) for _ in packed]
        Product(kernel, x, ys, count, gate=gate).run(*packed)
        Product(kernel, x, ys[:1], count, residual=ys[0]).run(packed[1])
        results.append(ys)
    np.testing.assert_array_equal(*results)


def test_the_rotation_is_the_hadamard_matrix(library):
    x, signs = np.array([1, 2, 3, 4], np.float32), np.array([1, -1, 1, 1], np.float32)
    assert Layer(library).rotate(4, x, signs).tolist() == [3, 1, -4, 2]
    for block in (1 << power for power in range(12)):
        x = np.random.default_rng(block).standard_normal((3, block), np.float32)
        matrix = (-1.0) ** np.bitwise_count(np.arange(block)[:, None] & np.arange(block)) / block**0.5
        np.testing.assert_allclose(Layer(library).rotate(block, x, None), x @ matrix, atol=1e-5)


def test_the_references_silu_is_silu():
    x = np.linspace(-100, 100, 20_001, dtype=np.float32)
    exact = x / (1 + np.exp(-x.astype(np.float64)))
    np.testing.assert_allclose(layer_reference.gate("silu", x, np.ones_like(x)), exact, rtol=5e-7, atol=1e-35)


@pytest.mark.parametrize(
    ("source", "right", "wrong", "said"),
    [
        ("matmul/groups/encodings.c", "(rows, 64, 32, 48,", "(rows, 64, 48, 32,", "multiplies tq2_0"),
        ("matmul/groups/experts.c", "matrices, expert, ", "matrices, 0, ", "experts of"),
        ("rotation/hadamard.c", "0.70710678f", "0.5f", "rotated wrongly"),
        ("norm/rms.c", " + epsilon", " + 1e4f * epsilon", "the norm is wrong"),
        ("common/gates.c", "small + 1.0f", "small + 1.001f", "silu is wrong"),
        ("matmul/finish.c", "values[row] + p->", "values[row] - p->", "norm, gate and residual"),
        ("attention/jobs.c", "+ i) * taken", "+ i) * kept", "attention is wrong"),
        ("attention/jobs.c", "1.0f / s.sum[row]", "1.0001f / s.sum[row]", "attention is wrong"),
        ("head__", "multiply_bf16_2, ", "multiply_f16_2, ", "head in BF16"),
        ("head__", "(at + 16 + run / 2 * 32)", "(at + 16 + run / 4 * 32)", "head in Q4_K"),
        (
            "library.c",
            "&tf_twos_layout.public, 0, 0, 1, &q2_0",
            "&tf_twos_layout.public, 0, 0, 1, &q1_0",
            "weights of 2",
        ),
        ("delta_net_any", "head % net->key_heads", "head / net->key_heads", "delta net is wrong"),
        ("delta_net_any", "entry[at.decay] = s.decay", "entry[at.decay] = s.beta", "log is wrong"),
        ("delta_net/convolution.c", "(token - EARLIER + tap)", "(token - EARLIER)", "convolution is wrong"),
    ],
)
def test_the_self_check_notices_a_fault(home, small_jobs, tmp_path, monkeypatch, source, right, wrong, said):
    sources = render(small_jobs)
    source = next(name for name in sources if name.startswith(source))
    assert right in sources[source]
    sources[source] = sources[source].replace(right, wrong)
    monkeypatch.setattr("tritforge.kernels.build.render", lambda plan: sources)
    copy = Home.find(root=shutil.copytree(home.root, tmp_path / "copy"))
    with pytest.raises(BuildError, match="failed their self-check") as failure:
        ensure_kernels(copy, small_jobs, find_compilers(), SILENT)
    assert said in failure.value.detail


def test_the_binding_mirrors_the_headers_version():
    assert re.findall(r"#define TF_ABI_VERSION +(\d+)", KERNEL_ABI.read_text()) == [str(ABI_VERSION)]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("static int version = 99; int * tritforge_kernels(void) { return &version; }", "has version 99"),
        ("int another_name;", "cannot load the kernels"),
    ],
)
def test_a_foreign_library_is_refused_and_then_rebuilt(home, small_jobs, tmp_path, source, cause):
    copy, compilers = Home.find(root=shutil.copytree(home.root, tmp_path / "copy")), find_compilers()
    foreign = tmp_path / KERNEL_LIBRARY
    command = [*compilers.c, "-shared", "-fPIC", "-x", "c", "-", "-o", foreign]
    subprocess.run(command, input=source, text=True, check=True)
    with pytest.raises(BuildError, match=f"{cause}.*; run `tritforge build`"):
        KernelLibrary(foreign)

    assert installed_isa(copy)
    shutil.copy(foreign, copy.bin)
    assert ensure_kernels(copy, small_jobs, compilers, SILENT)
    KernelLibrary(copy.bin / KERNEL_LIBRARY)


def test_weights_for_timing_fit_a_small_container(library, monkeypatch):
    monkeypatch.setattr("tritforge.kernels.timing.available_memory", lambda: 20 << 20)
    addresses = Weights(library, "i2_s", 0).rotation(1 << 20)
    assert len({next(addresses) for _ in range(100)}) == 10


@pytest.mark.parametrize(("target", "chosen"), [("armv7a-linux-gnueabihf", "portable"), ("aarch64", "neon")])
def test_a_32_bit_compiler_under_a_64_bit_kernel_gets_plain_c(tmp_path, monkeypatch, target, chosen):
    monkeypatch.setattr("tritforge.targets.cpu_features", lambda: frozenset(["asimd"]))
    monkeypatch.setattr("tritforge.kernels.workshop.ensure_kernels", lambda *arguments: True)
    compilers, said = Compilers((require("clang"), f"--target={target}"), ()), Recorder()
    machine = Machine(choose_isa(compilers), compilers, 1)
    plan, _ = Workshop(Home.find(root=tmp_path), machine, [], said).install()
    assert plan.isa.name == chosen
    assert ["64-bit system" in warning for warning in said.warnings] == [True] * (chosen == "portable")


if MORE_COMPILERS:

    @pytest.mark.parametrize("compiler", MORE_COMPILERS)
    def test_another_compilers_kernels_pass_the_self_check(tmp_path, compiler):
        compilers = Compilers((compiler,), ())
        for isa in {choose_isa(compilers), ISAS["portable"]}:
            assert ensure_kernels(Home.find(root=tmp_path), make_plan(isa, []), compilers, SILENT)
