"""The refusal of work that cannot fit."""

import sys
from typing import Any

import psutil

from pysolvers._types import DType
from pysolvers._vectors import place_of

NEGLIGIBLE_BYTES = 2**26


def measure_memory() -> tuple[int, int]:
    """Return the total and the available bytes, under the tightest limit on this process."""
    import proclimits  # only large problems need it

    machine = psutil.virtual_memory()
    total, available = machine.total, machine.available
    if container := proclimits.get_memory_budget():
        total, available = min(total, container.limit), min(available, container.available)
    if sys.platform == "linux":
        import resource

        usage = psutil.Process().memory_info()
        for kind, used in (resource.RLIMIT_AS, usage.vms), (resource.RLIMIT_DATA, usage.data):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                # Libraries and thread stacks map much of the limit, so only the rest counts.
                headroom = max(limit - used, 0)
                total, available = min(total, headroom), min(available, headroom)
    return total, available


def spare_bytes(requested: float) -> float:
    """Return what an optional speed-up may take: half of the total, if that much is available."""
    if requested <= NEGLIGIBLE_BYTES:
        return NEGLIGIBLE_BYTES
    total, available = measure_memory()
    return min(total / 2, available)


def require_vectors(what: str, count: int, like: Any, advice: str = "") -> None:
    """Refuse `count` vectors of a matrix's size, dtype and place."""
    place = place_of(like)
    with place.together():
        require_memory(what, count * place.rows_in_memory(like.n), like.dtype, advice)


def require_memory(what: str, entries: int, dtype: DType, advice: str = "") -> None:
    size = entries * dtype.itemsize
    if size > NEGLIGIBLE_BYTES and size > (available := measure_memory()[1]):
        raise MemoryError(
            f"{what} would take {size / 2**30:,.1f} GiB, and {available / 2**30:,.1f} GiB "
            f"of memory is available. {advice}".rstrip()
        )
