"""Local rewrites that leave less to do. Integer results stay exactly the same."""

from collections.abc import Sequence

from sdk.ir import Graph, Node, Op, Value
from sdk.ir.graph import as_tuple
from sdk.ir.patterns import Match, is_op
from sdk.ir.rewrite import Replacement
from sdk.ir.rules import Rule, apply_rules, made_since, rule
from sdk.passes.context import PassContext
from sdk.passes.fold_constants import folded
from sdk.passes.simplify import dilation, elementwise, energies, layers, movement, shuffles, spectra
from sdk.passes.simplify.saturation import without_idle_saturation

_any_op = is_op(Op, ...)


@rule(_any_op)
def _fold(match: Match) -> Sequence[Value] | None:
    return folded(match.node(_any_op))


RULES = (
    *movement.CONCRETE_RULES,
    _fold,
    *movement.RULES,
    *shuffles.RULES,
    *elementwise.RULES,
    *layers.RULES,
    *dilation.RULES,
    *spectra.RULES,
    *energies.RULES,
)


def simplify(graph: Graph, context: PassContext, further: Sequence[Rule] = ()) -> Graph:
    rules = [_on_no_worse_target(each, context) for each in (*further, *RULES)]
    graph = apply_rules(graph, rules)
    relaxed = without_idle_saturation(graph)
    return graph if relaxed is graph else apply_rules(relaxed, rules)


def _on_no_worse_target(rule_: Rule, context: PassContext) -> Rule:
    """Restrict a rule, so that no node that it changes loses its target, such as the NPU."""

    def checked(match: Match) -> Replacement:
        first_new = Node.next_serial()
        replacement = rule_.replace(match)
        if replacement is None:
            return None
        before = {type(node.op): node for node in match.nodes}
        changed = (node for node in made_since(first_new, as_tuple(replacement)) if type(node.op) in before)
        return (
            replacement
            if all(context.runs_as_well(node, before[type(node.op)]) for node in changed)
            else None
        )

    return Rule(rule_.pattern, checked)
