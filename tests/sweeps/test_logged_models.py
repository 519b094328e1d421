"""Runs' networks as MLflow's logged models."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import blacksmith
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from tests.support import command, free_port, grid_without_ray, tiny
from tests.sweeps.helpers import mirrored, mlflow_server, tracked
from tests.sweeps.searching import drive

WITHOUT_THE_PACKAGE = """
import json, sys
sys.modules.update(blacksmith=None, timm=None)
import mlflow, numpy as np, torch

mlflow.set_tracking_uri(sys.argv[1])
experiment = mlflow.get_experiment_by_name("large").experiment_id
query = "tags.chosen_as LIKE 'advised%'"
(advised,) = mlflow.search_logged_models([experiment], query, output_format="list")
mlflow.register_model(advised.model_uri, "mine")
images, labels = np.load(sys.argv[2]).values()
logits = mlflow.pytorch.load_model("models:/mine/1").eval()(torch.from_numpy(images))
served = mlflow.pyfunc.load_model("models:/mine/1")
found = [logits.argmax(1).numpy(), served.predict(images).argmax(1)]
shape = served.metadata.get_input_schema().inputs[0].shape
accuracies = [(classes == labels).mean() for classes in found]
print(json.dumps([advised.tags["blacksmith.run_id"], shape, *accuracies]))
"""


def models_in(client, parent):
    return client.search_logged_models([parent.info.experiment_id])


def loaded(client, model):
    import mlflow.pytorch

    return mlflow.pytorch.load_model(client.get_logged_model(model.model_id).artifact_location)


def test_the_best_run_is_logged_once_and_others_on_request(sweep, tmp_path, monkeypatch):
    client, parent, children = mirrored(sweep)
    (best,) = models_in(client, parent)
    runs = blacksmith.load(sweep).runs.set_index("run_id")
    run = runs.loc[best.tags["blacksmith.run_id"]]
    assert (best.tags["chosen_as"], best.params["method"]) == ("best", run["method"])
    assert run["val_short_cascade"] == runs["val_short_cascade"][runs["beats_majority"]].max()
    assert {metric.key: metric.value for metric in best.metrics}["test_clean"] == run["clean"]
    assert best.source_run_id in [child.info.run_id for child in children]

    done = command("log-models", sweep, "--recipe", "pgd2")
    assert done.code == 0, done.err
    assert [line.split("  ")[1] for line in done.out.splitlines()] == ["pgd2 seed=0", "pgd2 seed=1"]
    ids = {model.model_id for model in models_in(client, parent)}
    assert ids == {best.model_id, *(line.split()[0][8:] for line in done.out.splitlines())}

    client.create_registered_model("mine")
    with monkeypatch.context() as patch:  # the registry asks the default store for the model
        patch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
        client.create_model_version("mine", best.model_uri, model_id=best.model_id)
    moved = sweep.rename(tmp_path / "moved")
    shutil.rmtree(moved / "mlartifacts")
    # As in a new process. MLflow remembers where a model's files are.
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._artifact_repos_cache", {})
    client, parent, _ = mirrored(moved)
    assert {model.model_id for model in models_in(client, parent)} == ids
    assert "/moved/" in client.get_model_version_download_uri("mine", 1)
    images, _ = blacksmith.load_test_data(moved / "runs" / run.name)
    own = blacksmith.load_model(moved / "runs" / run.name)
    torch.testing.assert_close(loaded(client, best)(images), own(images))


def test_a_large_sweep_s_weights_are_not_copied(sweep, monkeypatch):
    monkeypatch.setattr("blacksmith.sweeps.tracking.experiment._ALL_UPLOADS", 100_000)
    mirrored(sweep)
    assert not list(sweep.glob("mlartifacts/**/weights.safetensors"))
    assert len(list(sweep.glob("mlartifacts/**/weights-location.txt"))) == 4
    assert len(list(sweep.glob("mlartifacts/**/model.pth"))) == 1


def test_looking_at_a_sweep_runs_none_of_its_code_and_a_model_that_fails_is_named(tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    def __init__(self):\n"
        "        super().__init__(64, 10)\n"
        f"        open({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "    def forward(self, x):\n"
        "        return super().forward(x.reshape(len(x), -1))\n"
    )
    model = {"name": "Net", "file": str(tmp_path / "net.py")}
    grid_without_ray({"base": tiny(model=model, epochs=1), "evaluate": []}, tmp_path / "out")
    (tmp_path / "ran").unlink()
    client, parent, _ = mirrored(tmp_path / "out")
    assert not (tmp_path / "ran").exists()
    done = command("log-models", tmp_path / "out")
    assert done.code == 2
    assert "MLflow has no model of fgsm_rs seed=0" in done.err
    assert "cannot be traced" in done.err
    assert not models_in(client, parent)


@pytest.mark.slow
def test_a_process_without_this_package_registers_and_loads_the_advised_model(tmp_path, bucket):
    base = tiny(model={"name": "small_cnn", "args": {"width": 240}}, epochs=1)
    search = {"budget": 4, "space": {"optimizer.lr": [0.003, 0.01]}}
    drive(bucket, name="large", base=base, search=search)
    with mlflow_server(tmp_path / "mlflow", free_port()) as uri:
        table = blacksmith.evaluate(bucket, tracking_uri=uri).runs.set_index("run_id")
        run = SweepFolder.at(bucket).runs()[0]
        assert run.record.selected_weights.file.size > 10_000_000
        source = blacksmith.load_test_data(bucket.replace("?", f"/runs/{run.entry.run_id}?"))
        np.savez(tmp_path / "test.npz", *source)
        arguments = [sys.executable, "-c", WITHOUT_THE_PACKAGE, uri, tmp_path / "test.npz"]
        done = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        run_id, shape, *accuracies = json.loads(done.stdout.splitlines()[-1])
        copies = {c.data.tags["blacksmith.run_id"]: c for c in tracked(uri, "large")[2]}
    assert copies[run_id].data.tags["advised"] == "true"
    assert shape == [-1, 1, 8, 8]
    assert accuracies == [table["clean"][run_id]] * 2
