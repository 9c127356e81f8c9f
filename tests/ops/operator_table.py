"""The tables in docs/operators.md. `python -m tests.ops.operator_table` brings them up to date."""

import re
from collections import defaultdict

from sdk.frontends.tflite.table import ROWS, composed
from sdk.ir import run
from sdk.program.options import Options
from sdk.registry.plugins import Plugins
from tests.ops.cases import KINDS
from tests.ops.cases.case import QUANTISED
from tests.support.shared import REPOSITORY

PAGE = REPOSITORY / "docs" / "operators.md"
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)
_ORDER = ("int8", "int16", "uint8", "float32", "float16", "int32", "uint32", "int64", "bool")
_TRIES = 24


def _runs_on(npu, kind):
    """Whether the NPU takes all of one of the kind's first cases. A plain copy does not count."""

    def takes(case):
        graph = case.graph
        if any(map(npu.refuse, graph.nodes)) or not graph.nodes:
            return False
        is_copy = run(graph, case.samples[:1])[0][0].tobytes() == case.samples[0][0].tobytes()
        return not is_copy and not npu.review(graph)

    return kind.dtype in QUANTISED and any(takes(kind.case(seed)) for seed in range(_TRIES))


def _quoted(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def _by_types(heading, kinds):
    """A table with one row for all the operators that take the same types."""
    types, names = defaultdict(list), defaultdict(list)
    for kind in kinds:
        types[kind.name].append(_ORDER.index(kind.dtype))
    for name, positions in types.items():
        names[tuple(sorted(positions))].append(name)
    rows = (f"| {' '.join(_ORDER[at] for at in key)} | {_quoted(names[key])} |" for key in sorted(names))
    return [f"| {heading} | Operators |", "|---|---|", *rows]


def table():
    plugins = Plugins.load()
    with plugins.open_targets(plugins.find_board("corstone300"), Options()) as (npu, *_):
        on_npu = [kind for kind in KINDS if _runs_on(npu, kind)]
    listed = {kind.name for kind in KINDS}
    others = [row for row in ROWS if row.name not in listed and row not in composed.ROWS]
    lines = [
        *_by_types("Types on the CPU", KINDS),
        f"| Types that are not quantised | {_quoted(row.name for row in composed.ROWS)} |",
        "",
        *_by_types("Types on an Ethos-U55 or U65", on_npu),
        "",
        "[Models](models.md) and [the page on fused operators](fused-operators.md) describe the rest:",
        "",
        f"- Built-in: {_quoted({row.name for row in others if row.is_builtin})}",
        f"- Custom: {_quoted({row.name for row in others if not row.is_builtin})}",
    ]
    return "\n".join(lines) + "\n"


def current_page():
    return _GENERATED.sub(lambda _: table(), PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(current_page())
