"""The flags that a map is created with."""

# Programs always run on CPU 0. The number sizes perf event arrays and LRU lists.
POSSIBLE_CPUS = 2

FLAG_NAMES = (
    *("NO_PREALLOC", "NO_COMMON_LRU", "NUMA_NODE", "RDONLY", "WRONLY", "STACK_BUILD_ID"),
    *("ZERO_SEED", "RDONLY_PROG", "WRONLY_PROG", "CLONE", "MMAPABLE", "PRESERVE_ELEMS"),
    *("INNER_MAP", "LINK", "PATH_FD", "VTYPE_BTF_OBJ_FD", "TOKEN_FD", "SEGV_ON_FAULT"),
    *("NO_USER_CONV", "RB_OVERWRITE"),
)
(
    NO_PREALLOC,
    NO_COMMON_LRU,
    NUMA_NODE,
    RDONLY,
    WRONLY,
    STACK_BUILD_ID,
    ZERO_SEED,
    RDONLY_PROG,
    WRONLY_PROG,
    CLONE,
    MMAPABLE,
    PRESERVE_ELEMS,
    INNER_MAP,
    *_,
    SEGV_ON_FAULT,
    NO_USER_CONV,
    RB_OVERWRITE,
) = (1 << bit for bit in range(len(FLAG_NAMES)))
BASIC = NUMA_NODE | RDONLY | WRONLY
