"""The kernel for non-maximum suppression of decoded boxes."""

from sdk.api import Buffer, Lowering, Node, TensorType, ops, templates
from sdk.api.kernels import c_literal, helpers

from .detection import BOX_OVERLAP

_HEAP = """\
/* Puts a box into the heap's free place `hole`, or above it. The highest score is on top. */
SDK_CODE(lift_box)
static void lift_box(int32_t *heap, int32_t hole, int32_t box, const float *scores)
{
    for (; hole > 0 && scores[heap[(hole - 1) / 2]] < scores[box]; hole = (hole - 1) / 2) {
        heap[hole] = heap[(hole - 1) / 2];
    }
    heap[hole] = box;
}

/* Takes the top box from a heap, which then has `size` left. */
SDK_CODE(pop_box)
static int32_t pop_box(int32_t *heap, int32_t size, const float *scores)
{
    const int32_t best = heap[0], last = heap[size];
    int32_t hole = 0;
    for (int32_t child = 1; child < size; child = 2 * hole + 1) {
        child += child + 1 < size && scores[heap[child + 1]] >= scores[heap[child]];
        heap[hole] = heap[child];
        hole = child;
    }
    lift_box(heap, hole, last, scores);
    return best;
}"""


def lower_suppression(node: Node, lowering: Lowering) -> None:
    op, (boxes, scores, overlap, least) = node.op, node.inputs
    assert isinstance(op, ops.NonMaxSuppression)
    per_box = TensorType(scores.shape, "int32")
    scratch = {"heap": per_box, "compared": per_box, "kept": TensorType((op.count, 4), "float32")}
    if op.sigma:
        scratch["lowered"] = scores.type
    template = templates(__package__).get_template("suppression.c.j2")
    lowering.emit(
        op.name,
        template.render(op=op, boxes=scores.type.size, literal=c_literal).strip(),
        {"boxes": boxes, "scores": scores, "most_overlap": overlap, "least": least},
        {
            **dict(zip(("indices", "confidences", "total"), node.outputs, strict=True)),
            **{name: Buffer.holding(type_) for name, type_ in scratch.items()},
        },
        support=(*helpers.MATH_H, *helpers.STRING_H, BOX_OVERLAP, _HEAP),
    )
