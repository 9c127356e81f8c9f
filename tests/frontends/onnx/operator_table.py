"""The table in docs/onnx.md. `python -m tests.frontends.onnx.operator_table` brings it up to date."""

import re
from collections import defaultdict

from sdk.frontends.onnx.table import TABLES
from tests.support.shared import REPOSITORY

PAGE = REPOSITORY / "docs" / "onnx.md"
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)
# The commonest limit is shown in brackets after the operator, and any other as a sentence.
_MUST_BE_KNOWN = re.compile(r"(?:The )?([\w' ]+) (?:is|are) known at compile time\.")


def table():
    lines, by_limits = ["| Kind | Operators |", "|---|---|"], defaultdict(list)
    for module in TABLES:
        names = []
        for operator, row in sorted(module.ROWS.items()):
            names.append(f"`{operator}`")
            for limit in re.findall(r"\S.*?\.(?= |$)", row.limits):
                if known := _MUST_BE_KNOWN.fullmatch(limit):
                    names[-1] += f" ({known[1].replace('the ', '')})"
                else:
                    by_limits[limit].append(f"`{operator}`")
        kind = module.__name__.rpartition(".")[2].replace("defined", "others").capitalize()
        lines.append(f"| {kind} | {', '.join(names)} |")
    sentences = defaultdict(list)
    for limit, operators in by_limits.items():
        sentences[", ".join(operators)].append(limit)
    limits = (f"- {operators}: {' '.join(each)}" for operators, each in sentences.items())
    return "\n".join([*lines, "", "Some have further limits:", "", *limits]) + "\n"


def current_page():
    return _GENERATED.sub(lambda _: table(), PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(current_page())
