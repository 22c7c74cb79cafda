"""What this process may use of the machine."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def core_count(root: Path = Path("/")) -> int:
    """How many threads can run at once: the usable cores, or a container's CPU quota rounded up, if that is less."""
    return min([len(usable_cores()), *_quotas(root)])


@functools.cache
def _quotas(root: Path) -> tuple[int, ...]:
    return tuple(quota for group in _cpu_groups(root) if (quota := _quota(group)))


def _cpu_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's control groups, and of those above them, since each may have a quota."""
    try:
        groups, mounts = (os.fsdecode((root / "proc/self" / name).read_bytes()) for name in ("cgroup", "mountinfo"))
    except OSError:
        return
    paths = {
        "cgroup" if controllers else "cgroup2": PurePosixPath(path)
        for controllers, path in re.findall(r"^\d+:([^:\n]*):(.*)", groups, re.M)
        if not controllers or "cpu" in controllers.split(",")
    }
    for top, point, kind, options in re.findall(r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)", mounts, re.M):
        if kind in paths and (kind == "cgroup2" or "cpu" in options.split(",")):
            # A container may have its own group mounted as the top, and yet see its path on the host.
            own, top = paths[kind], _unescaped(top)
            below = own.relative_to(top).parts if own.is_relative_to(top) and ".." not in own.parts else ()
            yield from (root.joinpath(_unescaped(point).lstrip("/"), *below[:n]) for n in range(len(below) + 1))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _quota(group: Path) -> int | None:
    """In whole cores. Without one, version 2 says "max" and version 1 says -1."""
    for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
        with contextlib.suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (group / name).read_bytes().split())
            return -(-quota // period) if quota > 0 and period > 0 else None
    return None
