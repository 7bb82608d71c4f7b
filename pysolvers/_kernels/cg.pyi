import enum

from pysolvers._types import Array

class Event(enum.IntEnum):
    RUNNING = 0
    TARGET = 1
    FLAT = 2
    BREAKDOWN = 3
    IDLE = 4

class CGSpace:
    @property
    def width(self) -> int: ...
    def __init__(self, width: int) -> None: ...
    def start(self, column: int, residual: Array) -> float: ...
    def aim(self, column: int, target: float, flatness: float) -> None: ...
    def run(self, steps: int) -> list[tuple[int, Array]]: ...

class PythonCG(CGSpace): ...
