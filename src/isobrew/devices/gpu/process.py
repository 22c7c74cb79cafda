"""GPU drivers do not survive a fork: CUDA's fails in the child, and OpenCL's may hang."""

import os

from isobrew.errors import DeviceError

ADVICE = 'start workers with multiprocessing.get_context("spawn"), or use the device only after forking'
_users: dict[str, int] = {}


def claim_driver(kind: str) -> None:
    """Before every call into that driver."""
    process = os.getpid()
    if _users.setdefault(kind, process) != process:
        raise DeviceError(f"this process was forked after its parent had used {kind}, so it cannot: {ADVICE}")
