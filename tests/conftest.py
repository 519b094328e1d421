import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from blacksmith.sweeps.garbage import collect_rarely

_BESIDE_THE_CLONE = Path(__file__).parent.parent.parent / "shared"
SHARED = Path(os.environ.get("BLACKSMITH_SHARED", _BESIDE_THE_CLONE)).resolve()

collect_rarely()  # as the command does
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


@pytest.fixture(scope="module", autouse=True)
def _plots_only_where_they_matter(request):
    """A report's plots take most of a tiny sweep's time, so a module must ask for them."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name != "analysis" and not request.node.get_closest_marker("plots"):
            patch.setattr("blacksmith.analysis.report.page.all_plots", lambda _: [])
        yield


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "reference").is_dir():
        pytest.skip(f"the reference data is not at {SHARED}; set BLACKSMITH_SHARED")
    return SHARED


@pytest.fixture(scope="session")
def _trained_grid(tmp_path_factory):
    from tests.support import GRID, grid_without_ray

    return grid_without_ray(GRID, tmp_path_factory.mktemp("grid")).folder


@pytest.fixture
def sweep(_trained_grid, tmp_path):
    """A copy of a finished sweep of two methods on two seeds."""
    return shutil.copytree(_trained_grid, tmp_path / "sweep")


@pytest.fixture(scope="module")
def local_ray():
    """One Ray for a module's sweeps, which saves each of them its start-up."""
    from blacksmith.sweeps.execution.ray_session import ray_session

    with ray_session(None):
        yield


@pytest.fixture
def one_thread():
    """As in a worker with one CPU. Sums depend, in their last bits, on the number of threads."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def graph_device(monkeypatch):
    """A device that has graphs: the GPU if there is one, and else the CPU with a stand-in."""
    import torch

    from blacksmith.trainable.runtime.graphs import EAGER_SWITCH, GRAPHS
    from tests.stand_in.graphs import RecordedGraphs

    monkeypatch.delenv(EAGER_SWITCH, raising=False)
    if torch.cuda.is_available():
        monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
        return "cuda"
    monkeypatch.setitem(GRAPHS, "cpu", RecordedGraphs)
    return "cpu"


@pytest.fixture
def bucket(tmp_path):
    """A new folder's URI on a real S3 server, with credentials in it."""
    if "BLACKSMITH_TEST_S3" not in os.environ:
        pytest.skip(
            "no S3 server: run the tests through .ci/with-s3, after .ci/run has installed it"
        )
    from pyarrow import fs

    credentials, _, endpoint = os.environ["BLACKSMITH_TEST_S3"].partition("@")
    query = f"endpoint_override={endpoint}&scheme=http&region=us-east-1&allow_bucket_creation=true"
    uri = f"s3://{credentials}@sweeps/{tmp_path.name}-{os.getpid()}?{query}"
    fs.FileSystem.from_uri(uri)[0].create_dir("sweeps")
    return uri


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Where the shared folder is there, a test that reads it may not skip, for whatever reason."""
    report = yield
    if report.skipped and "shared" in item.fixturenames and SHARED.is_dir():
        report.outcome = "failed"
        report.longrepr = f"{SHARED} is there, but this test skipped: {report.longrepr}"
    return report
