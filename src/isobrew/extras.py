"""How to get what an extra would have installed.

The command names the packages themselves, so it works wherever isobrew came from, and never looks isobrew up by name.
"""

import platform
import sys


def packages(extra: str) -> list[str]:
    """What pyproject.toml asks for on this system: those of the extra's packages that have wheels here."""
    system, python = sys.platform, sys.version_info[:2]
    is_linux, is_mac = system == "linux", system == "darwin"
    is_macos_13 = is_mac and "Version 22." in platform.version()
    offered = {
        "cuda12": {"cupy-cuda12x[ctk]>=14": not is_mac, "nvidia-nccl-cu12": is_linux},
        "cuda13": {"cupy-cuda13x[ctk]>=14": not is_mac, "nvidia-nccl-cu13": is_linux},
        "opencl": {"pyopencl>=2024.2.7": True},
        "onnx": {"onnx>=1.20": True, "onnxruntime>=1.20": not is_macos_13 or python < (3, 14)},
        "mpi": {"mpi4py>=4.1": True, "mpich": system != "win32"},
        "leveldb": {"plyvel": is_linux and platform.machine() == "x86_64" and python < (3, 13)},
    }
    return [package for package, has_wheel in offered[extra].items() if has_wheel]


def needs(what: str, *extras: str) -> str:
    """The message for `what`, which any one of the extras would make work."""
    if choices := [_advice(extra) for extra in extras if packages(extra)]:
        return f"{what} needs {'; or '.join(choices)}"
    if extras == ("leveldb",) and sys.platform != "win32":
        return f"{what} needs plyvel, built here with a C++ compiler and LevelDB's headers: pip install plyvel"
    return f"{what} needs the {' or '.join(extras)} extra, whose packages do not exist for this system"


def _advice(extra: str) -> str:
    notes = {"cuda12": ", which cards older than sm_75 (Turing) must take"}
    if sys.platform == "win32":
        notes["mpi"] = ", beside Microsoft MPI"
    # Double quotes are the ones that cmd.exe, PowerShell and sh all know.
    words = (f'"{package}"' if ">" in package else package for package in packages(extra))
    return f"the {extra} extra{notes.get(extra, '')}: pip install {' '.join(words)}"
