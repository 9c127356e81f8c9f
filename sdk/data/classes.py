"""Give each named class its number."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sdk.data.dataset import DataSet, Reading, unreadable
from sdk.errors import UserError

_MOST_SHOWN = 12
_OTHERS = "*"  # In --class-names, this is the class of all that is not listed.


def named(data: DataSet, labels: Callable[[], Iterable[str]], reading: Reading) -> DataSet:
    """Return the data with numbered labels, given the name of each example's class."""

    def composed() -> Iterator[str]:  # macOS stores an accent apart from its letter.
        return (unicodedata.normalize("NFC", name) for name in labels())

    found, names, notes = sorted(set(composed())), given_names(reading), list(data.notes)
    if not (set(found) <= set(names) or _OTHERS in names) and all(name.isdecimal() for name in found):
        numbers = {name: int(name) for name in found}
    else:
        if not names:
            _refuse_misspelt(found)
            names = found
            notes.append(f"Classes are in alphabetical order: {listed(found)}. --class-names sets another.")
        numbers = {name: number for number, name in enumerate(names)}
        if missing := [name for name in found if name not in numbers]:
            if _OTHERS not in numbers:
                raise UserError(
                    f"The data has classes that --class-names lacks: {listed(missing)}. List them all, or if "
                    f"the model has a class for anything else, name that {_OTHERS}."
                )
            numbers |= dict.fromkeys(missing, numbers[_OTHERS])
            notes.append(f"The class {_OTHERS} stands for {listed(missing)}.")
    return replace(
        data, labels=lambda: (np.array(numbers[name]) for name in composed()), notes=notes, class_names=names
    )


def _refuse_misspelt(names: Sequence[str]) -> None:
    """Refuse two spellings of one word, which would move the number of every later class."""
    seen: dict[str, str] = {}
    for name in names:
        word = unicodedata.normalize("NFKC", name).casefold().strip(" .")
        if len(word) > 1 and seen.setdefault(word, name) != name:  # The classes a and A may well differ.
            raise UserError(
                f"The data has both the classes {seen[word]!r} and {name!r}. "
                "Spell them alike, or if they differ list all classes with --class-names."
            )


def given_names(reading: Reading) -> list[str]:
    """Return the names that --class-names gives, as a list, with commas, or in a file."""
    given = reading.class_names
    if isinstance(given, str) and "," in given:
        given = given.split(",")
    elif isinstance(given, str | Path):
        path = Path(given)
        try:
            given = path.read_text("utf-8-sig").strip().splitlines()
        except OSError as error:
            raise unreadable(path, error) from None
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text. Save it so, with one class on each line.") from None
    return [unicodedata.normalize("NFC", name.strip()) for name in given or ()]


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_SHOWN]) + ", ..." * (len(names) > _MOST_SHOWN)
