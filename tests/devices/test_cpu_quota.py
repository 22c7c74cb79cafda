"""The default thread count keeps within a container's CPU quota. The files are made up."""

import functools

import pytest

from isobrew.devices import choice, cpu, host

V2 = "30 23 0:26 {top} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = """25 1 8:1 / / rw,relatime - ext4 /dev/root rw
37 36 0:33 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
38 36 0:34 {top} /sys/fs/cgroup/cpu,cpuacct rw master:7 - cgroup cgroup rw,cpu,cpuacct
46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw
"""


@pytest.fixture
def count(tmp_path, monkeypatch):
    """Of a machine with 16 cores."""
    monkeypatch.setattr(host, "usable_cores", lambda: list(range(16)))

    def with_files(groups, mounts, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in (files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return host.core_count(tmp_path)

    return with_files


def version_1(group, quota):
    return {f"{group}/cpu.cfs_quota_us": str(quota), f"{group}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("stated", "cores"),
    [
        ("400000 100000", 4),
        ("125000 50000", 3),
        ("1000 100000", 1),
        ("6400000 100000", 16),
        *((nothing, 16) for nothing in ("max 100000", "", "5", "100 0", "a b")),
    ],
)
def test_a_container_that_sees_only_its_own_group(count, stated, cores):
    assert count("0::/", V2.format(top="/"), {"cpu.max": stated}) == cores


@pytest.mark.parametrize(("pod", "own", "cores"), [(3, 5, 3), (5, 2, 2), (6, None, 6), (None, None, 16)])
@pytest.mark.parametrize("version", [1, 2])
def test_the_least_of_nested_quotas_holds(count, version, pod, own, cores):
    files = {}
    for group, quota in {"pods": pod, "pods/pod": None, "pods/pod/own": own, "pods/other": 1}.items():
        files |= version_1(f"cpu,cpuacct/{group}", 100000 * quota if quota else -1)
        files |= {f"{group}/cpu.max": f"{100000 * quota if quota else 'max'} 100000"}
    groups = {1: "3:cpuset:/pods/other\n2:cpu,cpuacct:/pods/pod/own\n0::/", 2: "0::/pods/pod/own"}[version]
    assert count(groups, {1: V1, 2: V2}[version].format(top="/"), files) == cores


@pytest.mark.parametrize(
    ("path", "top", "cores"),
    [
        ("/docker/abc", "/docker/abc", 4),
        ("/docker/abc/inner", "/docker/abc", 2),
        ("/my pod/inner", r"/my\040pod", 2),
        ("/elsewhere/inner", "/docker/abc", 4),
        ("/../cpuset", "/", 4),
    ],
)
def test_a_group_that_is_mounted_as_the_top(count, path, top, cores):
    files = version_1("cpu,cpuacct", 400000) | version_1("cpu,cpuacct/inner", 200000) | version_1("cpuset", 100000)
    assert count(f"2:cpu,cpuacct:{path}", V1.format(top=top), files) == cores


def test_a_system_without_control_groups(count, tmp_path):
    assert host.core_count(tmp_path / "absent") == count("", "", {}) == 16


def test_the_defaults_follow_the_quota_and_a_setting_does_not(count, tmp_path, monkeypatch):
    count("0::/", V2.format(top="/"), {"cpu.max": "600000 100000"})
    for module in cpu, choice:
        monkeypatch.setattr(module, "core_count", functools.partial(host.core_count, tmp_path))
    monkeypatch.setattr(cpu, "_open", cpu._open.__wrapped__)
    assert (cpu.open_cpu(None).threads, cpu.open_cpu(9).threads, choice.share_of_cores(2)) == (6, 9, 3)
