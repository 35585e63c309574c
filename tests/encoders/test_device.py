"""Detection of a CPU build of torch on a machine or in a job with a GPU."""

import pytest
import torch

from phonoprobe.encoders import device


@pytest.fixture
def install_nvidia_smi(tmp_path, monkeypatch):
    """Simulate a CPU build, and return a function that installs a mock nvidia-smi."""
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in device.SLURM_GPU_VARIABLES:
        monkeypatch.delenv(name, raising=False)

    def write_script(command="echo 'GPU 0: NVIDIA H100'"):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{command}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    device._warn_about_unused_gpu.cache_clear()
    return write_script


def test_cpu_build_warning_requires_visible_gpu(install_nvidia_smi):
    assert device.get_cpu_build_warning() is None
    install_nvidia_smi("echo 'No devices were found'; exit 6")
    assert device.get_cpu_build_warning() is None
    install_nvidia_smi()
    assert "PHONOPROBE_CUDA=1 ./run" in device.get_cpu_build_warning()


def test_cpu_build_warning_detects_slurm_request(install_nvidia_smi, monkeypatch):
    assert "Slurm" in device.get_cpu_build_warning(slurm_requests_gpu=True)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    assert "Slurm" in device.get_cpu_build_warning()
    monkeypatch.setattr(torch.version, "cuda", "12.9")
    assert device.get_cpu_build_warning() is None


@pytest.mark.parametrize(("cuda_version", "expected"), [(None, "CPU build"), ("12.9", "driver")])
def test_select_device_warns_once(install_nvidia_smi, monkeypatch, caplog, cuda_version, expected):
    install_nvidia_smi()
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    assert device.select_device() == device.select_device() == "cpu"
    (message,) = caplog.messages
    assert expected in message
