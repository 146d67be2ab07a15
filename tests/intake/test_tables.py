"""One mixed table, in every format and spelling, against the DataFrame that it was written from."""

import csv
import io
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import codim
from codim.cache import store
from codim.datasets.dataset import Columns
from codim.datasets.description import Description, read_dataset, write_dataset
from codim.errors import UserError
from codim.intake import delimited, rows
from codim.intake.features import Choices, rows_of

rng = np.random.default_rng(0)
PETS = pd.DataFrame(
    {
        "weight": rng.normal(30, 9, 30).round(1),
        "coat": ["long", "short", "wiry, rough"] * 10,
        "legs": rng.integers(2, 5, 30).astype(float),
        "tame": [True, True, False, True, False] * 6,
        "kind": ["cat", "dog"] * 15,
    }
)
NAMED = PETS.assign(name=[f"pet {number}" for number in range(30)])


def whole(found):
    """All rows as the user wrote them, by their names."""
    data, about = found
    frame = about.own.frame(np.concatenate([data.x_train, data.x_test]))
    frame[about.label] = np.array(about.classes)[np.concatenate([data.y_train, data.y_test])].tolist()
    return frame.set_axis(about.places)


def assert_is(found, expected=PETS):
    frame = whole(found)
    in_order = frame.iloc[np.argsort([int(place.split()[-1]) for place in frame.index])]
    pd.testing.assert_frame_equal(in_order.reset_index(drop=True), expected, check_exact=True)


@pytest.fixture
def read(tmp_path):
    def read(table, label="kind", **options):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        (tmp_path / "t.csv").write_text(text, "utf-8")
        return codim.read_data(tmp_path / "t.csv", label, **options)

    return read


WRITERS = {
    **dict.fromkeys(["t.csv", "t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.zip"], lambda path: PETS.to_csv(path)),
    "t.csv.zst": lambda path: path.write_bytes(pa.compress(PETS.to_csv().encode(), "zstd", asbytes=True)),
    "german.csv": lambda path: PETS.to_csv(path, sep=";", decimal=",", index=False),
    "quoted.tsv": lambda path: PETS.to_csv(path, sep="\t", quoting=1, index=False),
    "spaces.txt": lambda path: PETS.to_csv(path, sep=" ", index=False),
    "t.parquet": lambda path: PETS.set_axis(np.arange(30) % 7).to_parquet(path),
    "T.XLSX": lambda path: PETS.to_excel(path, startrow=2, startcol=1, engine="openpyxl"),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("standardize", [False, True])
def test_every_format_gives_the_table_back(tmp_path, name, standardize):
    WRITERS[name](tmp_path / name.lower())
    assert_is(codim.read_data((tmp_path / name.lower()).rename(tmp_path / name), "kind", standardize=standardize))


def test_a_frame_and_a_pair_are_read_and_left_as_they_were():
    frame = PETS.copy()
    assert_is(codim.read_data(frame, "kind"))
    assert_is(codim.read_data((frame.drop(columns="kind"), frame["kind"])))
    pd.testing.assert_frame_equal(frame, PETS)
    x = PETS[["weight", "legs"]].to_numpy()
    data, _ = codim.read_data((x, PETS["kind"]), test=(x[:4], ["cat", "dog"] * 2))
    np.testing.assert_array_equal(data.x_test, x[:4].astype(np.float32))


def test_intervals_are_categories_of_text():
    _, about = codim.read_data(PETS.assign(legs=pd.cut(PETS["legs"], [0, 2, 4])), "kind")
    assert about.own.categories["legs"] == ["(0, 2]", "(2, 4]"]


def test_typed_columns_keep_their_meaning(tmp_path):
    frame = PETS.assign(legs=PETS["legs"].astype(int).astype("category"), coat=["NA", "EU"] * 15)
    frame = frame.assign(weight=[Decimal(str(each)) for each in frame["weight"]], born=pd.Timestamp("2020-01-01"))
    frame.to_parquet(tmp_path / "t.parquet")
    for data in (frame, tmp_path / "t.parquet"):
        found = codim.read_data(data, "kind")
        assert_is(found, PETS.assign(legs=PETS["legs"].astype(int), coat=["NA", "EU"] * 15))
        assert found[1].own.categories["legs"] == [2, 3, 4]
        assert "neither numbers nor text: 'born'" in found[1].notes[0]


@pytest.mark.parametrize("label", [5, "-1", "column 5"])
@pytest.mark.parametrize("header", [False, True])
def test_a_label_by_position_loses_no_row(read, label, header):
    expected = PETS if header else PETS.set_axis([f"column {number}" for number in range(1, 6)], axis=1)
    assert_is(read(PETS.to_csv(index=False, header=header), label), expected)


def test_headers_of_numbers_and_of_savetxt(read):
    table = np.c_[rng.random((24, 2)).round(3), np.arange(24) % 12]
    assert len(whole(read(pd.DataFrame(table), 2))) == 24
    assert "holds numbers" in read(PETS[["weight", "legs", "kind"]].set_axis([400, 402, "kind"], axis=1))[1].notes[0]
    for delimiter in " ,":
        np.savetxt(text := io.StringIO(), table, delimiter=delimiter, header=delimiter.join(["a", "b", "kind"]))
        _, about = read(text.getvalue())
        assert (about.columns, about.classes) == (["a", "b"], list(map(str, range(12))))


@pytest.mark.parametrize("label", ["cat", "dog", None])
def test_a_row_is_never_taken_for_the_header(read, label):
    with pytest.raises(UserError, match=r"no header.*position"):
        read(PETS.to_csv(index=False, header=False), label)


def test_units_remarks_and_a_repeated_header_are_skipped_and_noted(read):
    header, *lines = PETS.to_csv(index=False).splitlines()
    found = read("\n".join(["Pets", header, "kg,,,,", *lines[:9], "# more", header, *lines[9:], "Source: a vet"]))
    assert_is(found)
    assert [note.rpartition(": ")[2] for note in found[1].notes[:3]] == ["1.", "13, 36.", "line 3, line 14."]


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "id", "PassengerId", "customer_id", "Sample Number", "index"])
def test_an_index_is_no_feature_even_if_it_repeats(read, name):
    frame = PETS.copy()
    frame.insert(0, name, rng.permutation(30) % 11)
    assert_is(found := read(frame))
    assert "as an index" in found[1].notes[0]
    assert len(read(frame, keep=[name or "column 1"])[1].columns) == 5


@pytest.mark.parametrize("name", ["uv_index", "acid", "NO"])
def test_a_measurement_with_a_similar_name_is_a_feature(read, name):
    assert name in read(PETS.assign(**{name: np.arange(30) % 11}))[1].columns


def test_ids_name_the_rows_as_they_are_written(read):
    ids = ["007", "007", "", *(str(10**17 + number) for number in range(27))]
    frame = whole(read(PETS.assign(tag=ids), id="TAG"))
    names = ["007 (line 2)", "007 (line 3)", "line 4", *ids[3:]]
    pd.testing.assert_frame_equal(frame.loc[names].reset_index(drop=True), PETS)
    assert set(codim.read_data(NAMED.set_index("name"), "kind", id="name")[1].places) == set(NAMED["name"])


def test_free_text_is_left_out_unless_it_is_kept(read):
    assert_is(found := read(NAMED))
    assert "free text: 'name'" in found[1].notes[0]
    assert len(read(NAMED, keep=["name"])[1].own.categories["name"]) == 30


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "0"] * 14 + ["l", "O"],
        ["2", "3", "4+"] * 10,
        [f"{n}.5 kg" for n in range(30)],
        [*"x" * 18, *range(12)],
        ["5%", "10%"] * 15,
    ],
)
def test_numbers_with_stray_cells_never_become_categories(read, cells):
    with pytest.raises(UserError, match=r"column 'size'.* is not a number"):
        read(PETS.assign(size=cells))


@pytest.mark.parametrize(
    ("delimiter", "cells", "options", "expected"),
    [
        (";", ["1,000", "2,5"], {}, [1, 2.5]),
        (";", ["1.234,5", "−0,125"], {}, [1234.5, -0.125]),
        (";", ["1,000", "20"], {}, "--decimal"),
        (";", ["1.000", "20"], {}, "--decimal"),
        (";", ["1,000", "20"], {"decimal": ","}, [1, 20]),
        (";", ["1,000", "20"], {"decimal": "."}, [1000, 20]),
        (";", ["1.000", "20"], {"decimal": ","}, [1000, 20]),
        (";", ["1.5", "2,5"], {}, "one way"),
        (",", ["1.000", "20"], {}, [1, 20]),
        (",", ['"1,234.5"', "2"], {}, [1234.5, 2]),
        (",", ['"1,250"', "0.5"], {}, "--decimal"),
        ("\t", ["1 234,5", "2"], {}, [1234.5, 2]),
    ],
)
@pytest.mark.parametrize("plain_rows", [0, 300])
def test_a_decimal_mark_is_never_guessed(read, delimiter, cells, options, expected, plain_rows):
    lines = [f"{cell}{delimiter}{'ab'[row % 2]}" for row, cell in enumerate(["7"] * plain_rows + cells * 3)]
    text = "\n".join([f"x{delimiter}kind", *lines])
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            read(text, **options)
    else:
        assert set(whole(read(text, **options))["x"]) - {7} == set(expected)


@pytest.mark.parametrize("gap", ["", "--"])
def test_decimals_are_read_to_the_last_bit(tmp_path, gap):
    values = rng.normal(size=500) * 10.0 ** rng.integers(-200, 200, 500)
    (tmp_path / "t.csv").write_text(
        "".join(f"{value},a\n" for value in ["x", *values.tolist(), gap]).replace("x,a", "x,y")
    )
    table = delimited.read_delimited(tmp_path / "t.csv", "y", "utf-8", None, [])
    np.testing.assert_array_equal(rows_of(table, "y", Choices()).x[:, 0], [*values, np.nan])


@settings(max_examples=100)
@given(st.lists(st.text('1,"  a\n', max_size=5), min_size=1, max_size=4), st.sampled_from([[], [""]]), st.booleans())
def test_any_cell_comes_back_with_its_line(tmp_path_factory, cells, padding, ends_with_break):
    text, lines = io.StringIO("x,y,z\n0.5,a,b\n"), [2]
    text.seek(0, io.SEEK_END)
    for cell in cells:
        lines.append(text.getvalue().count("\n") + 1)
        csv.writer(text, lineterminator="\n").writerow([2, "a", f"b{cell}b", *padding])
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    path.write_text(text.getvalue() if ends_with_break else text.getvalue()[:-1])
    table = delimited.read_delimited(path, "y", "utf-8", None, [])
    if not table.faults:  # or the cell looks like rows that an open quote has swallowed
        assert table.frame[2].to_dict() == dict(zip(lines, ["b", *(f"b{cell}b" for cell in cells)], strict=True))


@pytest.mark.parametrize(
    ("line", "message"), [("1,a", "2 cells"), ("1,a,2,3", "4 cells"), ("1,a,True", "'True' is not")]
)
@pytest.mark.parametrize("above", [0, 400])
def test_no_row_is_padded_cut_or_cast(read, monkeypatch, line, message, above):
    monkeypatch.setattr(delimited, "_BLOCK_CELLS", 12)
    rows = ["0.5,a,2", "1.5,b,3"]
    with pytest.raises(UserError, match=f"line {above + 2}.*{message}"):
        read("\n".join(["x,kind,z", *rows * (above // 2), line, *rows * 5]))


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow", None])
def test_a_frame_is_read_alike_whatever_stores_its_columns(backend):
    frame = PETS.copy().astype(object)
    frame.loc[0, ["weight", "coat", "tame"]] = None
    frame = frame.convert_dtypes(dtype_backend=backend) if backend else frame
    assert_is(codim.read_data(frame, "kind", missing="drop"), PETS[1:].reset_index(drop=True))


def test_parquet_is_read_even_if_pandas_cannot_restore_its_types(tmp_path):
    PETS.assign(tags=pd.array([[1]] * 30, pd.ArrowDtype(pa.list_(pa.int64())))).to_parquet(tmp_path / "t.parquet")
    assert_is(codim.read_data(tmp_path / "t.parquet", "kind"))


def test_a_long_id_in_parquet_keeps_its_digits(tmp_path):
    ids = [None, *range(10**17 + 1, 10**17 + 30)]
    parquet.write_table(pa.table({**PETS.to_dict("list"), "tag": ids}), tmp_path / "t.parquet")
    assert set(codim.read_data(tmp_path / "t.parquet", "kind", id="tag")[1].places) == {"row 0", *map(str, ids[1:])}


def test_lines_keep_their_numbers_across_blocks_and_line_breaks(read, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CELLS", 20)
    assert set(read(PETS)[1].places) == {f"line {line}" for line in range(2, 32)}
    found = read(NAMED.replace("pet 3", "pet\n3"))
    assert_is(found)
    assert set(found[1].places) == {f"line {line}" for line in range(2, 33) if line != 6}


def test_an_open_quote_swallows_no_rows(read):
    with pytest.raises(UserError, match="line 5 opens a quote"):
        read(NAMED.drop(columns="coat").to_csv(index=False).replace("pet 3\n", '"pet 3\n'))


def test_missing_values_are_counted_dropped_or_filled_from_training_rows(read):
    frame = PETS.copy()
    frame.loc[[0, 1], "weight"], frame.loc[1, "coat"], frame.loc[2, "kind"] = np.nan, None, None
    with pytest.raises(UserError, match=r"3 of 30 rows .*1 in 'kind', 2 in 'weight', 1 in 'coat'.*line 2"):
        read(frame)
    assert_is(found := read(frame, missing="drop"), PETS[3:].reset_index(drop=True))
    assert "were dropped" in found[1].notes[0]
    training = frame[4:].assign(coat=["long"] * 20 + ["short"] * 6)
    found = whole(codim.read_data(training, "kind", test=frame[:4], missing="median"))
    assert found.loc["test row 1", ["weight", "coat"]].tolist() == [pytest.approx(training["weight"].median()), "long"]
    assert "test row 2" not in found.index


def test_all_problems_are_listed_at_once(read):
    frame = PETS.assign(n=range(30)).astype(object)
    frame.loc[3, "weight"], frame.loc[4, "legs"], frame.loc[5, "kind"], frame.loc[6, "coat"] = (
        "heavy",
        None,
        "Dog",
        "Long",
    )
    with pytest.raises(UserError, match="7 problems") as raised:
        read(frame.to_csv(index=False) + "1,2\n", ignore=["nothing"])
    for part in ("line 32 has 2 cells", "'nothing'", "'heavy'", "'Long'", "row numbers", "1 in 'legs'", "'Dog'"):
        assert part in str(raised.value)


def test_test_rows_take_the_training_columns_and_may_add_categories(tmp_path):
    training = PETS.assign(coat=["1", "x", "y"] * 10)
    test = PETS[:4].assign(coat=["1", "1", "2", "2"], tame=True)
    test[test.columns[::-1]].to_csv(tmp_path / "test.csv")
    found = whole(codim.read_data(training, "kind", test=tmp_path / "test.csv"))
    pd.testing.assert_frame_equal(found.reset_index(drop=True), pd.concat([training, test], ignore_index=True))


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (["1e1", "9.0", "-1"], {}, ["-1", "9", "10"]),
        (["10.5", "2.5"], {}, ["2.5", "10.5"]),
        (["01", "001", "10"], {}, "only in zeros"),
        (["1.1", "1.10"], {}, "only in zeros"),
        (["01", "001", "10"], {"classes": ["001", "01", "10"]}, ["001", "01", "10"]),
        (["café", unicodedata.normalize("NFD", "café"), "tea"], {}, ["café", "tea"]),
        (["TRUE", "false"], {}, ["False", "True"]),
        (["+", "-"], {}, ["+", "-"]),
        (["NA", "EU"], {"classes": ["NA", "EU"]}, ["NA", "EU"]),
    ],
)
def test_spellings_of_labels(read, labels, options, expected):
    frame = PETS.assign(kind=labels * (30 // len(labels)))
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            read(frame, **options)
    else:
        assert read(frame, **options)[1].classes == expected


def test_bounds_and_fixed_features_are_in_the_users_units_and_are_stored(read, tmp_path):
    data, about = read(PETS, standardize=True, fixed=["Legs"], bounds={"weight": (0, None), "legs": (2, 4)})
    names = ["weight", "coat=long", "coat=short", "coat=wiry, rough", "legs", "tame=False", "tame=True"]
    assert list(map(about.column, range(7))) == names
    assert data.fixed.tolist() == [False] + [True] * 6
    assert about.own.in_own_units(np.array(data.bounds)).tolist() == [[0, 0, 0, 0, 2, 0, 0], [np.inf, 1, 1, 1, 4, 1, 1]]
    with store.create(tmp_path / "d.h5", "dataset", {}) as file:
        write_dataset(file, data)
        about.write(file)
    np.testing.assert_equal(vars(read_dataset(tmp_path / "d.h5")), vars(data))
    assert Description.read(tmp_path / "d.h5") == about
    assert_is((data, Description.read(tmp_path / "d.h5")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"legs": (3, 4)}}, "column 'legs' holds 2, outside"),
        ({"bounds": {"coat": (0, 1)}}, "categories"),
        ({"bounds": {"legs": (4, 2)}}, "low value"),
        ({"fixed": ["tail"]}, "--fixed names 'tail'"),
        ({"fixed": ["weight", "legs"]}, "could change nothing"),
        ({"resize": (2, 2)}, "folder of images"),
    ],
)
def test_a_wrong_option_is_named(read, options, message):
    with pytest.raises(UserError, match=message):
        read(PETS, **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json.gz", b"", r"does not read \.json"),
        ("t.feather", b"ARROW1", r"does not read \.feather"),
        ("t.csv", b"PK\x03\x04\x14\x00\x00", "binary file"),
        ("t.csv.gz", b"a,b\n", "cannot be read"),
        ("t.xlsx", b"a,b\n", "as a workbook"),
        ("t.parquet", b"a,b\n", "as Parquet"),
    ],
)
def test_a_format_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        codim.read_data(tmp_path / name)


def test_parquet_is_refused_from_its_footer(tmp_path, monkeypatch):
    PETS.to_parquet(path := tmp_path / "t.parquet")
    path.write_bytes(b"PAR1" + bytes(100) + path.read_bytes()[104:])
    monkeypatch.setattr(rows, "MOST_ROWS", 10)
    with pytest.raises(UserError, match="at least 30 rows"):
        codim.read_data(path, "kind")


@given(st.integers(-99_999, 99_999), st.integers(-3, 8), st.floats(0.3, 30), st.floats(-3, 3), st.integers(0, 99))
def test_a_short_decimal_comes_back_and_any_other_value_stays_within_rounding(digits, places, scale, offset, seed):
    value, unit = float(Decimal(digits).scaleb(-places)), 10.0 ** (4 - places)
    own = Columns(scale=[scale * unit], offset=[offset * unit])
    assert own.in_own_units(own.measured(np.array([[value]]))) == value
    moved = np.random.default_rng(seed).normal(size=(50, 1))
    np.testing.assert_array_equal(own.in_own_units(moved), moved * own.scale + own.offset)
    np.testing.assert_array_equal(own.measured(own.in_own_units(moved.astype("f4"))), moved.astype("f4"))
