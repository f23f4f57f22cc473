"""A flag that a preset turns on can be turned off."""

import argparse

import pytest

from sassy_ray.cli import sweep


@pytest.mark.parametrize("flag", ["standardise", "even-batches", "keep-leaks"])
def test_a_flag_is_on_or_off_or_not_given(flag):
    parser = argparse.ArgumentParser()
    sweep.add_arguments(parser)
    values = [
        vars(parser.parse_args(words))[flag.replace("-", "_")]
        for words in ([f"--{flag}"], [f"--no-{flag}"], [])
    ]
    assert values == [True, False, None]
