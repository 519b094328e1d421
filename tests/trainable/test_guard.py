"""The guard: its rule on bare numbers, and in real runs."""

import json
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blacksmith
from blacksmith.common.errors import InputError
from blacksmith.trainable.collapse.guard import Guard
from blacksmith.trainable.methods.fgsm import Fgsm
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.settings import parse_settings
from tests.support import COLLAPSING, command, finish, last_weights, open_run, tiny

ASSETS = Assets()
FORGING = {"model": "small_vit", "method": {"name": "blacksmith", "forge_rate": 0}, "guard": True}
# So small a ViT stays aligned, and the guard would never act.
UNREACHABLE_AIM = ("blacksmith.trainable.collapse.guard.EARLY_AIM", 2.0)


def shares_for(alignments, progress, bounds=(0.0, 0.95)):
    guard = Guard(*bounds)
    shares = []
    for alignment in alignments:
        guard.see(alignment)
        guard.wants_stronger_step(progress)
        shares.append(guard.share)
    return shares


@pytest.mark.parametrize("progress", [0.1, 0.9])
def test_a_sudden_drop_is_answered_at_once_and_the_guard_goes_back_after_it(progress):
    shares = shares_for([0.9] * 50 + [0.1] * 15 + [0.9] * 20, progress)
    assert max(shares[:50]) == 0
    assert shares[64] == 0.95
    assert shares[-1] == 0


def test_a_low_level_that_holds_gets_the_full_share_only_in_the_late_part():
    assert max(shares_for([0.4] * 100, progress=0.3)) == 0.55
    assert shares_for([0.4] * 100, progress=0.9)[-1] == 0.95


def test_a_slow_slide_lifts_the_ceiling_once_it_is_deep():
    slide = [0.6 - step / 1000 for step in range(300)]
    shares = shares_for(slide, progress=0.3)
    assert (max(shares[:70]), shares[200], shares[-1]) == (0, 0.55, 0.95)


def test_stronger_steps_are_evenly_spaced():
    guard = Guard(0.25, 0.25)
    assert [guard.wants_stronger_step(0) for _ in range(8)] == [False, False, False, True] * 2


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=50), st.floats(0, 1))
def test_the_share_keeps_its_bounds(alignments, progress):
    assert all(0.2 <= share <= 0.8 for share in shares_for(alignments, progress, (0.2, 0.8)))


def test_it_saves_a_run_that_fgsm_loses_for_fewer_passes_than_pgd2(tmp_path):
    record = finish(open_run(tmp_path, COLLAPSING | {"guard": True}, ASSETS))
    assert record.outcome == "finished"
    assert record.history[-1]["val_pgd"] > 0.2
    for row in record.history:
        assert row["forward_passes"] == pytest.approx(22 * (2 + row["guard_share"]))
    assert 0.2 < sum(row["guard_share"] for row in record.history) / 15 < 0.6


def test_a_guard_that_never_acts_leaves_the_run_as_it_was(tmp_path):
    guarded = finish(open_run(tmp_path / "guarded", tiny(epsilon=0.002, guard=True), ASSETS))
    finish(open_run(tmp_path / "plain", tiny(epsilon=0.002), ASSETS))
    assert [row["guard_share"] for row in guarded.history] == [0, 0, 0]
    assert last_weights(tmp_path / "guarded") == last_weights(tmp_path / "plain")


@pytest.mark.parametrize(
    "changes", [{"guard": True}, {"guard": True, "method": "liet"}, FORGING], ids=str
)
def test_resuming_after_every_epoch_gives_the_same_bits(tmp_path, monkeypatch, changes):
    if changes is FORGING:
        monkeypatch.setattr(*UNREACHABLE_AIM)
    settings = tiny(epsilon=0.4, epochs=4, batch_size=8, on_collapse="continue", **changes)
    straight = finish(open_run(tmp_path / "straight", settings, ASSETS))
    while not (run := open_run(tmp_path / "resumed", settings, ASSETS)).record.is_final:
        run.advance()
    assert any(row["guard_share"] for row in straight.history[1:])
    assert last_weights(tmp_path / "resumed") == last_weights(tmp_path / "straight")


def test_the_method_s_own_stronger_step_is_taken(tmp_path, monkeypatch):
    taken = []

    def stronger_step(self, batch):
        taken.append(batch.number)
        self.step(batch)

    monkeypatch.setattr(Fgsm, "stronger_step", stronger_step)
    settings = tiny(method="fgsm_at", guard=True, epsilon=0.4, batch_size=8, on_collapse="continue")
    record = finish(open_run(tmp_path, settings, ASSETS))
    assert len(taken) == round(12 * sum(row["guard_share"] for row in record.history)) > 0
    assert 0 not in taken


def test_a_guarded_forge_rate_is_the_share_that_was_forged(tmp_path, monkeypatch):
    monkeypatch.setattr(*UNREACHABLE_AIM)
    record = finish(open_run(tmp_path, tiny(batch_size=8, **FORGING), ASSETS))
    for row in record.history:
        assert row["forge_rate"] == row["guard_share"] < 1
        assert row["forward_passes"] == pytest.approx(12 * (2 + 0.5 * row["forge_rate"]))
    assert any(row["forge_rate"] for row in record.history)


@pytest.mark.parametrize("method", ["natural", "pgd2"])
def test_only_a_single_step_method_can_be_guarded(method):
    with pytest.raises(InputError, match=r"guard.*single-step"):
        parse_settings(tiny(method=method, guard=True))


def test_a_guard_with_nothing_to_steer_by_says_so(tmp_path, monkeypatch):
    def step(self, batch):
        self.update(self.loss(self.forward(self.random_start(batch.images, 1)), batch.labels))

    monkeypatch.setattr(Fgsm, "step", step)
    with pytest.raises(InputError, match="no step of fgsm_at has given an alignment"):
        finish(open_run(tmp_path, tiny(method="fgsm_at", guard=True), ASSETS))


def test_a_guarded_run_shows_its_share_its_passes_and_its_alignment(tmp_path):
    blacksmith.train(
        tiny(guard=True, epsilon=0.4, batch_size=8, on_collapse="continue"), out=tmp_path
    )
    text = command("report", tmp_path, "--plots", tmp_path / "plots").out
    epochs = pd.read_parquet(tmp_path / "epochs.parquet")
    share = epochs["guard_share"].mean()
    assert re.search(r"passes +guard's share", text)
    assert re.search(rf" {36 * (4 + 2 * share):.0f} +{share:.2f} ", text)
    assert [len(json.loads(parts)) for parts in epochs["alignment_parts"]] == [10, 10, 10]
    assert (tmp_path / "plots/alignment.png").exists()
