"""Tables as R, Weka, spreadsheets and logs write them."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest

import codim
from codim.errors import UserError
from codim.intake import formats as records

TABLE = pd.DataFrame(
    {"size": np.random.default_rng(0).random(12).round(3), "town": ["Köln", "a, b"] * 6, "kind": [*"xyz"] * 4}
)
ARFF = "% towns\n@RELATION t\n@attribute size real\n@attribute 'größe' {0, 1}\n@attribute kind {'a, b' , Köln}\n@data\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="t.csv", label="kind", **options):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        data, about = codim.read_data(tmp_path / name, label, **options)
        frame = about.own.frame(np.concatenate([data.x_train, data.x_test]))
        frame["kind"] = [about.classes[number] for number in (*data.y_train, *data.y_test)]
        return frame.set_axis([int(place.split()[-1]) for place in about.places]).sort_index()

    return read


@pytest.mark.parametrize(
    ("sep", "quoting", "names"),
    [
        (",", 2, "abcdefghijkl"),
        (" ", 2, [*"987654321", "20", "30", "40"]),
        ("\t", 0, "abcdefghijkl"),
        (";", 0, range(1, 13)),
    ],
)
@pytest.mark.parametrize("label", ["kind", -1])
def test_a_header_may_lack_the_column_of_row_names(read, sep, quoting, names, label):
    text = TABLE.set_axis(list(names)).to_csv(sep=sep, quoting=quoting, index_label=False)
    assert read(text, label=label).to_dict("list") == TABLE.to_dict("list")


@pytest.mark.parametrize(("name", "first"), [("id", "{}"), ("size", "{}.5"), ("town", "town {}")])
def test_an_unquoted_comma_in_every_row_is_not_taken_for_row_names(read, name, first):
    rows = "".join(f"{first.format(row)},{row % 3},{row % 4}25,{'ab'[row % 2]}\n" for row in range(1, 13))
    with pytest.raises(UserError, match=r"header lacks a column.*quote it"):
        read(f"{name},price,kind\n{rows}")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$67,349", "$900", "$1,200,000"], [67349, 900, 1200000]),
        (["$67,349", "-$5", "$-1,250"], [67349, -5, -1250]),
        (["£1,250", "(£0.50)", " £ (3.25) "], [1250, -0.5, -3.25]),
        (["1.234,50 €", "−2,5\u00a0€", "7"], [1234.5, -2.5, 7]),
        (["€1,234.50", "€2,000", "€3"], [1234.5, 2000, 3]),
        (["1,659 €", "2 €", "1,709 €"], "--decimal"),
        (["$5", "€6", "$7"], r"mixes \$ and €"),
        (["$5", "$6", "$7k"], r"line 4.*'\$7k' is not a number"),
    ],
)
def test_amounts_of_money_are_numbers(read, cells, expected):
    frame = pd.DataFrame({"price": cells * 4, "kind": [*"ab"] * 6})
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            read(frame.to_csv(index=False))
    else:
        assert read(frame.to_csv(index=False))["price"].tolist() == expected * 4
        assert read(frame.to_csv(index=False, header=False), label=2)["column 1"].tolist() == expected * 4


def test_kept_amounts_and_bare_signs_are_categories(read):
    frame = TABLE.assign(plan=["$5", "$10"] * 6, level=["$", "$$"] * 6)
    assert read(frame.to_csv(index=False), keep=["plan"]).to_dict("list") == frame.to_dict("list")


def test_doubled_tabs_are_named(read):
    with pytest.raises(UserError, match=r"line 3 .*doubled tabs.*tr -s '\\t'"):
        read(TABLE.to_csv(sep="\t", index=False).replace("\ta, b", "\t\ta, b", 1))


@pytest.mark.parametrize(("end", "cause"), [(str.upper, "letter case"), ("{}.".format, "a full stop")])
def test_test_labels_in_another_spelling_are_named(end, cause):
    test = pd.concat([TABLE.assign(kind=TABLE["kind"].map(end))] * 2)
    with pytest.raises(UserError, match=f"from the training rows' 'x' only in {cause}"):
        codim.read_data(TABLE, "kind", test=test)
    with pytest.raises(UserError, match=f"only in {cause}.*--classes"):
        codim.read_data(pd.concat([TABLE, test]), "kind")


@pytest.mark.parametrize("name", ["t.jsonl", "t.NDJSON", "t.jsonl.gz"])
@pytest.mark.parametrize("block", [8, 10**6])
def test_json_lines_keep_their_values_and_lines(read, monkeypatch, name, block):
    monkeypatch.setattr(records, "_BLOCK_CELLS", block)
    found = read(
        '\n{"kind": "x", "tags": [1], "size": 2}\n' + TABLE.to_json(orient="records", lines=True), name, missing="drop"
    )
    assert found.to_dict("list") == TABLE.to_dict("list") and list(found.index) == list(range(3, 15))


@pytest.mark.parametrize("name", ["t.arff", "t.arff.gz"])
def test_arff_keeps_its_types_and_lines(read, name):
    limit = csv.field_size_limit()
    found = read(ARFF + "1.5,0,Köln\n% more\n?,1,Köln\n2, 1, 'a, b'\n3,?,Köln\n" * 3, name, missing="drop")
    assert found.to_dict("list") == {"size": [1.5, 2] * 3, "größe": ["0", "1"] * 3, "kind": ["Köln", "a, b"] * 3}
    assert list(found.index[:2]) == [7, 10] and csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.jsonl", '{"a": 1}\n{"a":', "line 2 is not a JSON object"),
        ("t.jsonl", "[1, 2]", "line 1 is not a JSON object"),
        ("t.jsonl", "", "no rows"),
        ("t.arff", "a,kind\n1,x\n", "no line @data"),
        ("t.arff", ARFF, "no rows"),
        ("t.arff", ARFF + "1,0,Bonn\n", "line 7.*Bonn"),
        ("t.arff", ARFF + "1,0\n", "line 7.*too few"),
        ("t.arff", ARFF + "1,5,0,Köln\n", "line 7.*too many"),
        ("t.arff", ARFF + "{0 1}\n", "sparse"),
    ],
    ids=lambda value: value[-16:],
)
def test_a_fault_in_json_lines_or_arff_is_named(read, name, text, message):
    with pytest.raises(UserError, match=message):
        read(text, name)
