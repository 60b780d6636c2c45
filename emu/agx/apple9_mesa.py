"""apple9, with the longer of each pair of disputed lengths, as Mesa has them."""

from emu.agx.apple9 import ENCODING as _PUBLISHED
from emu.agx.forms import Encoding

ENCODING = Encoding("apple9-mesa", _PUBLISHED.chips, _PUBLISHED.forms, _PUBLISHED.rival_length)
