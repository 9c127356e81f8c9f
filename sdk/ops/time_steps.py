"""Running a recurrent layer over a sequence, step by step or as a loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sdk.ir import Graph, Value, constant
from sdk.ir.limits import check_unrolled_count
from sdk.ops.control import While
from sdk.ops.elementwise import scalar_like
from sdk.ops.indexing import SetItem
from sdk.ops.logic import Less
from sdk.ops.movement import BroadcastTo, Concat, Gather, StridedSlice, reshaped

PROJECTED_BYTES = 1280
_MOST_STEPS_TOGETHER = 8
MOST_UNROLLED_STEPS = 32  # A longer sequence becomes a loop, so that its code does not grow.


@dataclass(frozen=True)
class Recurrence:
    """A recurrent layer, as two functions that build it. Its first state, [batch, units], is its output.

    `project` multiplies rows of the input by the input weights. `step` takes one time step of that product
    and the states, and gives the new states. The product has `gates` times the bytes of the last state.
    A loop needs all the `weights` that the functions use to be constants.
    """

    project: Callable[[Value], Value]
    step: Callable[[Value, Sequence[Value]], Sequence[Value]]
    weights: Sequence[Value]
    gates: int
    projected_bytes: int = PROJECTED_BYTES

    def over(self, rows: Value, states: Sequence[Value], unrolled: bool = False) -> Sequence[Value]:
        """Return the output of every step and then the last states. `rows` is [time * batch, features]."""
        is_long = rows.shape[0] // states[0].shape[0] > MOST_UNROLLED_STEPS
        if is_long and not unrolled and all(value.is_constant for value in self.weights):
            return self._looped(rows, states)
        return self._unrolled(rows, states)

    def _steps_together(self, states: Sequence[Value]) -> int:
        """Return how many steps share one product with the input weights, which is quicker but takes RAM."""
        return min(
            max(self.projected_bytes // (self.gates * states[-1].type.nbytes), 1), _MOST_STEPS_TOGETHER
        )

    def _unrolled(self, rows: Value, states: Sequence[Value]) -> Sequence[Value]:
        batch = states[0].shape[0]
        check_unrolled_count(rows.shape[0] // batch)
        together, history = batch * self._steps_together(states), []
        for start in range(0, rows.shape[0], together):
            projected = self.project(_rows(rows, start, together))
            for row in range(0, projected.shape[0], batch):
                states = self.step(_rows(projected, row, batch), states)
                history.append(states[0])
        return Concat(0)(*history) if len(history) > 1 else history[0], *states

    def _looped(self, rows: Value, states: Sequence[Value]) -> Sequence[Value]:
        """Build a loop that takes a few steps per turn."""
        batch, units = states[0].shape
        steps = rows.shape[0] // batch
        turns = steps // max(n for n in range(1, self._steps_together(states) + 1) if steps % n == 0)
        groups = reshaped(rows, (turns, -1, rows.shape[1]))
        blank = BroadcastTo((*groups.shape[:2], units))(scalar_like(0, states[0]))
        initial = constant(0, "int32"), groups, blank, *states
        turn, groups, outputs, *states = params = [Value(value.type) for value in initial]
        part, *states = self._unrolled(Gather()(groups, turn), states)
        body = Graph(params, [turn + 1, groups, SetItem()(outputs, turn, part), *states])
        condition = Graph(params, [Less()(turn, constant(turns, "int32"))])
        outputs, *states = While(condition, body, turns).apply(*initial)[2:]
        return reshaped(outputs, (rows.shape[0], units)), *states


def _rows(x: Value, start: int, count: int) -> Value:
    return x if count >= x.shape[0] else StridedSlice.along(0, start, start + count)(x)
