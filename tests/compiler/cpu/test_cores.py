import math

import pytest

from namedtensor.compiler.cpu.cores import cpu_quota

V1 = "4:memory:/other\n3:cpu,cpuacct:/docker/abc\n2:cpuset:/\n0::/"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        (None, {}, math.inf),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/pod/a:b", {"pod/cpu.max": "100000 50000", "pod/a:b/cpu.max": "300000 100000"}, 2),
        ("0::/pod/job", {"pod/cpu.max": "max 100000", "pod/job/cpu.max": "50000 100000"}, 0.5),
        (V1, v1("cpu", -1), math.inf),
        (V1, v1("cpu", 400_000), 4),
        (V1, v1("cpu", -1) | v1("cpu/docker/abc", 250_000) | v1("cpu/other", 1000), 2.5),
    ],
)
def test_the_quota_is_the_least_of_the_groups_above_the_process(groups, files, quota, tmp_path):
    files = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    for name, content in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert cpu_quota(tmp_path) == quota
