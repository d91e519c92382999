"""The thread pool, the CPU count and the buffer pool, through the scenarios of native/driver.c.

CFLAGS reaches the driver's build, which is how `make sanitize-pool` looks for races.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT

DRIVER = Path(__file__).parent / "driver.c"
RUNTIME = ROOT / "ext" / "runtime"
NO_QUOTA = 2**31 - 1


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    directory = tmp_path_factory.mktemp("driver")
    compiler = shlex.split(f"{os.environ.get('CC', 'cc')} -O1 {os.environ.get('CFLAGS', '')}")
    compiler += ["-std=gnu11", "-pthread", f"-I{RUNTIME}"]
    limits = [f"-D{name}=limited_{name}" for name in ("pthread_create", "posix_memalign")]
    sources = [RUNTIME / f"{name}.c" for name in ("pool", "cpus", "buffers")]
    subprocess.run([*compiler, *limits, "-c", *sources], cwd=directory, check=True)
    subprocess.run([*compiler, DRIVER, *directory.glob("*.o"), "-o", directory / "driver"], check=True)

    def run(*arguments):
        result = subprocess.run(
            [directory / "driver", *arguments], capture_output=True, text=True, timeout=60
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.mark.parametrize("scenario", re.findall(r"SCENARIO\((\w+)\),", DRIVER.read_text()))
def test_scenario(driver, scenario):
    driver(scenario)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_cpu_count_follows_affinity(driver):
    allowed = os.sched_getaffinity(0)
    assert int(driver("cpus")) == min(len(allowed), int(driver("cpus", "")))
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert int(driver("cpus")) == 1
    finally:
        os.sched_setaffinity(0, allowed)


def version_2(group, limits, subtree="/"):
    return {
        "proc/self/cgroup": f"0::{group}",
        "proc/self/mountinfo": f"30 25 0:26 {subtree} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
        **{f"sys/fs/cgroup/{path}/cpu.max": limit for path, limit in limits.items()},
    }


def version_1(group, quotas, subtree="/"):
    return {
        "proc/self/cgroup": f"5:cpuset:/other\n4:cpu,cpuacct:{group}\n0::/",
        "proc/self/mountinfo": "31 25 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
        f"32 25 0:28 {subtree} /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct",
        **{f"cg/cpu,cpuacct/{path}/cpu.cfs_quota_us": quota for path, quota in quotas.items()},
        **{f"cg/cpu,cpuacct/{path}/cpu.cfs_period_us": "100000" for path in quotas},
    }


CGROUPS = {
    "no files": ({}, NO_QUOTA),
    "unlimited": (version_2("/a", {"a": "max 100000"}), NO_QUOTA),
    "namespace": (version_2("/", {".": "400000 100000"}), 4),
    "rounds up": (version_2("/a", {"a": "250000 100000"}), 3),
    "under one": (version_2("/a", {"a": "1000 100000"}), 1),
    "ancestor": (version_2("/a/b/c", {"a": "2 1", "a/b": "max 1", "a/b/c": "8 1", "d": "1 1"}), 2),
    "subtree": (version_2("/pod/a", {"a": "3 1"}, subtree="/pod"), 3),
    "other subtree": (version_2("/pod2/a", {".": "3 1"}, subtree="/pod"), NO_QUOTA),
    "malformed": (
        version_2("/a/b", {"a": "5 0", "a/b": "", ".": "many 1"}) | {"proc/self/cgroup": "x\n0::/a/b"},
        NO_QUOTA,
    ),
    "v1 unlimited": (version_1("/a", {"a": "-1"}), NO_QUOTA),
    "v1 ancestor": (version_1("/a/b", {"a": "600000", "a/b": "-1", "other": "100000"}), 6),
    "v1 container": (version_1("/docker/1f", {".": "150000"}, subtree="/docker/1f"), 2),
}


@pytest.mark.parametrize(("files", "cpus"), CGROUPS.values(), ids=CGROUPS)
def test_cgroup_quota(driver, tmp_path, files, cpus):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert int(driver("cpus", tmp_path)) == cpus
