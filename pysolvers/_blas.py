"""One thread for the BLAS, which rounds differently on each number of threads."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_shared_limit = contextlib.ExitStack()
_user_count = 0


@contextlib.contextmanager
def serial_blas(enabled: bool = True) -> Iterator[None]:
    """Limit the BLAS to one thread. Disable it around a user's operator, which may need more."""
    if not enabled:
        yield
        return
    thread_local, process_wide = _get_controllers()
    with thread_local.limit(limits=1), _share_limit(process_wide):
        yield


@functools.cache
def _get_controllers() -> tuple[ThreadpoolController, ThreadpoolController]:
    """Return the libraries whose limit applies to the calling thread, and all the others."""
    blas = ThreadpoolController().select(user_api="blas")
    paths: dict[bool, list[str]] = {True: [], False: []}
    for info in blas.info():
        name, layer = info["internal_api"], info.get("threading_layer")
        paths[name == "mkl" or (name, layer) == ("openblas", "openmp")].append(info["filepath"])
    return blas.select(filepath=paths[True]), blas.select(filepath=paths[False])


@contextlib.contextmanager
def _share_limit(controller: ThreadpoolController) -> Iterator[None]:
    """Set a process-wide limit on the first entry, and restore the original on the last exit.

    OpenBLAS ignores all threads but the controlling one, and the last to exit may be any thread.
    """
    global _user_count
    with _lock:
        if not _user_count:
            _shared_limit.callback(controller.limit(limits=1).restore_original_limits)
            _release_control(controller)
        _user_count += 1
    try:
        yield
    finally:
        with _lock:
            _user_count -= 1
            if not _user_count:
                _shared_limit.close()
                _release_control(controller)


def _release_control(controller: ThreadpoolController) -> None:
    """Leaving a `with` block releases control, unless the caller is inside a block of its own."""
    with controller.limit(limits=None):
        pass
