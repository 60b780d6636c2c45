import random

import pytest

from emu.agx import text
from emu.agx.bulk_text import raw_texts
from emu.agx.stream import ENCODINGS, encoding_named


@pytest.mark.parametrize("isa", ENCODINGS)
def test_columns_spell_as_single_instructions_do(isa):
    encoding, chance = encoding_named(isa), random.Random(0)
    raws = [chance.randbytes(size) for size in range(2, 24, 2) for _ in range(200)]
    for form in encoding.forms * 60:
        word = chance.getrandbits(8 * form.size) & ~form.fixed.mask | form.fixed.value
        raws.append(word.to_bytes(form.size, "little"))
    expected = [text.spell(*encoding.match(raw), with_size=True) for raw in raws]
    assert raw_texts(encoding, raws) == expected
