"""The eBPF names of a session."""

import pytest
from needs import EXAMPLES, FIXTURES

import emu


@pytest.mark.parametrize("name", ["maps", "globals", "kernel", "context", "printed"])
def test_another_guest_says_whose_names_they_are(name):
    with emu.Session(FIXTURES / "native" / "greet-aarch64") as session:
        assert not hasattr(session, name)
        with pytest.raises(emu.UsageError, match=f"{name} is for eBPF programs"):
            getattr(session, name)


def test_there_is_no_context_before_a_run():
    with pytest.raises(emu.UsageError, match="until a program has run"):
        _ = emu.Session(EXAMPLES / "gateway.bpf.o").context
