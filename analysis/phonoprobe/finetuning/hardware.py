"""The device, precision and process group of a training run."""

import logging
import os
import socket
from collections.abc import Callable
from pathlib import Path

import torch

from phonoprobe.encoders.device import has_bfloat16, select_device
from phonoprobe.encoders.optimized.onednn import configure_memory
from phonoprobe.errors import UserError, exit_on_user_error
from phonoprobe.execution.parallel import get_worker_count

SPEECHBRAIN_PRECISIONS = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}


def select_training_precision(requested: str) -> str:
    """Return `requested`, resolving `auto` to mixed precision if the device supports it."""
    if requested != "auto":
        return requested
    device = select_device()
    return "bfloat16" if has_bfloat16(device) else "float16" if device == "cuda" else "float32"


def get_run_options(precision: str) -> dict[str, object]:
    """Return SpeechBrain's `run_opts` for this process."""
    has_gpu = torch.cuda.is_available()
    return {
        "device": f"cuda:{torch.cuda.current_device()}" if has_gpu else "cpu",
        "distributed_backend": "nccl" if has_gpu else "gloo",
        "precision": SPEECHBRAIN_PRECISIONS[precision],
        "eval_precision": SPEECHBRAIN_PRECISIONS[precision],
        "find_unused_parameters": True,  # no loss depends on the final layer norm
        "noprogressbar": True,
    }


def configure_process(process_count: int = 1) -> None:
    """Limit torch to one `process_count`-th of the cores, and configure the memory allocator."""
    torch.set_num_threads(max(1, get_worker_count() // process_count))
    configure_memory()


def run_in_process_group(function: Callable[[], None], process_count: int, directory: Path) -> None:
    """Call `function` in `process_count` processes, with a rendezvous file in `directory`."""
    if process_count == 1:
        configure_process()
        return function()
    if 0 < (gpu_count := torch.cuda.device_count()) < process_count:
        raise UserError(
            f"schedule.joint.processes is {process_count}, and each process needs a GPU. Set it to"
            f" {gpu_count}."
        )
    rendezvous_file = directory.resolve() / "rendezvous"
    rendezvous_file.unlink(missing_ok=True)
    log_level = logging.getLogger(__package__).getEffectiveLevel()
    arguments = (function, process_count, rendezvous_file, log_level)
    try:
        torch.multiprocessing.spawn(_run_worker, arguments, process_count)
    except torch.multiprocessing.ProcessExitedException as error:
        if error.exit_code == 2:
            raise SystemExit(2) from None  # the worker has already printed its `UserError`
        raise


def _run_worker(
    rank: int,
    function: Callable[[], None],
    process_count: int,
    rendezvous_file: Path,
    log_level: int,
) -> None:
    logging.basicConfig(format="%(message)s")  # a spawned process inherits no handler
    logging.getLogger(__package__).setLevel(log_level)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(process_count))
    for backend in ("GLOO", "NCCL"):
        os.environ[f"{backend}_SOCKET_IFNAME"] = socket.if_indextoname(1)  # loopback
    configure_process(process_count)
    if has_gpu := torch.cuda.is_available():
        torch.cuda.set_device(rank)
    store = torch.distributed.FileStore(str(rendezvous_file), process_count)
    torch.distributed.init_process_group(
        "nccl" if has_gpu else "gloo", store=store, rank=rank, world_size=process_count
    )
    with exit_on_user_error():
        function()
    torch.distributed.destroy_process_group()
