"""Choices that depend on the device."""

from pathlib import Path

import torch

from langchain_bayespe.errors import ConfigurationError

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except Exception as error:  # torch's error differs from one missing device to the next.
        raise ConfigurationError(
            f"The device {device!r} cannot be used here; try 'auto' or 'cpu'. {str(error).splitlines()[0]}"
        ) from error


def choose_dtype(dtype: str | torch.dtype, device: torch.device) -> torch.dtype:
    if dtype == "auto":
        return _fastest_dtype(device)
    if (name := dtype_name(dtype)) not in _DTYPES:
        raise ConfigurationError(f"dtype must be 'auto' or one of {list(_DTYPES)}, not {dtype!r}.")
    return _DTYPES[name]


def dtype_name(dtype: str | torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def tokens_per_pass(device: torch.device) -> int:
    """Enough to keep the matrix units busy, and few enough that a pass is soon over."""
    return 512 if device.type == "cpu" else 2048


def rows_per_block(device: torch.device) -> int:
    """Small attention blocks skip masked work on a CPU. On a GPU, launching them costs more."""
    return 64 if device.type == "cpu" else tokens_per_pass(device)


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float16
    # Without instructions of its own, bfloat16 is slower than float32.
    cpu = Path("/proc/cpuinfo")
    return torch.bfloat16 if cpu.exists() and "bf16" in cpu.read_text() else torch.float32
