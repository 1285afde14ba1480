"""What passes between the steps of a pipeline: one matrix of numbers, or a table's separate columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.io.onnx.graph import Graph


class TextInMatrixError(ValueError):
    """A step wants a column of text, and its input is a matrix of numbers."""


@dataclass(frozen=True)
class Numbers:
    """A tensor of the graph's real type, with a row for each point."""

    graph: Graph
    name: str

    def numbers(self) -> str:
        return self.name

    def text(self, position: int) -> str:
        raise TextInMatrixError("A step takes a column of text, so each column must be an input of its own.")

    def select(self, positions: Sequence[int]) -> "Numbers":
        return Numbers(self.graph, self.graph("Gather", self.name, np.array(positions, np.int64), axis=1))


@dataclass(frozen=True)
class Table:
    """Columns whose types follow from their use. Each is a function from "is it text?" to its tensor."""

    graph: Graph
    columns: Sequence[Callable[[bool], str]]

    def numbers(self) -> str:
        return self.graph("Concat", *(self.graph.cast(column(False)) for column in self.columns), axis=1)

    def text(self, position: int) -> str:
        return self.columns[position](True)

    def select(self, positions: Sequence[int]) -> "Table":
        return Table(self.graph, [self.columns[position] for position in positions])


Columns = Numbers | Table


def literal(value: Any) -> Any:
    """Text as a constant, since a plain string is the name of a result."""
    return np.array(value, object)
