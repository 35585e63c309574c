"""Selection of the torch device, and detection of its capabilities."""

import logging
import os
import subprocess
from functools import cache

import torch
from numpy.typing import NDArray

logger = logging.getLogger(__name__)

SLURM_GPU_VARIABLES = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS", "SLURM_GPUS_ON_NODE")


def select_device() -> str:
    """Return "cuda" if torch can use a GPU. Otherwise warn of any unused GPU and return "cpu"."""
    if torch.cuda.is_available():
        return "cuda"
    _warn_about_unused_gpu()
    return "cpu"


def get_cpu_build_warning(slurm_requests_gpu: bool = False) -> str | None:
    """Return a message if torch is a CPU build although a GPU is present or requested.

    Inside a Slurm job, the environment shows the request. A process that submits GPU jobs from a
    node without a GPU passes `slurm_requests_gpu`.
    """
    if torch.version.cuda or torch.version.hip:
        return None
    if slurm_requests_gpu or any(os.environ.get(name) for name in SLURM_GPU_VARIABLES):
        reason = "A Slurm job requests a GPU"
    elif _detect_nvidia_gpu():
        reason = "nvidia-smi shows a GPU"
    else:
        return None
    return (
        f"{reason}, but torch {torch.__version__} is a CPU build. Use `PHONOPROBE_CUDA=1 ./run`"
        " or, with pip, install a CUDA wheel of torch (https://pytorch.org/get-started)."
    )


@cache  # once per process
def _warn_about_unused_gpu() -> None:
    if message := get_cpu_build_warning():
        logger.warning(message)
    elif torch.version.cuda and _detect_nvidia_gpu():
        logger.warning("torch cannot use the GPU. Check its driver and CUDA_VISIBLE_DEVICES.")


def _detect_nvidia_gpu() -> bool:
    try:
        return b"GPU 0" in subprocess.check_output(["nvidia-smi", "-L"], timeout=10)
    except (OSError, subprocess.SubprocessError):
        return False


def has_bfloat16(device: str) -> bool:
    """Return whether `device` has native bfloat16 products. Emulation is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_supported = getattr(torch.cpu, "_is_avx512_bf16_supported", None)  # private, so may vanish
    return is_supported is not None and is_supported()


def copy_to_device(values: torch.Tensor | NDArray, device: torch.device | str) -> torch.Tensor:
    """Copy `values` to `device` asynchronously."""
    return torch.as_tensor(values).to(device, non_blocking=True)
