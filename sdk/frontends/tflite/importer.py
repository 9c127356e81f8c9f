"""Import a .tflite file as a Model."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MappingProxyType

from sdk.errors import UserError
from sdk.frontends.advice import CHANGE_LAYER, CHECK_SHAPE, AdvisedError
from sdk.frontends.formats import HEAD_BYTES, read_file, unknown_format
from sdk.frontends.frontend import Frontend, ImportSettings, InputShapes
from sdk.frontends.inputs import GivenInputs
from sdk.frontends.load import load
from sdk.frontends.problems import check_arithmetic, with_advice
from sdk.frontends.tflite.file import IDENTIFIER, ModelFile
from sdk.frontends.tflite.flatbuffer import MalformedError
from sdk.frontends.tflite.frame import ImportContext, SubgraphRun, describe
from sdk.frontends.tflite.notes import dynamic_range_notes, numbering_notes, suppression_notes
from sdk.frontends.tflite.reader import parse
from sdk.frontends.tflite.rows import Row
from sdk.frontends.tflite.signatures import signature_of
from sdk.frontends.tflite.support import check_support, reachable
from sdk.frontends.tflite.table import ROWS
from sdk.frontends.tflite.tensors import allows, check_declared_limits, open_shape, type_of
from sdk.frontends.tflite.variables import Variables
from sdk.ir import Graph, TypeRuleError, Value, require
from sdk.ir.limits import check_file_size
from sdk.ir.model import LayerOutput, Model, SourceOperator
from sdk.ir.ports import PortNames

_NO_SHAPES: InputShapes = MappingProxyType({})


class TfliteFrontend(Frontend):
    """The operator mappings in `rows` add operators, or replace built-in ones."""

    name, suffix = "TFLite", ".tflite"

    def __init__(self, rows: Sequence[Row] = ()) -> None:
        self._rows = rows

    def recognises(self, head: bytes) -> bool:
        return head[4:8] == IDENTIFIER

    def read(self, path: Path, settings: ImportSettings) -> Model:
        return _import(read_file(path), settings, self._rows)


def import_model(path: Path, *, input_shapes: InputShapes = _NO_SHAPES, rows: Sequence[Row] = ()) -> Model:
    """Import the .tflite file at `path`. Whatever is wrong with the file is a UserError."""
    return load(path, ImportSettings(input_shapes), [TfliteFrontend(rows)])


def import_bytes(data: bytes, *, input_shapes: InputShapes = _NO_SHAPES, rows: Sequence[Row] = ()) -> Model:
    """Import a .tflite file that is in memory, with the options of `import_model`."""
    if not TfliteFrontend().recognises(data):
        raise unknown_format(data[:HEAD_BYTES], [TfliteFrontend()])
    return _import(data, ImportSettings(input_shapes), rows)


def _import(data: bytes, settings: ImportSettings, rows: Sequence[Row]) -> Model:
    check_file_size(len(data))
    try:
        file = parse(data, checks_limits=not settings.shapes)
    except MalformedError as problem:
        raise UserError(
            f"the file is cut short or damaged: {problem}. Download or convert the model again."
        ) from None
    table = {row.name: row for row in (*ROWS, *rows)}
    check_support(file, table)
    main = file.subgraphs[0]
    names = [main.tensors[index].name for index in main.inputs]
    given = GivenInputs.of(settings, PortNames.of("input", len(names), names, signature_of(file).inputs))
    try:
        graph, results = _graph(file, table, given)
        check_arithmetic(graph, partial(describe, 0, main))
    except TypeRuleError as problem:
        raise with_advice(problem, _advice(problem, file, table, given)) from None
    operators = [
        SourceOperator(
            index, operator.name, main.tensors[operator.outputs[0]].name if operator.outputs else ""
        )
        for index, operator in enumerate(main.operators)
    ]
    return Model(
        graph,
        operators,
        hashlib.sha256(data).hexdigest(),
        results,
        notes=[
            *dynamic_range_notes([file.subgraphs[index] for index in reachable(file)]),
            *numbering_notes(graph),
            *suppression_notes(graph),
        ],
        reshaped=lambda shapes: _graph(file, table, given.with_shapes(dict(enumerate(shapes))))[0],
    )


def _advice(problem: TypeRuleError, file: ModelFile, rows: dict[str, Row], given: GivenInputs) -> str:
    """Blame --input-shape only if the problem is not there with the shapes that the file stores."""
    if isinstance(problem, AdvisedError):
        return problem.advice
    main = file.subgraphs[0]
    tensors = [main.tensors[index] for index in main.inputs]
    if not given.shapes:
        # An open first size is taken for a batch of 1, but an only axis is more often a signal's length.
        signals = [at for at, each in enumerate(tensors) if open_shape(each) == (-1,)]
        return f"Give the input's length as --input-shape input_{signals[0]}=N." if signals else CHANGE_LAYER
    try:
        as_stored = given.with_shapes({at: each.shape for at, each in enumerate(tensors)})
        check_arithmetic(_graph(file, rows, as_stored)[0], partial(describe, 0, main))
    except UserError as stored:
        # What is stored for an open size is a placeholder, which may cause a problem of its own.
        if str(stored) == str(problem) or not any(-1 in open_shape(tensor)[1:] for tensor in tensors):
            return CHANGE_LAYER
    return CHECK_SHAPE


def _graph(file: ModelFile, rows: dict[str, Row], given: GivenInputs) -> tuple[Graph, list[LayerOutput]]:
    main = file.subgraphs[0]
    require(main.outputs, "the model has no outputs")
    tensors = [main.tensors[index] for index in main.inputs]
    params = [
        Value(type_of(tensor, given.shape(at, tensor.name, open_shape(tensor))), tensor.name)
        for at, tensor in enumerate(tensors)
    ]
    as_converted = all(
        allows(open_shape(tensor), param.shape) for tensor, param in zip(tensors, params, strict=True)
    )
    if as_converted:
        check_declared_limits(main.tensors)
    variables = Variables()
    frame = SubgraphRun(ImportContext(file, rows, checks_shapes=as_converted), variables)
    outputs = frame.run_main([given.argument(at, param) for at, param in enumerate(params)])
    variables.check_assigned(params, outputs)
    graph, copies = variables.close(params, outputs, [main.tensors[index].name for index in main.outputs])
    # A tensor that is written in parts is the result of the operator that completes it.
    writers = {
        index: (number, port)
        for number, operator in enumerate(main.operators)
        for port, index in enumerate(operator.outputs)
    }
    return replace(graph, signature=signature_of(file)), [
        LayerOutput(number, port, main.tensors[index].name, copies.get(value, value))
        for index, (number, port) in sorted(writers.items(), key=lambda item: item[1])
        if isinstance(value := frame.values.get(index), Value)
    ]
