import math

import pytest

from ensketch.engine import budget


@pytest.mark.parametrize(
    ("listing", "limits", "expected"),
    [
        ("0::/slurm/job_7/step_0", {"slurm/job_7/memory.max": "4000"}, 4000),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "900", "memory.max": "950"}, 900),
        ("5:cpu:/\n4:memory:/job_7", {"memory/job_7/memory.limit_in_bytes": "3000\n"}, 3000),
        ("0::/a", {"a/memory.max": "max", "other/memory.max": "5"}, math.inf),
    ],
)
def test_the_tightest_enclosing_cgroup_is_the_limit(tmp_path, listing, limits, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (files | {"proc/self/cgroup": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert budget.job_memory(tmp_path) == expected


def test_the_default_budget_stays_inside_a_job(monkeypatch):
    limit = budget.budget().held + 400_000_000
    monkeypatch.setattr(budget, "job_memory", lambda: limit)
    assert limit - 150_000_000 < budget.budget().memory < limit
