"""Control flow that depends on data."""

from collections.abc import Sequence
from dataclasses import dataclass

from sdk.ir import Array, Graph, Node, Op, TensorType, evaluate, require
from sdk.ops.indexing import SetItem

# A loop in the reference that runs longer than this is taken never to end.
MOST_ITERATIONS = 1_000_000


def _require_flag(flag: TensorType) -> None:
    require(flag.dtype == "bool" and flag.size == 1, f"the condition must be one bool, not {flag}")


def _require_types(values: Graph, types: tuple[TensorType, ...], role: str) -> None:
    wanted = tuple(param.type for param in values.params)
    require(wanted == types, f"{role} takes {', '.join(map(str, wanted))}")


@dataclass(frozen=True)
class If(Op):
    """Run the graph `then` on `inputs` if `flag`, a single bool, is true, and else the graph `otherwise`.

    The results of both graphs have the same types.
    """

    then: Graph
    otherwise: Graph

    def infer(self, flag: TensorType, *inputs: TensorType) -> tuple[TensorType, ...]:
        _require_flag(flag)
        _require_types(self.then, inputs, "the first branch")
        _require_types(self.otherwise, inputs, "the second branch")
        first, second = (tuple(r.type for r in branch.results) for branch in (self.then, self.otherwise))
        require(first == second, "the branches' results must have the same types")
        return first

    def compute(self, node: Node, flag: Array, *inputs: Array) -> tuple[Array, ...]:
        return tuple(evaluate(self.then if flag.item() else self.otherwise, inputs))


@dataclass(frozen=True)
class While(Op):
    """Pass `inputs` through the graph `body` for as long as the graph `condition` gives true for them.

    The results are their last values. `turns` is how often the body runs, if that is known. The device then
    counts them, and does not run the condition.
    """

    condition: Graph
    body: Graph
    turns: int | None = None

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        _require_types(self.condition, inputs, "the condition")
        _require_types(self.body, inputs, "the body")
        require(len(self.condition.results) == 1, "the condition must have one result")
        _require_flag(self.condition.results[0].type)
        require(tuple(r.type for r in self.body.results) == inputs, "the body must keep its inputs' types")
        return inputs

    def compute(self, node: Node, *inputs: Array) -> tuple[Array, ...]:
        body, iterations = InPlaceBody(self.body), 0
        values = [array.copy() if at in body.lists else array for at, array in enumerate(inputs)]
        while evaluate(self.condition, values)[0].item():
            results, iterations = evaluate(body.graph, values), iterations + 1
            body.set_items(results)
            values = results[: len(values)]
            require(iterations <= MOST_ITERATIONS, f"while: no end after {MOST_ITERATIONS:,} iterations")
        return tuple(values)


class InPlaceBody:
    """A loop's body for numpy, which would take quadratic time if each turn copied the lists that it fills.

    `lists` has the SetItem of each such variable, by its position. `graph` passes those variables on
    unchanged, and gives each one's index and item after its other results.
    """

    def __init__(self, body: Graph) -> None:
        self.lists = {
            at: node
            for at, (param, result) in enumerate(zip(body.params, body.results, strict=True))
            if (node := result.node) and isinstance(node.op, SetItem) and node.inputs[0] is param
            if len(body.users[param]) == len(body.users[result]) == 1
        }
        kept = [body.params[at] if at in self.lists else result for at, result in enumerate(body.results)]
        self.graph = Graph(
            body.params, [*kept, *(v for node in self.lists.values() for v in node.inputs[1:])]
        )

    def set_items(self, results: Sequence[Array]) -> None:
        """Finish a turn, given the results of `graph`. This writes to the lists among them."""
        rest = results[len(self.graph.params) :]
        for at, index, item in zip(self.lists, rest[::2], rest[1::2], strict=True):
            results[at][min(max(index.item(), 0), len(results[at]) - 1)] = item
