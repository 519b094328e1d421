"""The Trainable in a user's own Tuner."""

import math
import os

from ray import tune

import blacksmith
from tests.support import finish, last_weights, open_run, tiny


def test_stock_asha_with_checkpoints_in_a_reused_actor(tmp_path, local_ray, one_thread):
    config = tiny(epochs=4) | {"optimizer": {"lr": tune.grid_search([1e-6, 0.1, 1e30])}}
    results = tune.Tuner(
        blacksmith.AdversarialTrainable,
        param_space=config,
        tune_config=tune.TuneConfig(
            scheduler=tune.schedulers.ASHAScheduler(metric="val_pgd", mode="max", grace_period=2),
            reuse_actors=True,
            max_concurrent_trials=1,
        ),
        run_config=tune.RunConfig(
            storage_path=str(tmp_path / "tune"),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
        ),
    ).fit()
    assert [result.metrics["outcome"] for result in results] == ["finished", "finished", "diverged"]
    assert len({result.metrics["pid"] for result in results}) == 1

    settings = tiny(epochs=4, optimizer={"lr": 0.1})
    restored = blacksmith.AdversarialTrainable(settings)
    restored.restore(results[1].best_checkpoints[1][0])
    assert [restored.train()["epoch"], restored.train()["done"]] == [2, True]
    restored.save(str(tmp_path / "restored"))
    finish(open_run(tmp_path / "alone", settings))
    assert last_weights(tmp_path / "restored") == last_weights(tmp_path / "alone")
    assert last_weights(results[1].checkpoint.path) == last_weights(tmp_path / "alone")


def test_the_last_result_has_the_tests_that_the_config_asks_for(tmp_path):
    settings = tiny(epochs=1, evaluate=["fgsm"])
    result = blacksmith.AdversarialTrainable(settings).train()
    alone = blacksmith.train(settings, out=tmp_path).runs.iloc[0]
    assert [result[key] for key in ("run_id", "clean", "fgsm")] == alone[
        ["run_id", "clean", "fgsm"]
    ].tolist()


def test_what_was_not_measured_is_nan():
    result = blacksmith.AdversarialTrainable(tiny(optimizer={"lr": 1e30})).train()
    assert result["outcome"] == "diverged"
    assert math.isnan(result["val_pgd"])


def test_a_worker_without_a_gpu_sees_none_in_the_public_ray_session(tmp_path, local_ray):
    class Looking(blacksmith.AdversarialTrainable):
        def step(self):
            return {"visible": os.environ.get("CUDA_VISIBLE_DEVICES"), "done": True}

    with blacksmith.ray_session():
        config = tune.RunConfig(storage_path=str(tmp_path), verbose=0)
        (result,) = tune.Tuner(Looking, param_space=tiny(), run_config=config).fit()
    assert result.metrics["visible"] == ""
