"""Both tiers against the kernel's saved answers, and those against the live kernel."""

import functools

import kernel_cases
import pytest

import emu

CASES = [
    pytest.param(path, case, id=f"{path.stem}-{case['prog']}-{number}")
    for path in kernel_cases.files()
    for number, case in enumerate(kernel_cases.cases(path))
]

load = functools.cache(emu.load)


@pytest.mark.parametrize(("path", "case"), CASES)
def test_emu_gives_the_saved_answer(path, case, engine):
    found = kernel_cases.emu_answer(load(kernel_cases.object_of(path)), case, engine)
    assert found["results"] == case["results"]
    assert found["maps_out"] == case["maps_out"]


@pytest.mark.parametrize("path", kernel_cases.files(), ids=lambda path: path.stem)
def test_the_kernel_gives_the_saved_answers(path):
    cases = list(filter(kernel_cases.suits_this_machine, kernel_cases.cases(path)))
    live = kernel_cases.kernel_answers(kernel_cases.object_of(path), cases)
    for case, found in zip(cases, live, strict=True):
        assert found == kernel_cases.saved_answer(case), case["prog"]
