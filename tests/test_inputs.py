"""Every form of an input gives one answer, and every bad input an error that names it."""

import copy

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import T, T_values, dense, every_form, normal
from scipy.sparse.linalg import LinearOperator

import pysolvers as ps


def rebuilt(A, pick, values=None, index=np.int32):
    """A CSR array that lists the entries of each row of A as `pick` does."""
    rows = [pick(np.arange(*A.indptr[i : i + 2])) for i in range(A.shape[0])]
    taken, starts = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    matrix = sp.csr_array(((A.data if values is None else values)[taken], A.indices[taken], starts))
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    return matrix


def stored_zeros(A, _):
    A = A + sp.eye_array(A.shape[0], k=5)
    A.data[A.data == 1] = 0
    return A


def read_only(A, _):
    array = A.toarray()
    array.flags.writeable = False
    return array


def mapped(A, folder):
    np.save(folder / "A.npy", A.toarray())
    return np.load(folder / "A.npy", mmap_mode="r")


def from_file(A, folder):
    scipy.io.mmwrite(folder / "A.mtx", A)
    return scipy.io.mmread(folder / "A.mtx", spmatrix=True)


def unaligned(A, _):
    array = np.zeros(A.shape[0] ** 2 * 8 + 1, np.uint8)[1:].view(float).reshape(A.shape)
    array[:] = A.toarray()
    return array


def operator(matvec):
    def make(A, _):
        buffer, kept = np.empty(A.shape[0]), []
        return LinearOperator(A.shape, lambda v: matvec(A, v, buffer, kept), dtype=float)

    return make


def reusing(A, v, buffer, kept):
    buffer[:] = A @ v
    return buffer


def overwriting(A, v, buffer, kept):
    v[:] = A @ v
    return v


def keeping(A, v, buffer, kept):
    assert all((held == original).all() for held, original in kept[-3:])
    kept.append((v, v.copy()))
    return A @ v


KINDS = [
    f"{name}_{kind}"
    for name in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")
    for kind in ("array", "matrix")
]
FORMS = {kind: lambda A, _, kind=kind: getattr(sp, kind)(A) for kind in KINDS} | {
    "64-bit": lambda A, _: rebuilt(A, lambda row: row, index=np.int64),
    "unsorted": lambda A, _: rebuilt(A, lambda row: row[::-1]),
    "duplicates": lambda A, _: rebuilt(A, lambda row: np.tile(row, 2), A.data / 2),
    "stored zeros": stored_zeros,
    "sparse integers": lambda A, _: A.astype(np.int8),
    "blocks": lambda A, _: A.tobsr((2, 2)),
    "lists": lambda A, _: A.toarray().tolist(),
    "fortran": lambda A, _: np.asfortranarray(A.toarray()),
    "strided": lambda A, _: np.kron(A.toarray(), np.ones((2, 2)))[::2, ::-2][:, ::-1],
    "big-endian": lambda A, _: A.toarray().astype(">f8"),
    "np.matrix": lambda A, _: A.toarray().view(np.matrix),
    "integers": lambda A, _: A.toarray().astype(int),
    "read-only": read_only,
    "mapped": mapped,
    "file": from_file,
    "unaligned": unaligned,
    "column output": operator(lambda A, v, *_: (A @ v).reshape(-1, 1)),
    "reused buffer": operator(reusing),
    "own argument": operator(overwriting),
    "keeps vectors": operator(keeping),
}


def arrays_of(A):
    parts = {"": A} if isinstance(A, np.ndarray) else getattr(A, "__dict__", {})
    return {name: part.copy() for name, part in parts.items() if isinstance(part, np.ndarray)}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("n", [10, 400])
def test_forms_of_a_matrix(name, n, tmp_path, rng):
    A, b, x0 = FORMS[name](T(n), tmp_path), normal(rng, n), np.ones(n)
    before = arrays_of(A)
    b.flags.writeable = x0.flags.writeable = False
    sol, eig = ps.solve(A, b, x0), ps.eigenpair(A, "largest", v0=b)
    exact = np.linalg.solve(dense(T(n)), b)
    assert_allclose(sol.x, exact, atol=1e-7 * abs(exact).max())
    assert sol.posterior().error_norm < 1e-6 * np.linalg.norm(exact)
    assert_allclose([eig.value, eig.jvp(A)[0], eig.vjp(1).contract(A)], T_values(n)[-1])
    for part, original in before.items():
        assert_array_equal(arrays_of(A)[part], original)


@pytest.mark.parametrize("name", FORMS)
def test_forms_of_a_preconditioner_and_a_mass_matrix(name, tmp_path, rng):
    A, b = FORMS[name](T(10), tmp_path), normal(rng, 10)
    assert_allclose(ps.cg(np.linalg.inv(dense(T(10))), b, M=A, maxiter=1)[0], T(10) @ b)
    assert_allclose(ps.eigenpairs(np.eye(10), 2, B=A).values, 1 / T_values(10)[:-3:-1])


@pytest.mark.parametrize(
    "b",
    [
        [1, 0, 0, 1],
        np.array([True, False, False, True]),
        np.array([1, 0, 0, 1], ">f4"),
        np.array([1, 0, 0, 1], np.float16),
        np.array([1.0, 9, 0, 9, 0, 9, 1])[::2],
        np.array([[1.0], [0], [0], [1]]).view(np.matrix),
        sp.csr_array([[1.0], [0], [0], [1]]),
    ],
)
def test_forms_of_a_vector(b):
    x = ps.solve(T(4), b).x
    assert x.dtype == np.float64
    assert_allclose(x.ravel(), 1)


def test_results_share_no_memory_with_inputs():
    b, x0 = np.array([1.0, 0, 0, 1]), np.ones(4)
    for x in (ps.solve(T(4), b, x0).x, ps.cg(T(4), b, x0)[0], ps.cg(np.eye(4), b, "Mb")[0]):
        assert not np.shares_memory(x, b)
        assert not np.shares_memory(x, x0)


def test_empty_rows():
    A = sp.block_diag([T(500), sp.csr_array((9, 9))], "csr")
    assert ps.solve(A, np.r_[np.ones(500), np.zeros(9)]).converged
    assert abs(ps.eigenpair(A).value) < 1e-14


CALLS = {
    "solve": lambda A: ps.solve(A, np.arange(1, A.shape[0] + 1)),
    "cg": lambda A: ps.cg(A, np.arange(1, A.shape[0] + 1)),
    "observe": lambda A: ps.observe(A, np.arange(1, A.shape[0] + 1)),
    "eigenpair": ps.eigenpair,
    "eigenpairs": lambda A: ps.eigenpairs(A, 2),
    "lanczos": lambda A: ps.lanczos(A, np.arange(1, A.shape[0] + 1), 2),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@every_call
@every_form
@pytest.mark.parametrize(
    "A",
    [np.array([[2.0, 3], [0, 2]]), sp.triu(T(10)), sp.triu(T(900)), np.array([[2, 1j], [1j, 2]])],
)
def test_asymmetry_is_refused(call, form, A):
    with pytest.raises(ValueError, match="A is not symmetric"):
        call(form(A))


@every_call
@every_form
def test_rounding_asymmetry_is_accepted(call, form, dtype, rng):
    X = np.linalg.qr(normal(rng, (120, 120), dtype)).Q
    A = X @ np.diag(np.linspace(1, 9, 120, dtype=dtype)) @ X.conj().T
    assert (A != A.conj().T).any()
    assert call(form(A)) is not None


@every_form
@pytest.mark.parametrize("n", [20, 300])
def test_single_precision_asymmetry_in_a_double_matrix(form, n, rng):
    A = dense(T(n)) * (1 + 1e-8 * normal(rng, (n, n)))
    assert ps.solve(form(A), np.ones(n)).converged
    one = ps.eigenpair(form(A), "largest", strict=False)
    two = ps.eigenpairs(form(A), 2, "largest", strict=False)
    assert_allclose([*two.values, one.value], T_values(n)[[-2, -1, -1]], rtol=1e-7)
    assert two.converged
    assert one.converged
    assert max(one.matvecs, two.matvecs) < 50 * n


@every_call
@every_form
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(("n", "place"), [(5, (1, 1)), (5, (1, 2)), (400, (399, 398))])
def test_a_matrix_that_is_not_finite(call, form, bad, n, place):
    A = dense(T(n))
    A[place] = bad
    with (
        pytest.raises(ValueError, match="A contains NaN or infinity"),
        np.errstate(invalid="ignore"),
    ):
        call(form(A))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"b": [1, np.nan, 1]}, "b contains NaN"),
        ({"x0": [1, np.inf, 1]}, "x0 contains NaN"),
        ({"M": np.diag([1, np.nan, 1])}, "M contains NaN"),
        (
            {"M": LinearOperator((3, 3), lambda v: v * np.nan, dtype=float)},
            "operator M contains NaN",
        ),
        ({"A": LinearOperator((3, 3), lambda v: v * 1j, dtype=float)}, "complex values"),
        ({"A": lambda v: v}, "A is a function"),
        ({"A": np.ones((3, 2))}, "A must be square"),
        ({"A": np.ones(3)}, "A has shape"),
        ({"A": np.ones((0, 0))}, "not empty"),
        ({"A": [[1, 2], [3]]}, "A is not a rectangular"),
        ({"A": np.eye(3, dtype=object)}, "A has dtype object"),
        ({"b": np.ones(4)}, "b has shape"),
        ({"b": np.ma.masked_equal([1, 2, 3], 2)}, "masked"),
        ({"x0": np.ones((3, 2))}, "x0 has shape"),
        ({"rtol": -1}, "rtol must be"),
        ({"atol": np.nan}, "atol must be"),
        ({"maxiter": 2.5}, "maxiter must be an integer"),
    ],
)
@pytest.mark.parametrize("function", [ps.solve, ps.cg])
def test_bad_arguments_are_named(function, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function(**{"A": T(3), "b": np.ones(3), **options})


@every_call
@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("index", [-1, 400, 2**31 - 1])
def test_corrupt_indices_do_not_crash(call, kind, index):
    A = T(400).asformat(kind)
    broken = [copy.deepcopy(A), copy.deepcopy(A)]
    (broken[0].col if kind == "coo" else broken[0].indices)[7] = index
    (broken[1].row if kind == "coo" else broken[1].indptr)[7] = index
    for matrix in broken:
        with pytest.raises(ValueError, match="out of bounds"):
            call(matrix)
