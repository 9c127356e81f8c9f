"""The part of a layer's name that a person would recognise."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile

_ROOM, _MORE_SCOPES = 48, 4
# TensorFlow and JAX add these scopes, and no author of a model has chosen them.
_PLUMBING = re.compile(r"\b((Stateful)?PartitionedCall|jit\(\w*\))/")
_MEANINGLESS = re.compile(r"(Identity|(Stateful)?PartitionedCall|[^\W\d])?[\W\d_]*")
# TensorFlow's names for the work of these operators. For the others it is their own first word.
_WORK = {
    "FULLY_CONNECTED": ("matmul", "dot_general", "einsum", "biasadd"),
    "BATCH_MATMUL": ("matmul", "dot_general", "einsum"),
    "TRANSPOSE_CONV": ("conv",),
    "": ("conv", "depthwise", "matmul"),
}


def short_names(layers: Iterable[tuple[str, str]]) -> list[str]:
    """Shorten the names of a model's layers, given as (operator, name), so that they stay distinct."""
    layers = list(layers)
    uses = Counter(part for _, name in layers for part in set(name.split(";")))
    forms = {name: _forms(name, _own_part(op, name, uses)) for op, name in layers}
    chosen = {name: next(each) for name, each in forms.items()}
    while True:
        counts = Counter(chosen.values())
        alike = (name for name, short in chosen.items() if counts[short] > 1)
        if not (longer := {name: form for name in alike if (form := next(forms[name], None))}):
            return [chosen[name] for _, name in layers]
        chosen |= longer


def short_name(name: str) -> str:
    """Shorten a name that stands alone."""
    return short_names([("", name)])[0]


def layer_title(op: str, short: str) -> str:
    """Name a layer where its operator is not shown. A name that tells nothing gets the operator's too."""
    return f"{op} {short}".rstrip() if _MEANINGLESS.fullmatch(short.rpartition("/")[2]) else short


def _own_part(op: str, name: str, uses: Counter[str]) -> str:
    """Choose among the names that a converter has joined with semicolons.

    They are those of the layers that it fused, the last one first, and of constants. A constant that it has
    shared between layers has the name of a stranger, which is then in many of the model's names.
    """
    parts = [part for part in name.split(";") if part] or [name]
    if any(part.endswith(f"/{parts[0]}") for part in parts):  # An inlined function repeats it without scopes.
        del parts[0]
    work = _WORK.get(op, (op.partition("_")[0].lower(),))

    def rank(part: str) -> tuple[bool, bool, int, int]:
        does_the_work = part.rpartition("/")[2].lower().startswith(work)
        kinship = sum(takewhile(bool, map(str.__eq__, part.split("/"), parts[0].split("/"))))
        return "/" in part, does_the_work, -uses[part] * does_the_work, kinship

    return max(reversed(parts), key=rank)


def _forms(name: str, own: str) -> Iterator[str]:
    """Yield ever longer forms. The start goes first, since that is what layers have in common."""
    plain = _PLUMBING.sub("", own) if len(own) > _ROOM else own
    yield (shortest := _ending(plain))
    starts = [slash.start() for slash in re.finditer("/", plain[: -len(shortest)]) if slash.start()]
    yield from (f"...{plain[start:]}" for start in reversed(starts[-_MORE_SCOPES:]))
    yield plain
    if not name.endswith(own):  # A converter makes a name unique at its very end.
        yield f"{shortest};{name.rpartition(';')[2].rpartition('/')[2]}"
    yield name


def _ending(name: str) -> str:
    """Cut a long name to its end, and only between words. Return nothing for one endless word."""
    if len(name) <= _ROOM:
        return name
    # The last scope names the operation, so the layer's own name is the one before it.
    start = max(name.rfind("/", 0, max(name.rfind("/"), 0)), 0)
    if len(name) - start <= 2 * _ROOM:
        start = min(start, name.find("/", len(name) - _ROOM - 1) % len(name))
    elif boundary := re.compile(r"[\W_](?=.)").search(name, len(name) - _ROOM - 1):
        start = boundary.start()
    else:
        return ""
    return f"...{name[start:]}" if start > len("...") else name
