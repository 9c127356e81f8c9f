"""Slices at positions that the model computes, as after a search for the best boxes."""

import numpy as np
import pytest

from sdk import UserError
from sdk.frontends.tflite import import_bytes
from tests.frontends.tflite.compare import assert_matches
from tests.frontends.tflite.files import Sub, file_of
from tests.support.oracles import litert


def sliced(sub, x, begin, end, result, /, **masks):
    strides = sub.constant([1] * sub.tensors[begin].shape[0], "int32")
    options = {f"{name}_mask": bits for name, bits in masks.items()}
    return sub.op("STRIDED_SLICE", [x, begin, end, strides], result, "StridedSliceOptions", **options)


@pytest.mark.parametrize(
    ("masks", "shape"),
    [
        ({"shrink_axis": 3}, [5]),
        ({"shrink_axis": 2, "begin": 1, "end": 1}, [3, 5]),
        ({"shrink_axis": 1, "begin": 2, "end": 2}, [4, 5]),
        ({"shrink_axis": 2, "ellipsis": 1}, [3, 4]),
    ],
)
def test_single_indices_may_come_at_run_time(masks, shape):
    sub = Sub()
    x, begin = sub.input([3, 4, 5]), sub.input([2], "int32")
    end = sub.op("ADD", [begin, sub.constant([1, 1], "int32")])
    data = file_of(sub.returning(sliced(sub, x, begin, end, sub.tensor(shape), **masks)))
    whole = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    assert_matches(litert, data, [[whole, np.array(at, np.int32)] for at in ([0, 0], [2, 3], [-1, -4])])


def picked_boxes():
    sub = Sub()
    numbers = sub.constant(5, "int32"), sub.constant(0.5), sub.constant(0.1)
    results = [sub.tensor([5], "int32"), sub.tensor([], "int32")]
    sub.op("NON_MAX_SUPPRESSION_V4", [sub.input([40, 4]), sub.input([40]), *numbers], results)
    return sub, *results


def test_a_slice_to_the_number_of_boxes_is_refused_with_a_way_out():
    sub, indices, count = picked_boxes()
    end = sub.op("RESHAPE", [count, sub.constant([1], "int32")], sub.tensor([1], "int32"))
    found = sliced(sub, indices, sub.constant([0], "int32"), end, sub.like(indices))
    with pytest.raises(UserError, match=r"STRIDED_SLICE.*Return the whole tensor"):
        import_bytes(file_of(sub.returning(found)))


@pytest.mark.parametrize("has_count", [False, True])
def test_boxes_without_their_number_get_a_note(has_count):
    sub, *results = picked_boxes()
    notes = import_bytes(file_of(sub.returning(*results[: 1 + has_count]))).notes
    assert any("how many boxes" in note for note in notes) != has_count
