"""Two hosts, made of network namespaces that are joined to each other and to nothing else."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from train_support import job_folder  # noqa: F401
from workers_support import ISOBREW, ITERATIONS, MPIEXEC, alone, digest_in, finished, needs_mpi, wait_until, write

ADDRESSES = "10.0.0.1", "10.0.0.2"
# Stands in for ssh.
ENTER = """#!/bin/sh
[ "$1" = -x ] && shift
host=$1
shift
exec ip netns exec "{prefix}$host" unshare --uts sh -c "hostname $host; $*"
"""


def ip(line):
    return subprocess.run(["ip", *line.split()], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts():
    if not all(map(shutil.which, ["ip", "unshare", "hostname"])):
        pytest.skip("needs ip, unshare and hostname")
    prefix = f"isobrew-{os.getpid()}-"
    names = [prefix + address for address in ADDRESSES]
    with contextlib.ExitStack() as stack:
        try:
            for name in names:
                ip(f"netns add {name}")
                stack.callback(ip, f"netns delete {name}")
            ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr}")
        for name, address in zip(names, ADDRESSES, strict=True):
            for line in f"address add {address}/24 dev wire", "link set wire up", "link set lo up":
                ip(f"-n {name} {line}")
        wait_until(lambda: all("state UP" in ip(f"-n {name} link show wire") for name in names))
        Path("enter").write_text(ENTER.format(prefix=prefix))
        Path("enter").chmod(0o755)
        yield names


@needs_mpi
def test_workers_on_two_hosts_give_one_workers_weights(hosts):
    expected = alone(6)
    launch = f"-launcher ssh -launcher-exec ./enter -localhost {ADDRESSES[0]} -hosts {','.join(ADDRESSES)} -n 2"
    command = "ip", "netns", "exec", hosts[0], MPIEXEC, *launch.split(), *ISOBREW, *write(3)
    log = finished(*command, UCX_TLS="tcp,self", UCX_NET_DEVICES="wire", FI_PROVIDER="tcp", FI_TCP_IFACE="wire")
    assert len(set(re.findall(r"Worker \d: process \d+ on (\S+),", log))) == 2
    assert digest_in(log) == expected
    (wire,) = json.loads(ip(f"-n {hosts[1]} -json -stats link show wire"))
    assert wire["stats64"]["tx"]["bytes"] > ITERATIONS * 4 * 2 * 256 * 256  # the gradients crossed it
