import gzip

import h5py
import numpy as np
import pytest

import codim
from codim.errors import UserError
from codim.intake import rows
from codim.intake.reading import stratified_split

X = np.random.default_rng(0).normal(size=(24, 3)).round(3)
Y = np.array(["cat", "<b>$x$", "dog"] * 8)
LINES = ["a,b,c,kind", *(f"{a},{b},{c},{label}" for (a, b, c), label in zip(X, Y, strict=True))]
CLEAN = "\n".join(LINES) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(text, test=None, label="kind", **options):
        for name, content in (("data.csv", text), ("test.csv", test or "")):
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return codim.read_data(tmp_path / "data.csv", label, test=test and tmp_path / "test.csv", **options)

    return read


def assert_clean(found):
    data, description = found
    in_test = stratified_split(np.unique(Y, return_inverse=True)[1])
    assert description.classes == ["<b>$x$", "cat", "dog"]
    np.testing.assert_array_equal(data.x_train, X[~in_test].astype(np.float32))
    np.testing.assert_array_equal(data.x_test, X[in_test].astype(np.float32))
    np.testing.assert_array_equal(np.array(description.classes)[data.y_test], Y[in_test])


def with_line(number, line):
    return "\n".join([*LINES[: number - 1], line, *LINES[number:]])


def with_column(name, values):
    return "\n".join(f"{value},{line}" for value, line in zip([name, *values], LINES, strict=True))


def with_labels(labels):
    return "a,b,kind\n" + "".join(f"{a},{b},{label}\n" for (a, b, _), label in zip(X, labels * 24, strict=False))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (CLEAN.replace(",", ";").replace(".", ","), {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\n\n,,,\n"), {}),
        (CLEAN.replace("\n", ",,\n"), {}),
        ("My pets, kind\nkind,,,\n\n" + CLEAN, {}),
        (CLEAN.replace("a,b,c,kind", "A,B,C,KIND"), {}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (with_column("note", ["fine"] * 24), {"ignore": ["Note"]}),
        (with_column("", range(24)), {"ignore": ["column 1"]}),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_other_spellings_give_the_clean_result(read, text, options):
    assert_clean(read(text, **options))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"decimal": ","}, r"--decimal \."),
        (CLEAN.replace(".", ","), {}, "line 2 has 7 cells"),
        (with_line(5, "1,,3,cat"), {}, "1 in 'b'.*line 5"),
        (with_line(5, "1,2,NaN,cat"), {}, "1 in 'c'.*line 5"),
        (with_line(5, "1,2,inf,cat"), {}, "line 5, column 'c'.*finite"),
        (with_line(5, "1_0,2,3,cat"), {}, "'1_0' is not a number"),
        (with_line(5, "1,2,3,"), {}, "1 in 'kind'.*line 5"),
        (with_line(5, "1,2,3,NA"), {}, "1 in 'kind'.*line 5"),
        (with_line(5, "1,2,3,Cat"), {}, "line 5.*letter case"),
        (CLEAN + "9,9,9,Total", {}, "line 26.*no other row"),
        (with_column("the size", [*X[1:, 0], "big"]), {}, "line 25.*'big'.*--ignore 'the size'"),
        (with_column("n", range(1, 25)), {}, "'n' looks like row numbers"),
        (with_column("Tag no.", np.arange(24) * 7 % 29), {}, "row numbers"),
        (with_column("A", X[:, 0]), {}, "several columns"),
        (with_column("t", 1.7e9 + X[:, 0]), {}, "'t' does not fit the 32-bit"),
        (with_labels(["cat"]), {}, "single class"),
        (CLEAN, {"label": "species"}, "no column 'species'.*'kind'"),
        ("3,1,0\n4,2,1\n", {"label": "0"}, "no header"),
        (LINES[0], {}, "no rows"),
        (CLEAN.replace("cat", "café").encode("cp1252"), {}, "--encoding"),
        (CLEAN, {"bounds": (0, 1)}, "line .*outside --bounds"),
        (CLEAN, {"ignore": ["d"]}, "no such column"),
        (CLEAN, {"shape": (2, 2)}, "a row has 3"),
        (CLEAN, {"classes": ["cat", "dog"]}, "line 3.*not one of --classes"),
        (CLEAN, {"test": CLEAN.replace("a,b,c", "a,b,d")}, "lacks the columns 'c'"),
        (CLEAN, {"test": CLEAN.replace("dog", "fox")}, "'fox' is in the test rows"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_fault_is_named(read, text, options, message):
    with pytest.raises(UserError, match=message):
        read(text, **options)


def test_what_is_skipped_is_noted_and_lines_keep_their_numbers(read):
    _, description = read("Title\n" + with_line(3, "\n" + LINES[2]), ignore=["b"])
    assert [note.rpartition(": ")[2] for note in description.notes] == ["1.", "line 4.", "'b'."]
    assert set(description.places) == {f"line {number}" for number in (3, *range(5, 28))}


def test_a_counting_column_can_be_kept(read):
    assert read(with_column("n", range(24)), keep=["n"])[1].columns == ["n", "a", "b", "c"]


def test_test_columns_are_matched_by_name(read):
    data, description = read(CLEAN, "\n".join(",".join(line.split(",")[::-1]) for line in LINES))
    np.testing.assert_array_equal(data.x_test, data.x_train)
    assert "another order" in description.notes[0]


@pytest.mark.parametrize(
    ("labels", "classes", "names", "first"),
    [
        (["10", "2", "-1", "2.0"], None, ["-1", "2", "10"], [2, 1, 0]),
        (["10", "2", "x"], None, ["10", "2", "x"], [0, 1, 2]),
        (["a", "A", "None"], ["None", "unseen", "a", "A"], ["None", "unseen", "a", "A"], [2, 3, 0]),
    ],
)
def test_labels_map_to_logits_in_order(read, labels, classes, names, first):
    data, description = read(with_labels(labels), with_labels(labels), classes=classes)
    assert (description.classes, data.y_train[:3].tolist()) == (names, first)


def test_standardising_uses_the_training_rows_and_can_be_undone(read):
    own, (data, description) = read(CLEAN)[0], read(CLEAN, standardize=True)
    np.testing.assert_allclose(data.x_train.std(0), 1, rtol=1e-5)
    np.testing.assert_array_equal(description.own.in_own_units(data.x_test), own.x_test.astype(float).round(3))


def test_the_split_is_seeded_and_stratified():
    y = np.repeat([0, 1, 2], [9000, 1000, 1])
    assert np.bincount(y[stratified_split(y)]).tolist() == [1800, 200]
    assert (stratified_split(y) == stratified_split(y)).all()
    assert (stratified_split(y) != stratified_split(y, seed=1)).any()
    assert 500 <= stratified_split(np.arange(1800) % 10).sum() <= 510


def test_npz_and_hdf5_give_the_clean_result(tmp_path):
    np.savez(tmp_path / "data.npz", X=X, y=Y)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["features"], file["pet"] = X, Y.astype("S")[:, None]
    assert_clean(codim.read_data(tmp_path / "data.npz"))
    assert_clean(codim.read_data(tmp_path / "data.h5", "pet"))


def test_an_idx_folder_keeps_its_units_and_its_test_set(tiny_mnist):
    data, description = codim.read_data(tiny_mnist[0])
    assert (data.x_train.shape, len(data.y_test), data.x_test.max()) == ((300, 28, 28), 60, 255)
    assert not description.was_split
    assert codim.read_data(tiny_mnist[0], divide_by=255, bounds=(0, 1))[0].x_test.max() == 1


def test_two_datasets_in_one_idx_folder_are_refused(tmp_path):
    for name in ("digits-train-images-idx3-ubyte.gz", "letters-train-images-idx3-ubyte.gz"):
        (tmp_path / name).write_bytes(gzip.compress(b""))
    with pytest.raises(UserError, match="one dataset a folder"):
        codim.read_data(tmp_path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "y": Y.astype(object)}, "pickled"),
        ({"x": X, "y": np.eye(24)}, "One-hot"),
        ({"x": np.where(X[5, 1] == X, np.nan, X), "y": Y}, "1 in 'feature 1'.*row 5"),
        ({"x": X, "data": X, "y": Y}, "unclear"),
        ({"points": X}, "holds 'points'"),
        ({"x": np.zeros((1002, 1)), "y": np.arange(1002)}, "limit is 1,000"),
    ],
)
def test_a_fault_in_arrays_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(UserError, match=message):
        codim.read_data(tmp_path / "data.npz")


def test_too_much_is_refused_before_it_is_read(tmp_path, read, monkeypatch):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("x", (10**7, 10**4), "f4")
        file["y"] = [0, 1]
    with pytest.raises(UserError, match=r"10,000,000 rows.*limits"):
        codim.read_data(tmp_path / "huge.h5")
    monkeypatch.setattr(rows, "MOST_ROWS", 10)
    with pytest.raises(UserError, match="at least 24 rows"):
        read(CLEAN)
