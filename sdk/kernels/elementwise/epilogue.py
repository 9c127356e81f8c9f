"""The elementwise operators that a kernel applies to each of its results before storing it."""

from dataclasses import dataclass

from sdk import ops
from sdk.c.index import Index, LoopCounter
from sdk.c.nest import Nest
from sdk.c.syntax import c_block, c_type
from sdk.ir import Array, Call, Graph, Node, Value
from sdk.ir.rewrite import extract
from sdk.kernels.elementwise.elements import Elements
from sdk.kernels.elementwise.primitives import is_loopable, primitives
from sdk.kernels.elementwise.scalar import ScalarExpression


@dataclass(frozen=True)
class Epilogue:
    """The elementwise operators that are fused after a kernel, which applies them to each result it stores.

    `function` takes the kernel's result and then `operands`. It has no nodes if nothing was fused.
    The kernel reads `reads`, needs `support`, and writes the fused node's result as `output`.
    """

    function: Graph
    operands: tuple[Value, ...]

    @staticmethod
    def split(node: Node) -> tuple[Node, "Epilogue"]:
        """Split a node or fused group into the member that has a kernel of its own, and what follows it."""
        if not isinstance(node.op, Call):
            param = Value(node.output.type)
            return node, Epilogue(Graph([param], [param]), ())
        function = node.op.function
        outer = dict(zip(function.params, node.inputs, strict=True))
        (anchor,) = (inner for inner in function.nodes if not is_loopable(inner))
        rest = [inner for inner in function.nodes if inner is not anchor]
        params = list(dict.fromkeys(value for inner in rest for value in inner.inputs if value in outer))
        epilogue = Epilogue(
            extract(rest, [anchor.output, *params], function.results), tuple(outer[p] for p in params)
        )
        return anchor.with_inputs([outer.get(value, value) for value in anchor.inputs]), epilogue

    @property
    def is_empty(self) -> bool:
        return all(isinstance(node.op, ops.Reshape) for node in self.function.nodes)

    @property
    def reads(self) -> dict[str, Value | Array]:
        return self._generate()[0].reads

    @property
    def support(self) -> tuple[str, ...]:
        return tuple(self._generate()[0].support)

    def store(self, value: str, index: str) -> list[str]:
        """Return statements that finish the kernel's result `value`, and store it as element `index`."""
        if self.is_empty:
            return [f"output[{index}] = {value};"]
        elements, result = self._generate()
        first = self.function.params[0]
        statements = [
            f"const {c_type(first.dtype)} element = {value};",
            f"const int32_t element_index = {index};",
            elements.nest.text(f"output[element_index] = {result};"),
        ]
        return [c_block("", statements)]

    def _generate(self) -> tuple[Elements, ScalarExpression]:
        function = primitives(self.function)
        first, *params = function.params
        elements = Elements(Nest({}), dict(zip(params, self.operands, strict=True)), prefix="fused_")
        index = Index.of(LoopCounter("element_index", first.type.size))
        elements.nest.known[first, index] = ScalarExpression("element")
        return elements, elements.get(function.results[0], index)
