"""`compile: true`, through the real compiler."""

import shutil

import pytest
import torch

from blacksmith.trainable.run.settings import parse_settings
from tests.golden.record import trainer_in_doubles
from tests.support import finish, last_weights, open_run, tiny

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler"),
]
SHALLOW_VIT = {"name": "small_vit", "args": {"depth": 2}}


def settings_of(method, model="small_cnn", **changes):
    # Batches of 40, 40 and 16, so that compiled and eager steps take turns.
    optimizer = {"name": "sgd", "lr": 0.02}
    return tiny(method=method, model=model, batch_size=40, epochs=2, optimizer=optimizer, **changes)


def flat_weights(trainer):
    return torch.cat([weight.detach().flatten() for weight in trainer.network.parameters()])


@pytest.mark.parametrize(
    ("method", "model"),
    [
        ("n_aaer", "small_cnn"),  # a pass without gradients
        ("grad_align", "small_cnn"),  # a second-order pass after a compiled one
        ("fgsm_pgi", "small_cnn"),  # a graph that is kept while BatchNorm moves
        ("trades_awp", "small_cnn"),  # weights that move between the passes of a step
        ("blacksmith", SHALLOW_VIT),
    ],
    ids=str,
)
def test_compiling_changes_only_the_rounding(method, model):
    """In fp64, since rounding in fp32 flips signs of gradients, which attacks then magnify."""
    moves = []
    for compile in (False, True):
        trainer = trainer_in_doubles(parse_settings(settings_of(method, model, compile=compile)))
        initial = flat_weights(trainer)
        for epoch in range(2):
            trainer.train_epoch(epoch)
        moves.append(flat_weights(trainer) - initial)
    assert (moves[1] - moves[0]).norm() < 1e-9 * moves[0].norm()


def test_full_batches_are_compiled_and_attacks_compute_no_weight_gradient(tmp_path):
    trainer = open_run(tmp_path, settings_of("pgd2", compile=True))._trainer
    trainer.train_epoch(0)
    with torch.profiler.profile(record_shapes=True) as profile:
        trainer.train_epoch(1)
    events = profile.events()
    assert sum(event.name == "CompiledFunctionBackward" for event in events) == 2 * 3
    masks = [e.concrete_inputs[-1] for e in events if e.name == "aten::convolution_backward"]
    assert sum(for_weights for _, for_weights, _ in masks) == 3 * 3  # batches × convolutions


def test_a_compiled_run_resumes_to_the_same_bits(tmp_path):
    settings = settings_of("pgd2", compile=True)
    finish(open_run(tmp_path / "straight", settings))
    while not (run := open_run(tmp_path / "resumed", settings)).record.is_final:
        run.advance()
    assert last_weights(tmp_path / "resumed") == last_weights(tmp_path / "straight")
