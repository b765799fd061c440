"""Our own device code, on the simulated device. Edited releases inject a GPU's failures."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tconform.running import host
from tconform.support.profiles import runs_in

LLAMA = "models/llama/modeling_llama.py"
FEW = ("-k", "forward/ and llama-eager", "--profile", "quick")

# As on a GPU, the call returns, and the assert comes to light when the device is waited for.
LATE_ASSERT = """
def _mlp(self, x):
    if x.is_cpu:
        raise IndexError("index 9 is out of bounds")
    def synchronize():
        raise RuntimeError("CUDA error: device-side assert triggered\\nTo debug, try this.")
    torch.simulated.synchronize = synchronize
    {ending}

LlamaMLP.forward = _mlp
"""
FAILING_DEVICE = """
def _mlp(self, x, stock=LlamaMLP.forward):
    if not x.is_cpu:
        raise RuntimeError({message!r})
    return stock(self, x)

LlamaMLP.forward = _mlp
"""


def test_a_tensor_left_on_the_cpu_blocks_with_no_gpu(tconform, tree, tmp_path):
    tree.edit(LLAMA, "rotate_half", "return ", "return torch.zeros(1) + ")
    assert tconform("gate", tree.folder, *FEW, "--device", "cpu").code == 0
    run = tconform("gate", tree.folder, *FEW)
    assert (run.code, run.results["scope"]["devices"]) == (1, ["cpu", "simulated"])
    assert "a simulated device" in run.out
    assert "the GPU" not in run.out
    (script,) = (tmp_path / "reports/latest/reproducers").iterdir()
    assert "set_default_device" not in script.read_text()
    bisect = tconform("bisect", "--good", "4.43.4", "--bad", tree.folder, "--script", script)
    assert (bisect.code, "same device" in bisect.out) == (0, True), bisect.err


@pytest.mark.parametrize("ending", ["return x", "raise ValueError"])
def test_a_late_assert_is_the_builds_crash_and_is_replayed_on_the_cpu(tconform, tree, ending):
    tree.append(LLAMA, LATE_ASSERT.format(ending=ending))
    run = tconform(
        "matrix", tree.folder, "--device", "simulated", "-k", "replica and (llama or opt)"
    )
    assert run.code == 0, run.err
    llama, opt = run.results["subjects"][0]["checks"]
    assert (llama["status"], opt["status"]) == ("crash", "pass")  # the latter in a new process
    on_the_cpu, on_the_device = "IndexError: index 9 is out of bounds", "device-side assert"
    assert re.search(f'{on_the_cpu}; [^"]*{on_the_device} triggered"', json.dumps(llama))


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ("CUDA error: out of memory", "could not be run"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate", "could not be run"),
        ("no kernel image is available", "(simulated) passes no comparison"),
    ],
)
def test_a_device_that_fails_on_both_sides_is_no_pass(tconform, tree, message, complaint):
    tree.append(LLAMA, FAILING_DEVICE.format(message=message))
    sides = (tree.folder, "--baseline", tree.folder)
    run = tconform("gate", *sides, *FEW, "--device", "cpu,simulated")
    assert (run.code, complaint in run.err) == (2, True), run.err


def test_the_device_is_unsupported_on_a_torch_where_it_does_not_work(
    tconform, tree, copy_of_release, tmp_path
):
    baseline, broken = copy_of_release(tmp_path / "old"), "_construct_storage_from_data_pointer"
    for side in (baseline, tree):
        side.append("__init__.py", f"import os, torch; torch._C.{broken} = lambda *_: os.abort()")
    tree.edit(LLAMA, "rotate_half", "-x2", "-1 * x2")
    run = tconform("gate", tree.folder, "--baseline", baseline.folder, *FEW)
    assert run.code == 0, run.err
    assert "Placement was not checked, since the simulated device does not work" in run.out
    assert set(run.statuses(str(tree.folder), device="simulated").values()) == {"unsupported"}


def test_a_rocm_card_is_found_and_bounds_the_number_of_workers(monkeypatch, tmp_path):
    def answer(command, **_):
        assert command[0] == sys.executable
        return subprocess.CompletedProcess(command, 0, f"a warning\n{8 * 2**30} AMD Radeon\n")

    assert Path("/dev/kfd") in host.GPU_DRIVERS
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(host, "GPU_DRIVERS", [tmp_path])
    monkeypatch.setattr(host, "version", lambda _: "2.13.0+rocm7")
    monkeypatch.setattr(subprocess, "run", answer)
    card = host.gpu.__wrapped__()
    assert (card.name, card.most_jobs) == ("AMD Radeon", 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # as in all of these tests
    assert host.gpu.__wrapped__() is None


def test_quick_compiles_nothing_on_a_gpu():
    assert [runs_in("compiler", p, "cuda") for p in ("quick", "full")] == [False, True]


def test_a_kernel_that_torch_turns_down_is_no_removal(tconform, tree):
    refusal = "raise RuntimeError('No available kernel. Aborting execution.')"
    tree.edit(
        LLAMA, "LlamaSdpaAttention.forward", "is_causal = True", f"{refusal}; is_causal = True"
    )
    run = tconform("matrix", "4.43.4", tree.folder, "-k", "sdpa_backend and llama-math")
    assert set(run.statuses(str(tree.folder)).values()) == {"unsupported"}
    assert run.results["changes"] == []


@pytest.mark.parametrize("backend", ["flash", "cudnn"])
def test_half_precision_kernels_get_half_precision(backend):
    from tconform.testing import loading, sampling

    check = loading.built_in_checks()[f"kernels/sdpa_backend_equals_the_reference[llama-{backend}]"]
    dtypes = {sampling.draw(check, 0, number)[1]["case"].model.dtype for number in range(2)}
    assert dtypes & {"bfloat16", "float16"}
