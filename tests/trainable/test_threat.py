import torch
from hypothesis import given
from hypothesis import strategies as st

from blacksmith.trainable.runtime.randomness import HostDraws, generator
from blacksmith.trainable.threat import Linf


@given(st.floats(1e-3, 0.9), st.integers(0, 99))
def test_starts_and_projections_stay_in_the_ball_and_among_the_pixels(epsilon, seed):
    threat, draws = Linf(epsilon), HostDraws(generator(seed))
    images = draws.uniform((4, 3, 5, 5))
    stepped = threat.step(images, draws.uniform(images.shape) - 0.5, 3 * epsilon)
    torch.testing.assert_close((stepped - images).abs(), torch.full_like(images, 3 * epsilon))
    assert 0.9 * epsilon < threat.noise(images, draws).abs().max() <= epsilon + 1e-6
    for points in (threat.random_start(images, draws), threat.project(stepped, images)):
        assert (points - images).abs().max() <= epsilon + 1e-6
        assert 0 <= points.min() <= points.max() <= 1
        torch.testing.assert_close(threat.project(points, images), points)
