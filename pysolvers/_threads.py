"""Ctrl-C during library calls that never check for signals, such as LAPACK's and SuperLU's."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def run_interruptibly[Result](function: Callable[..., Result], *args: Any) -> Result:
    """Return function(*args), computed on a worker thread while this thread handles signals.

    `function` must release the GIL. After an interrupt it runs on in the background, so it must
    not write to shared state. Context variables, such as `np.errstate`, apply to it. A BLAS limit
    can be thread-local, so enter `serial_blas` both around this call and inside `function`.
    """
    future: Future[Result] = Future()

    def run_function() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    # An executor's threads are joined at exit, which would delay exiting on Ctrl-C.
    context = contextvars.copy_context()
    worker = threading.Thread(target=context.run, args=(run_function,), daemon=True)
    worker.start()
    worker.join()
    return future.result()
