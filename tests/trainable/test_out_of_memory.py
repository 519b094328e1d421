"""Attacks and probes on a model that runs out of memory above so many images."""

import contextlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sweeps
from tests.support import finish, open_run, tiny
from trainable.attacks.pass_sizes import PassSizes
from trainable.evaluation.results import stored_results
from trainable.models.network import Network
from trainable.storage.run_folder import RunFolder
from trainable.storage.store import Store


@contextlib.contextmanager
def memory_for(most_images):
    normalized = Network._normalized

    def limited(network, pixels):
        if len(pixels) > most_images:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return normalized(network, pixels)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Network, "_normalized", limited)
        yield


@given(
    st.lists(st.integers(1, 70), min_size=1), st.integers(1, 70), st.sampled_from(["cpu", "cuda"])
)
def test_any_passes_give_each_image_its_own_result(counts, most, device):
    def doubled(numbers):
        if len(numbers) > most:
            raise torch.OutOfMemoryError
        return (2 * numbers,)

    sizes = PassSizes(torch.device(device))
    for count in counts:
        assert sizes.run(doubled, torch.arange(count))[0].equal(2 * torch.arange(count))
    assert (sizes.limit is None) == (max(counts) <= most)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("full"), RuntimeError("another fault")])
def test_an_error_that_no_smaller_pass_mends_is_raised(error):
    def failing(_):
        raise error

    with pytest.raises(RuntimeError, match=str(error)):
        PassSizes(torch.device("cpu")).run(failing, torch.arange(8))


def test_the_probe_halves_its_batch_and_sees_the_same(tmp_path):
    settings = tiny(model="small_vit", batch_size=8, epochs=1, probe={"gamma_images": 12})
    (expected,) = finish(open_run(tmp_path / "roomy", settings)).history
    with memory_for(8):
        (row,) = finish(open_run(tmp_path / "tight", settings)).history
    for column in ("val_clean", "val_fgsm", "val_pgd", "gamma_star"):
        assert row[column] == pytest.approx(expected[column], rel=0.01)


def test_tests_halve_their_batch_with_the_same_starts_and_record_it(tmp_path):
    attacks = ["pgd1x3", "cascade", {"name": "cr", "images": 12}]
    attacks.append({"name": "autoattack", "images": 12, "epsilon": 0.5})
    results = {}
    for most in (1000, 5):
        sweeps.train(tiny(epochs=6, evaluate=[]), out=tmp_path / str(most))
        with memory_for(most):
            sweeps.evaluate(tmp_path / str(most), attacks)
        results[most] = stored_results(RunFolder(Store.at(tmp_path / str(most))))
    assert len(results[5]) == 5  # the first is the clean test, from before
    for roomy, tight in zip(results[1000][1:], results[5][1:], strict=True):
        assert tight.flags == roomy.flags
        assert 2 < tight.details["reduced_batch"] <= 5
        assert "reduced_batch" not in roomy.details
