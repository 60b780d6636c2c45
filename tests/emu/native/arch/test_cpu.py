"""What emu knows of unicorn's insides."""

from contextlib import closing
from ctypes import c_uint64

import processes
import pytest

from emu.native.linux.state.isas import isa_named


@pytest.mark.parametrize("name", processes.ISAS)
def test_each_cpu_keeps_its_stack_pointer_at_one_place(name):
    isa = isa_named(name)
    with closing(isa.new_cpu()) as first, closing(isa.new_cpu()) as second:
        first.set(isa.sp, 0x1230)
        places = [c_uint64.from_address(cpu.place_of(isa.sp)) for cpu in (first, second)]
        saved = first.save()
        second.set(isa.sp, 0x4560)
        assert [place.value for place in places] == [0x1230, 0x4560]
        second.restore(saved)
        assert places[1].value == 0x1230
