import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """No test reads the developer's cache, server or cluster, or asks any other host."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BLACKSMITH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="session")
def shared():
    default = Path(__file__).parent.parent.parent / "shared"
    folder = Path(os.environ.get("BLACKSMITH_SHARED", default))
    if not (folder / "reference").is_dir():
        pytest.skip(f"the reference data is not at {folder}; set BLACKSMITH_SHARED")
    return folder.resolve()


@pytest.fixture(scope="module")
def local_ray():
    """One Ray for a module's sweeps, which saves each of them its start-up."""
    from sweeps.execution.ray_session import ray_session

    with ray_session(None):
        yield
