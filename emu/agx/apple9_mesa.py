"""apple9, with the longer of each pair of disputed lengths, as Mesa has them."""

from emu.agx.apple9 import ENCODING as _PUBLISHED
from emu.agx.forms import Encoding

_FORMS = (form for form in _PUBLISHED.forms if (form.mnemonic, form.size) != ("fmul.persp", 6))

ENCODING = Encoding("apple9-mesa", _PUBLISHED.chips, _FORMS, _PUBLISHED.rival_length)
