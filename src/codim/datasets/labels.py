"""Turn labels as they are written into the numbers of the logits."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from codim.datasets.cells import MISSING
from codim.datasets.rows import join_names, normalize_name, normalize_text

MOST_CLASSES = 1000
_NUMERIC_LABEL = re.compile(r"[-+]?\d{1,18}(\.\d*|,(?!\d{3}$)\d+)?([eE][-+]?\d{1,2})?", re.ASCII)
_IF_MEANT = "If that is meant, list all classes with --classes."


def encode_labels(
    codes: NDArray, written: list[str], classes: Sequence[str] | None, where: Callable[[int], str], training_rows: int
) -> tuple[list[str], NDArray[np.int64], list[str]]:
    """The classes in the logits' order, each row's class (n,), and the faults. Row i has `written[codes[i]]`.

    Unless `classes` lists them, they are sorted: by value if all are numbers, and otherwise as text.
    """
    if len(written) > MOST_CLASSES:
        many = f"there are {len(written):,} different labels, and the limit is {MOST_CLASSES:,}."
        return [], codes, [f"{many} Does --label name the column of classes?"]
    classes = None if classes is None else [normalize_text(str(name)) for name in classes]
    name_of, values = _class_names({*written, *(classes or ())})
    found = sorted({name_of[label] for label in written}, key=lambda name: (values.get(name, 0), name))
    names = found if classes is None else [name_of[name] for name in classes]
    y = np.array([found.index(name_of[label]) for label in written], np.int64)[codes]
    counts, trained = np.bincount(y), np.bincount(y[:training_rows], minlength=len(found))
    wrong: dict[str, list[int]] = defaultdict(list)
    spellings: dict[object, str] = {}
    for number in np.lexsort((-counts, trained == 0)).tolist():  # the first spelling is the one to keep
        name = found[number]
        other = spellings.setdefault(values.get(name, normalize_name(name).rstrip(".")), name)
        how = (
            "zeros"
            if values
            else "letter case or spacing"
            if normalize_name(other) == normalize_name(name)
            else "a full stop"
        )
        if other != name and not trained[number] and trained[found.index(other)]:
            wrong[f"differs from the training rows' {other!r} only in {how}. Spell it as they do."].append(number)
        elif name not in names:
            wrong["is not one of --classes."].append(number)
        elif not trained[number]:
            wrong["is in the test rows, but in no training row."].append(number)
        elif classes is None and normalize_name(name) in MISSING and not (name == "-" and "+" in found):
            wrong[f"looks like a missing value. {_IF_MEANT}"].append(number)
        elif classes is None and other != name:
            wrong[f"differs from {other!r} only in {how}. {_IF_MEANT}"].append(number)
        elif classes is None and counts[number] == 1:
            wrong[f"is on no other row, like a typo, a total or a measurement. {_IF_MEANT}"].append(number)
    faults = []
    for fault, (first, *others) in wrong.items():
        also = f" The same holds for {join_names([found[number] for number in others])}." if others else ""
        faults.append(f"{where(int((y == first).argmax()))}: the label {found[first]!r} {fault}{also}")
    if len(found) == 1:
        faults.append(f"there is a single class, {found[0]!r}. A study needs at least two.")
    if len(set(names)) < len(names):
        faults.append(f"--classes lists a class twice: {join_names(names)}.")
    if not faults:
        y = np.array(list(map(names.index, found)), np.int64)[y]
    return names, y, faults


def _class_names(labels: set[str]) -> tuple[dict[str, str], dict[str, Decimal]]:
    """Each label's class, and each class's value if all are numbers.

    2, 2.0 and 2e0 are one class. Codes such as 01 and 001, or 1.1 and 1.10, stay apart and as they are written.
    """
    if {label.casefold() for label in labels} <= {"true", "false"}:
        return {label: label.capitalize() for label in labels}, {}
    if not all(map(_NUMERIC_LABEL.fullmatch, labels)):
        return {label: label for label in labels}, {}
    value = {label: Decimal(label.replace(",", ".")) for label in labels}
    whole = {label for label in labels if value[label] == int(value[label])}
    bare = {label for label in whole if not re.search(r"^[-+]?0\d", label)}
    spellings = {(value[label], None if label in bare else label) for label in labels}  # bare ones count as one
    ways = Counter(number for number, _ in spellings)
    short = {label: str(int(value[label]) if label in whole else float(value[label])) for label in labels}
    is_coded = max(ways.values(), default=1) > 1
    name_of = {label: label if is_coded and label not in bare else short[label] for label in labels}
    return name_of, {name_of[label]: value[label] for label in labels}
