import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blacksmith.trainable.collapse.detector import Accuracies, first_collapse

HEALTHY = [(0.5, 0.35, 0.33), (0.6, 0.42, 0.40), (0.65, 0.45, 0.42)]


@pytest.mark.parametrize(
    ("history", "size", "expected"),
    [
        pytest.param([*HEALTHY, (0.7, 0.9, 0.01)], 1000, 3, id="a fall in one epoch"),
        pytest.param([*HEALTHY, (0.5, 0.2, 0.1)], 1000, 3, id="a fall of both attacks"),
        pytest.param(
            [(0.8, 0.3 + 0.08 * n, 0.2 - 0.03 * n) for n in range(6)], 256, 4, id="a slide"
        ),
        pytest.param([(0.3, 0.1, 0.05), (0.7, 0.8, 0.0)], 1000, 1, id="never robust"),
        pytest.param([(0.5, 0.1, 0.02), (0.9, 0.15, 0.0)], 1000, None, id="natural training"),
        pytest.param([(0.4, 0.25, 0.2), (0.9, 0.05, 0.0)], 1000, None, id="robustness traded"),
        pytest.param([(0.1, 0.1, 0.1), (0.1, 0.1, 0.0)], 1000, None, id="at chance"),
        pytest.param(
            [(0.5, 0.3, 0.3), (0.5, 0.3, 0.1)], 20, None, id="within a small probe's noise"
        ),
        pytest.param([(0.5, 0.3, 0.3), (0.5, 0.3, 0.1)], 1000, 1, id="beyond a large probe's"),
    ],
)
def test_verdicts(history, size, expected):
    assert first_collapse([Accuracies(*epoch) for epoch in history], size, 10) == expected


def test_chance_depends_on_the_classes():
    history = [Accuracies(0.2, 0.11, 0.1), Accuracies(0.2, 0.3, 0.0)]
    assert first_collapse(history, 1000, 100) == 1
    assert first_collapse(history, 1000, 2) is None


@given(st.floats(0.12, 0.6), st.sampled_from([100, 256, 1000]), st.integers(0, 1000))
def test_sampling_noise_alone_raises_no_alarm(robust, size, seed):
    shares = np.random.RandomState(seed).rand(30, size)
    history = [
        Accuracies(*((row < robust + gap).mean() for gap in (0.3, 0.05, 0))) for row in shares
    ]
    assert first_collapse(history, size, 10) is None
