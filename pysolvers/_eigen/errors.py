"""Errors for a pencil (A, B) that does not have the requested eigenvalues."""


def build_indefinite_mass_error() -> ValueError:
    return ValueError("B is not positive semi-definite: some vector has xᴴBx < 0")


def build_unbounded_error() -> ValueError:
    return ValueError(
        "no shift σ makes A − σB definite at that end of the spectrum. Either B is indefinite, or "
        "B is singular and has infinite eigenvalues there, as with Lagrange multipliers. For the "
        "finite eigenvalues, pass sigma."
    )


def build_mass_rank_error(k: int) -> ValueError:
    return ValueError(f"B is singular, and the problem has fewer than {k} finite eigenvalues")
