"""From labels as written to the numbers of the logits."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from codim.datasets.rows import Rows, folded, listed
from codim.errors import UserError

MOST_CLASSES = 1000
MISSING = {"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "?", "-"}
_WHOLE = re.compile(r"([-+]?\d{1,18})(?:[.,]0*)?")
_IF_MEANT = "If that is meant, list all classes with --classes."


def encode_labels(parts: list[Rows], classes: Sequence[str] | None) -> tuple[list[str], NDArray[np.int64]]:
    """The classes in the logits' order, and the class (n,) of each row of all `parts`.

    Unless `classes` lists them, they are sorted: by value if all are whole numbers, and otherwise as text.
    """
    written = [label for rows in parts for label in rows.labels]
    tally = Counter(written)  # in order of first appearance
    whole = {label: _WHOLE.fullmatch(label) for label in {*tally, *(classes or ())}}
    numeric = all(whole.values())
    plain = {label: str(int(match[1])) if numeric and match else label for label, match in whole.items()}
    counts, first, row = Counter[str](), dict[str, str](), 0
    for label, count in tally.items():
        counts[plain[label]] += count
        row = written.index(label, row)
        rows, place = (parts[0], row) if row < len(parts[0].x) else (parts[1], row - len(parts[0].x))
        first.setdefault(plain[label], f"{rows.path}, {rows.places[place]}: the label {plain[label]!r}")
    if len(counts) < 2:
        raise UserError(f"{parts[0].path} has a single class, {written[0]!r}. A study needs at least two.")
    if len(counts) > MOST_CLASSES:
        raise UserError(
            f"{parts[0].path} has {len(counts):,} different labels, and the limit is {MOST_CLASSES:,}. "
            "Does --label name the column of classes?"
        )
    if classes is None:
        _refuse_likely_slips(counts, first)
        names = sorted(counts, key=int) if numeric else sorted(counts)
    else:
        names = [plain[name] for name in classes]
        if len(set(names)) < len(names):
            raise UserError(f"--classes lists a class twice: {listed(names)}.")
    number = {name: index for index, name in enumerate(names)}
    trained = {plain[label] for label in set(parts[0].labels)}
    for label, where in first.items():
        if label not in number:
            raise UserError(f"{where} is not one of --classes.")
        if label not in trained:
            raise UserError(f"{where} is in the test rows, but in no training row.")
    codes = {label: number[plain[label]] for label in tally}
    return names, np.fromiter(map(codes.__getitem__, written), np.int64, len(written))


def _refuse_likely_slips(counts: Counter[str], first: dict[str, str]) -> None:
    spellings: dict[str, str] = {}
    for label, where in first.items():
        if folded(label) in MISSING:
            raise UserError(f"{where} looks like a missing value. {_IF_MEANT}")
        if (other := spellings.setdefault(folded(label), label)) != label:
            raise UserError(f"{where} differs from {other!r} only in letter case or spacing. {_IF_MEANT}")
    for label, where in first.items():
        if counts[label] == 1:
            raise UserError(f"{where} is on no other row, like a typo, a total or a measurement. {_IF_MEANT}")
