"""Side-by-side timing, and tables of the ratios."""

import math
import statistics
import time

# Lets the last contender's threads stop spinning. OpenBLAS's go on for 2²⁸ cycles.
PAUSE = 0.15


def timed(function):
    def run():
        start = time.perf_counter()
        result = function()
        return time.perf_counter() - start, result

    return run


def race(contenders, accepts, budget=1.0):
    """Return each contender's best time, or infinity if it fails or `accepts` refuses it.

    A contender is a list of settings, each a function that returns (seconds, result). All run in
    turn, round after round. Only a contender's fastest setting outlasts the first round.
    """
    best, fastest, spent = {}, {}, {}
    for name, settings in contenders.items():
        best[name] = math.inf
        for setting in settings:
            time.sleep(PAUSE)
            try:
                seconds, result = setting()
            except RuntimeError:  # how SciPy and PRIMME report failure
                continue
            if seconds < best[name] and accepts(result):
                best[name], fastest[name], spent[name] = seconds, setting, seconds
    for _ in range(4):
        for name, setting in fastest.items():
            if spent[name] < budget or best[name] < budget:
                time.sleep(PAUSE)
                repeats = max(1, min(int(0.02 / best[name]), 50))
                times = [setting()[0] for _ in range(repeats)]
                best[name], spent[name] = min(best[name], *times), spent[name] + sum(times)
    return best


class Table:
    """Prints Markdown rows as they come. `ratios` maps a heading to the peers whose best counts."""

    def __init__(self, title, names, ratios):
        self.title, self.names, self.rows = title, names, []
        self.ratios = {
            heading: present
            for heading, peers in ratios.items()
            if (present := [peer for peer in peers if peer in names])
        }
        headings = [title, "N", *(f"{name} (ms)" for name in names), *self.ratios]
        print(f"\n| {' | '.join(headings)} |\n|---{'|--:' * (len(headings) - 1)}|")

    def add(self, case, n, times):
        ratios = {
            heading: min(times.get(peer, math.inf) for peer in peers) / times["pysolvers"]
            for heading, peers in self.ratios.items()
        }
        self.rows.append((f"{case}, {n:,}", ratios))
        cells = [_milliseconds(times.get(name)) for name in self.names]
        cells += [f"{ratio:.1f}×" if ratio < math.inf else "" for ratio in ratios.values()]
        print(f"| {case} | {n:,} | {' | '.join(cells)} |", flush=True)

    def close(self):
        """Sum up the cases that both sides solved."""
        for label, statistic in (("Geometric mean", statistics.geometric_mean), ("Worst", min)):
            cells = [""] * len(self.names)
            for heading in self.ratios:
                ratios = [row[heading] for _, row in self.rows if 0 < row[heading] < math.inf]
                cells.append(f"**{statistic(ratios):.1f}×**" if ratios else "")
            print(f"| **{label}** | | {' | '.join(cells)} |", flush=True)


def plot(tables, path):
    """Draw each table's ratios, one row for each case."""
    import matplotlib.pyplot as plt

    heights = [len(table.rows) + 2 for table in tables]
    size = (7.5, 0.21 * sum(heights) + 0.6)
    figure, axes = plt.subplots(
        len(tables), sharex=True, squeeze=False, height_ratios=heights, figsize=size
    )
    for table, ax in zip(tables, axes[:, 0], strict=True):
        cases, ratios = zip(*table.rows, strict=True)
        for (heading, peers), marker in zip(table.ratios.items(), "os", strict=False):
            label = "vs " + " or ".join(peers)
            ax.semilogx([row[heading] for row in ratios], cases, marker, label=label)
        ax.axvline(1, color="black", linewidth=0.8)
        ax.set(title=table.title.strip("`"), ylim=(len(cases) - 0.5, -0.5))
        ax.xaxis.set(major_formatter="{x:g}×", ticks=[1, 2, 5, 10, 20, 50])
        ax.grid(alpha=0.3)
        ax.legend(loc="lower right")
    ax.set_xlabel("Their time divided by pysolvers'")
    figure.tight_layout()
    figure.savefig(path, dpi=110)


def _milliseconds(seconds):
    if seconds is None or seconds == math.inf:
        return "" if seconds is None else "fails"
    return f"{1000 * seconds:,.0f}" if seconds >= 0.1 else f"{1000 * seconds:.3g}"
