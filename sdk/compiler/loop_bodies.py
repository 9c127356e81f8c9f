"""Have a loop's body compute each variable's next value where the variable is, so that it needs no copy."""

from collections.abc import Sequence

from sdk.ir import Graph, Node, Value
from sdk.program import Block, Buffer, Step, steps_in
from sdk.program.walk import WalkState


def with_counters_last(body: Graph) -> Graph:
    """Step the counters after all else, since their old values are then no longer needed."""

    def is_counter(node: Node) -> bool:
        is_final = all(value.type.size == 1 and body.users[value] == [None] for value in node.outputs)
        return is_final and not any(value.node for value in node.inputs)

    copies: dict[Value, Value] = {}
    for node in sorted(body.nodes, key=is_counter):
        node.copy_into(copies)
    return Graph(body.params, [copies.get(value, value) for value in body.results])


def update_variables_in_place(
    body: Block, results: Sequence[Value], variables: Sequence[Buffer], walk: WalkState
) -> None:
    """Put the buffer of each result inside its variable's, unless a step would then spoil the old value."""
    steps = list(steps_in(body))
    if len(steps) != len(body):  # With control flow inside, the steps are not in the order in which they run.
        return
    buffers = [walk.buffers.get(result) for result in results]
    taken = {variable.locate()[0] for variable in variables}
    passed_on = {buffer.locate()[0] for buffer in buffers if buffer}
    for new, old in zip(buffers, variables, strict=True):
        if new is None or new.parent or new in taken or new.size != old.size or old.locate()[0] in passed_on:
            continue
        can_move = new.pool == old.pool or (new.pool == "scratch" and new not in walk.bound_to_scratch)
        if can_move and new.align <= old.align and _may_replace(new, old, steps):
            new.parent, new.pool = old, old.pool
            walk.bound_to_scratch.add(old)


def _may_replace(new: Buffer, old: Buffer, steps: Sequence[Step]) -> bool:
    """Return whether the old value is done with by the step that starts on the new one."""

    def parts(whole: Buffer, step: Step) -> list[Buffer]:
        return [buffer for buffer in step.buffers if buffer.meets(whole)]

    first = next((at for at, step in enumerate(steps) if parts(new, step)), None)
    if first is None or any(parts(old, step) for step in steps[first + 1 :]):
        return False
    step = steps[first]
    return not parts(old, step) or (
        parts(old, step) == [old] and parts(new, step) == [new] and step.overlaps.get((new, old), 1) <= 0
    )
