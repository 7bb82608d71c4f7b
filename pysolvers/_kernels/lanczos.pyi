from pysolvers._types import Array

class LanczosSpace:
    def extend(
        self, alpha: Array, beta: Array, steps: int, eps: float, norm: float
    ) -> tuple[Array, Array]: ...

class PythonLanczos(LanczosSpace): ...
