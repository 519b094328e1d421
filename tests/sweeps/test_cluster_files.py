"""The Dockerfile, the RayJob and the Slurm script, as far as they can be checked without a host."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
from ruamel.yaml import YAML

from tests.support import ROOT, command

JOB = YAML(typ="safe").load(ROOT / "rayjob.yaml")
CLUSTER = JOB["spec"]["rayClusterSpec"]


@pytest.mark.parametrize(
    ("linter", "file"), [("hadolint", "Dockerfile"), ("shellcheck", "slurm.sh")]
)
def test_its_linter_finds_nothing(linter, file):
    program = shutil.which(linter, path=Path(sys.executable).parent) or shutil.which(linter)
    if program is None:
        pytest.skip(f"{linter} is not installed")
    done = subprocess.run([program, ROOT / file], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_job_s_pods_fit_the_schema_of_kubernetes():
    for group in (CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", **group["template"]}
        kubernetes_validate.validate(pod, "1.33", strict=True)
        assert all(isinstance(value, str) for value in group["rayStartParams"].values())
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pod | {"spec": pod["spec"] | {"volume": []}}, "1.33", True)


def test_the_job_needs_a_token_and_its_command_is_valid(tmp_path):
    assert CLUSTER["authOptions"] == {"mode": "token"}
    program, *arguments, _ = shlex.split(JOB["spec"]["entrypoint"])
    assert program == "blacksmith"
    assert command(*arguments, tmp_path / "out", "--dry-run").code == 0


def test_all_files_pin_the_same_releases_and_stop_no_ray():
    texts = {name: (ROOT / name).read_text() for name in ("Dockerfile", "cluster.yaml", "slurm.sh")}
    pins = re.search(r'"ray\[.*?\]==(.*?)" torch==\S+ torchvision==\S+', texts["cluster.yaml"])
    assert pins[0] in texts["Dockerfile"]
    assert CLUSTER["rayVersion"] == pins[1]
    assert not re.search(r"ray (stop|symmetric-run)", texts["slurm.sh"] + texts["Dockerfile"])
