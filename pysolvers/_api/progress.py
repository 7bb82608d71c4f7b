"""Progress bars."""

import contextlib
import math
from collections.abc import Callable, Iterator

# Given the residual as a multiple of its tolerance, and the products so far.
Report = Callable[[float, int], None]


@contextlib.contextmanager
def progress_bar(shown: bool, title: str) -> Iterator[Report | None]:
    """Show the share of the digits, from the first residual to the tolerance, that are done."""
    if not shown:
        yield None
        return
    from tqdm.auto import tqdm  # slow to import

    digits = 0.0

    def report(excess: float, products: int) -> None:
        nonlocal digits
        left = math.log10(min(max(excess, 1.0), 1e30))
        digits = max(digits, left)
        bar.set_postfix_str(f"{products:,} products", refresh=False)
        bar.update(max((1 - left / digits if digits else 1.0) - bar.n, 0))

    layout = "{l_bar}{bar}| {elapsed}{postfix}"
    with tqdm(total=1.0, desc=title, bar_format=layout, miniters=0) as bar:
        yield report
