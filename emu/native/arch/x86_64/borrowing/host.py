"""Whether the host has a processor to borrow from."""

from functools import cache

FEATURES = {"avx", "avx2", "fma", "bmi1", "bmi2", "f16c", "aes", "pclmulqdq"}


@cache
def host_can_lend() -> bool:
    """Whether it is an x86-64-v3 processor."""
    try:
        with open("/proc/cpuinfo") as lines:
            flags = next((line for line in lines if line.startswith("flags")), "")
    except OSError:
        return False
    return FEATURES.issubset(flags.split())
