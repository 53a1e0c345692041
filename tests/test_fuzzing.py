"""The fuzzer's targets on its seeds, among them every input that once failed."""

import pytest

from scripts.fuzzing.seeds import SEEDS
from scripts.fuzzing.targets import TARGETS


@pytest.mark.parametrize(("name", "seed"), [(name, seed) for name in TARGETS for seed in SEEDS[name]])
def test_a_parser_agrees_with_its_oracle(name, seed):
    TARGETS[name](seed)
