import pytest

from walkaway.machine import gpus
from walkaway.machine.gpus import CUDA, HIP, INTEL, OPENCL, ROCR, GpuVariables, gpu_ids

BY_SLURM = dict.fromkeys((CUDA, ROCR, OPENCL, INTEL), "2,3")  # What it sets unless a site names the make.


@pytest.mark.parametrize(
    ("make", "given", "second", "none"),
    [
        ("A100", {CUDA: "GPU-a,GPU-b"}, {CUDA: "GPU-b"}, {CUDA: ""}),
        ("A100", BY_SLURM, dict.fromkeys(BY_SLURM, "3"), {CUDA: "", ROCR: "", OPENCL: "", INTEL: "-1"}),
        ("A100", {}, {CUDA: "1"}, {CUDA: ""}),
        ("AMD gfx90a", {}, {ROCR: "1"}, {ROCR: ""}),
        ("AMD gfx90a", {ROCR: "2,3"}, {ROCR: "3"}, {ROCR: ""}),
        ("AMD gfx90a", {ROCR: "2,3", CUDA: "2,3"}, {ROCR: "3", CUDA: "0"}, {ROCR: "", CUDA: ""}),
        ("AMD gfx90a", {HIP: "2,3", CUDA: "2,3"}, {HIP: "3", CUDA: "3"}, {HIP: "", CUDA: ""}),
        ("AMD gfx90a", {ROCR: "4,5,6", HIP: "0,2"}, {ROCR: "6", HIP: "0"}, {ROCR: "", HIP: ""}),
        (None, {INTEL: "0.0,0.1"}, {INTEL: "0.1"}, {INTEL: "-1"}),
    ],
)
def test_only_the_given_variables_are_narrowed_and_they_agree(monkeypatch, make, given, second, none):
    monkeypatch.setattr(gpus, "machine_gpus", lambda: [make] * 2 if make else [])
    variables = GpuVariables(given, given)
    assert len(gpu_ids(given)) == 2
    assert (variables.showing([1]), variables.showing([])) == (second, none)
    assert (len(gpu_ids(second)), gpu_ids(none)) == (1, ())  # As a runner that the job starts would count.


def test_a_preamble_may_drop_or_rename_a_variable(monkeypatch):
    monkeypatch.setattr(gpus, "machine_gpus", lambda: ["AMD gfx90a"] * 4)
    assert GpuVariables({ROCR: "2,3"}, {HIP: "2,3"}).showing([1]) == {HIP: "3"}
    assert GpuVariables(BY_SLURM, {CUDA: "2,3"}).showing([1]) == {CUDA: "3"}
    assert GpuVariables({ROCR: "2,3"}, {}).showing([1]) == {ROCR: "3"}


def test_hardware_gpus_count_only_outside_an_allocation(tmp_path, monkeypatch):
    for bus in ("0000:01", "0000:02"):
        (tmp_path / "proc/driver/nvidia/gpus" / bus).mkdir(parents=True)
        (tmp_path / "proc/driver/nvidia/gpus" / bus / "information").write_text("Model: \t\t A100\nIRQ: 1\n")
    models = gpus.machine_gpus(str(tmp_path))
    assert models == ["A100", "A100"]
    monkeypatch.setattr(gpus, "machine_gpus", lambda: models)
    job = {"SLURM_JOB_ID": "7"}
    assert (gpu_ids({}), gpu_ids(job)) == (("0", "1"), ())
    assert GpuVariables(job, job).showing([])[CUDA] == ""
