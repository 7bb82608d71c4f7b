"""How well the error bars match the true error.

    python benchmarks/compare/calibration.py [--half tuning]

Real matrices are read from the folder named by PYSOLVERS_MATRICES, and left out without it.
The estimator's constants are chosen on the tuning half. Report only the other, the default.
"""

import argparse
import sys

import numpy as np
from calibration_problems import HALVES, Oracle, can_factor, normal, problems, right_hand_sides

import pysolvers as ps

PRECONDITIONERS = (None, "auto", "jacobi", "ichol", "lowrank", "amg", "cholesky", "lu")
FACTORISATIONS = ("cholesky", "lu")
TOLERANCES = (1e-2, 1e-4, 1e-6)
HIDDEN_FAMILIES = ("ridge", "graph")
SETTINGS = {"auto": {}, "unverified": {"verify": False}, 0: {"lookahead": 0}}
MOST_STEPS, EARLY_STOP = 3000, 30
# A low-rank preconditioner is dense, which makes it very slow on a large sparse matrix.
LARGEST_FOR_LOWRANK = 2500
# Past this condition number, rounding to single precision may leave a matrix indefinite.
SINGLE_PRECISION_CONDITION = 1e6
ESTIMABLE = (ps.Status.CONVERGED, ps.Status.MAX_ITERATIONS, ps.Status.PRECISION_LIMIT)


def preconditioners(A, kinds):
    for kind in kinds:
        if kind in FACTORISATIONS and not can_factor(A):
            continue
        if kind == "lowrank" and A.shape[0] > LARGEST_FOR_LOWRANK:
            continue
        yield kind, kind if kind in (None, "auto") else ps.preconditioner(A, kind)


def compute_coverage(belief, exact, level):
    lower, upper = belief.interval(level)
    return np.mean((lower.real <= exact.real) & (exact.real <= upper.real))


def judge(sol, exact, oracle, lambda_min):
    """Return the ratios of estimate to truth, for each of `SETTINGS`."""
    norm, energy = oracle.norms(exact - sol.x)
    case = {}
    for key, options in SETTINGS.items():
        belief = sol.posterior(**options)
        case[key] = {
            "norm": belief.error_norm / norm,
            "energy": belief.error_energy / energy,
            "inside": compute_coverage(belief, exact, 0.95),
            "inside half": compute_coverage(belief, exact, 0.5),
            "extra": belief.matvecs / sol.matvecs,
        }
    # The index gives some eigenvalues to fewer digits than the bound could use.
    case["bound"] = sol.posterior(0, 0.99 * lambda_min).error_bound / energy
    if case["auto"]["extra"] * sol.matvecs < 1000:  # the longest look-aheads are not repeated
        case["bound ahead"] = sol.posterior("auto", 0.99 * lambda_min).error_bound / energy
    return case


def error_cases(problem, A, lambda_min, group, kinds, stops):
    """Yield a case for each preconditioner, right-hand side and way of stopping."""
    oracle = Oracle(A)
    systems = [(name, b, oracle.solve(b)) for name, b in right_hand_sides(problem, A).items()]
    for kind, M in preconditioners(A, kinds):
        for rhs, b, exact in systems:
            for rtol, maxiter in stops:
                sol = ps.solve(A, b, rtol=rtol, maxiter=maxiter, M=M, strict=False)
                stopped = sol.status == ps.Status.MAX_ITERATIONS
                labels = {"name": problem.name, "family": problem.family, "M": kind, "rhs": rhs}
                if sol.status not in ESTIMABLE or (stopped and maxiter == MOST_STEPS):
                    yield {"group": "unfinished", "of": group, **labels}
                elif (stopped or maxiter == MOST_STEPS) and any(oracle.norms(exact - sol.x)):
                    labels |= {"group": group, "rtol": rtol, "dtype": A.dtype.name}
                    yield labels | judge(sol, exact, oracle, lambda_min)


def error_stops(problem, A):
    """Yield the true relative error, as a multiple of `error_rtol`."""
    oracle = Oracle(A)
    for b in right_hand_sides(problem, A).values():
        exact = oracle.solve(b)
        for tolerance in TOLERANCES:
            sol = ps.solve(A, b, error_rtol=tolerance, strict=False)
            if sol.converged:
                error = oracle.norms(exact - sol.x)[0] / oracle.norms(exact)[0]
                yield {"group": "error_rtol", "name": problem.name, "ratio": error / tolerance}
            else:
                yield {"group": "unmet", "name": problem.name}


def products(problem, A):
    """Yield the predicted error of A_M v over the true one."""
    rng = problem.rng()
    b, *vectors = normal(rng, (6, A.shape[0]), A.dtype)
    for steps in (5, 20, 50):
        post = ps.matrix_posterior(ps.observe(A, b, maxiter=steps))
        for v in vectors:
            belief = post.apply(v)
            ratio = np.linalg.norm(belief.std) / np.linalg.norm(A @ v - belief.mean)
            yield {"group": "product", "name": problem.name, "ratio": ratio}


def recycling(problem, A):
    """Return the steps for a second right-hand side, as a share of those with M=None."""
    first, second = normal(problem.rng(), (2, A.shape[0]), A.dtype)
    M = ps.inverse_posterior(ps.observe(A, first)).mean
    ratio = ps.solve(A, second, M=M).iterations / ps.solve(A, second, M=None).iterations
    return {"group": "recycling", "name": problem.name, "ratio": ratio}


def measure(problem):
    A = problem.build()
    lowest = problem.lambda_min or Oracle(A).lambda_min()
    usual, floor = [(rtol, MOST_STEPS) for rtol in TOLERANCES], [(0.0, MOST_STEPS)]
    cases = [*error_cases(problem, A, lowest, "default", (None, "auto"), [(None, MOST_STEPS)])]
    if problem.family in HIDDEN_FAMILIES:
        hidden = error_cases(problem, A, lowest, "hidden", PRECONDITIONERS[:4], usual)
        return [*cases, *hidden, *error_stops(problem, A)]
    cases += [
        *error_cases(problem, A, lowest, "main", PRECONDITIONERS, usual),
        *error_cases(problem, A, lowest, "early", (None, "jacobi"), [(1e-6, EARLY_STOP)]),
        *error_cases(problem, A, lowest, "floor", ("auto", "ichol"), floor),
        *error_stops(problem, A),
        *products(problem, A),
    ]
    if abs(A).sum(axis=1).max() < SINGLE_PRECISION_CONDITION * lowest:
        single = A.astype(np.complex64 if A.dtype.kind == "c" else np.float32)
        lowest = 0.8 * lowest  # rounding moves it by up to eps·‖A‖
        cases += error_cases(problem, single, lowest, "single", (None, "auto", "ichol"), usual)
        cases += error_cases(problem, single, lowest, "floor", ("auto", "ichol"), floor)
    if problem.family == "kernel":
        cases.append(recycling(problem, A))
    return cases


def select(cases, **wanted):
    return [case for case in cases if all(case.get(k, ...) == v for k, v in wanted.items())]


def within_two(ratios):
    ratios = np.asarray(ratios)
    return np.mean((ratios >= 0.5) & (ratios <= 2))


def print_row(label, cases, setting="auto"):
    if not cases:
        return
    norm, energy, inside, inside_half, extra = (
        np.array([case[setting][key] for case in cases])
        for key in ("norm", "energy", "inside", "inside half", "extra")
    )
    print(
        f"| {label} | {len(cases)} | {within_two(energy):.1%} | {within_two(norm):.1%} | "
        f"{np.mean(norm < 0.1):.1%} | {norm.min():.2g} | {inside.mean():.3f} | "
        f"{inside_half.mean():.2f} | {np.median(extra):.0%} | {np.quantile(extra, 0.9):.0%} |"
    )


def report(cases):
    main = select(cases, group="main")
    iterative = [case for case in main if case["M"] not in FACTORISATIONS]
    print(
        "| Cases | Count | A-norm within 2× | 2-norm within 2× | 2-norm 10× too low "
        "| Lowest ratio | Inside the 95% interval | Inside the 50% interval "
        "| Extra matvecs, median | 90th percentile |"
    )
    print("|---" * 10 + "|")
    print_row("All but complete factorisations", iterative)
    print_row("All", main)
    for kind in PRECONDITIONERS:
        print_row(f"`M={kind!r}`".replace("'", '"'), select(main, M=kind))
    for key in ("family", "rhs"):
        for value in dict.fromkeys(case[key] for case in iterative):
            print_row(value, select(iterative, **{key: value}))
    for rtol in TOLERANCES:
        print_row(f"`rtol={rtol:.0e}`".replace("e-0", "e-"), select(iterative, rtol=rtol))
    print_row("Complex", select(iterative, dtype="complex128"))
    print_row("Default tolerance", select(cases, group="default"))
    hidden = select(cases, group="hidden")
    print_row("Ridge regression", select(hidden, family="ridge"))
    print_row("Nearly disconnected graphs", select(hidden, family="graph"))
    print_row("Single precision", select(cases, group="single"))
    print_row(f"Cut off at {EARLY_STOP} steps", select(cases, group="early"))
    print_row("Stalled at rounding level", select(cases, group="floor"))
    print_row("`verify=False`", iterative, "unverified")
    print_row("`verify=False`, default tolerance", select(cases, group="default"), "unverified")
    print_row("`verify=False`, ridge regression and graphs", hidden, "unverified")
    print_row("`lookahead=0`", iterative, 0)
    print_row("`lookahead=0`, stalled", select(cases, group="floor"), 0)

    unfinished = len(select(cases, group="unfinished", of="main"))
    print(f"\nLeft out, as they did not converge in {MOST_STEPS} steps: {unfinished}")
    for key, label in (("bound", "lookahead=0"), ("bound ahead", "look-ahead")):
        bounds = np.array([case[key] for case in cases if key in case])
        print(
            f"Gauss–Radau bound over the true error, {label}: under 1 in {np.sum(bounds < 1)} of "
            f"{len(bounds)}, least {bounds.min():.4f}, median {np.median(bounds):.2f}"
        )
    product, recycled, stops = (
        np.array([case["ratio"] for case in select(cases, group=group)])
        for group in ("product", "recycling", "error_rtol")
    )
    print(
        f"Predicted over true error of A_M v: within 2× in {within_two(product):.1%} of "
        f"{len(product)}, from {product.min():.2f} to {product.max():.2f}"
    )
    print(
        f"Recycled steps over plain steps: from {recycled.min():.3f} to {recycled.max():.3f} "
        f"on {len(recycled)} kernel matrices"
    )
    print(
        f"error_rtol: met in {np.mean(stops <= 1):.1%} of {len(stops)}, "
        f"with errors of {stops.min():.2g} to {stops.max():.2g} times the tolerance, "
        f"median {np.median(stops):.2g}. Not converged: {len(select(cases, group='unmet'))}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--half", choices=HALVES, default="reporting")
    cases = []
    for problem in problems(parser.parse_args().half):
        print(problem.name, file=sys.stderr)
        cases += measure(problem)
    report(cases)


if __name__ == "__main__":
    main()
