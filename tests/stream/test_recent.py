import math

import numpy as np
import pytest

from nearflow.stream.recent import Recent


@pytest.mark.parametrize("share", [0.001, 0.5, 0.99, 1])
@pytest.mark.parametrize("levels", [3, 10**6])
def test_a_rank_is_that_of_a_sort_while_the_numbers_drift_up_and_down(share, levels):
    rng = np.random.default_rng(0)
    numbers = np.round(levels * (rng.random(9000) + np.sin(np.arange(9000) / 900)))
    recent = Recent(numbers[:5].tolist(), 2500)
    for end in range(6, len(numbers)):
        recent.add(float(numbers[end - 1]))
        window = numbers[max(end - 2500, 0) : end]
        rank = math.ceil(share * len(window))
        assert recent.ranked(rank) == np.partition(window, rank - 1)[rank - 1]
