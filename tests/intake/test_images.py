import gzip
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import codim
from codim.errors import UserError
from codim.intake.files import files_in

PIXELS = np.random.default_rng(0).integers(256, size=(12, 5, 4, 3), dtype=np.uint8)


def save(folder, pixels=PIXELS, tops=("",)):
    names = [f"{tops[row // 2 % len(tops)]}{('cat', 'dog')[row % 2]}/{row}.png" for row in range(len(pixels))]
    for name, each in zip(names, pixels, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(each).save(folder / name)
    return names


@pytest.mark.parametrize("tops", [("",), ("train/", "test/"), ("Train/", "val/")])
@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., 0], PIXELS[..., 0] * np.uint16(257)], ids=["RGB", "L", "16"])
def test_rows_keep_their_files_names_pixels_and_classes(tmp_path, tops, pixels):
    names = save(tmp_path, pixels, tops)
    for stray in (".DS_Store", f"{tops[0]}cat/._0.png", f"{tops[0]}dog/notes.txt"):
        (tmp_path / stray).write_bytes(b"\0")
    data, about = codim.read_data(tmp_path)
    rows, white = list(map(names.index, about.places)), np.iinfo(pixels.dtype).max
    expected = pixels.reshape(12, 5, 4, -1).transpose(0, 3, 1, 2)[rows] / white
    np.testing.assert_array_equal(np.concatenate([data.x_train, data.x_test]), expected.astype(np.float32))
    assert [*data.y_train, *data.y_test] == [row % 2 for row in rows]
    assert (about.classes, data.bounds, about.was_split) == (["cat", "dog"], (0, 1), len(tops) == 1)
    assert (about.file_scale, about.from_images) == (white, white == 255)
    assert all(place.startswith(tops[-1]) for place in about.places[len(data.y_train) :])
    assert about.notes == [f"Files skipped: '{tops[0]}dog/notes.txt'."]
    assert sorted(files_in(tmp_path)) == sorted(tmp_path / name for name in names)


def test_links_are_followed_but_not_in_a_circle(tmp_path):
    names = save(folder := tmp_path / "images")
    (folder / "dog").rename(tmp_path / "elsewhere")
    for link, target in {"dog": tmp_path / "elsewhere", "cat/up": folder, "cat/self": "self", "cat/lost": "no"}.items():
        (folder / link).symlink_to(target)
    about = codim.read_data(folder)[1]
    assert sorted(about.places) == sorted(names) and about.notes == ["Files skipped: 'cat/lost', 'cat/self'."]


def test_mixed_sizes_need_resize_and_a_broken_file_is_named_with_them(tmp_path):
    save(tmp_path)
    Image.new("L", (9, 7), 51).save(tmp_path / "cat" / "grey.png")
    (tmp_path / "dog" / "cut.jpg").write_bytes(b"\xff\xd8")
    with pytest.raises(UserError, match=r"(?s)'dog/cut.jpg'.*1 of 7 × 9 such as cat/grey.png.*--resize"):
        codim.read_data(tmp_path)
    (tmp_path / "dog" / "cut.jpg").unlink()
    data, about = codim.read_data(tmp_path, resize=(5, 4))
    x = np.concatenate([data.x_train, data.x_test])
    np.testing.assert_array_equal(x[about.places.index("cat/grey.png")], np.full((3, 5, 4), 0.2, np.float32))
    np.testing.assert_array_equal((x[about.places.index("cat/0.png")] * 255).round(), PIXELS[0].transpose(2, 0, 1))


def test_the_usual_size_of_imagenet_fits_and_a_photograph_is_refused(tmp_path):
    save(tmp_path)
    assert codim.read_data(tmp_path, resize=(224, 224))[0].x_train.shape[1:] == (3, 224, 224)
    Image.new("RGB", (600, 600)).save(path := tmp_path / "cat" / "0.png")
    path.write_bytes(path.read_bytes()[:60])  # only its header is left
    with pytest.raises(UserError, match=r"limits.*--resize"):
        codim.read_data(tmp_path)


@pytest.mark.parametrize("options", [{"divide_by": 255}, {"bounds": (0, 255)}])
def test_options_for_pixels_up_to_255_are_refused(tmp_path, options):
    save(tmp_path)
    with pytest.raises(UserError, match="from 0 to 1"):
        codim.read_data(tmp_path, **options)


def test_a_split_is_never_taken_for_a_class(tmp_path):
    save(tmp_path)
    (tmp_path / "cat").rename(tmp_path / "train"), (tmp_path / "dog").rename(tmp_path / "test")
    with pytest.raises(UserError, match="a subfolder of images for each class"):
        codim.read_data(tmp_path)


def test_a_shape_may_split_or_join_axes_but_never_scrambles_them():
    data = PIXELS, np.arange(12) % 2
    assert codim.read_data(data)[0].x_train.shape[1:] == (5, 4, 3)
    for shape in ((60,), (20, 3), (1, 5, 2, 2, 3)):
        assert codim.read_data(data, shape=shape)[0].x_train.shape[1:] == shape
    for shape in ((3, 5, 4), (4, 5, 3), (3, 20)):
        with pytest.raises(UserError, match="scramble"):
            codim.read_data(data, shape=shape)


def test_an_idx_file_is_refused_from_its_header(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(struct.pack(">4I", 0x803, 10**9, 28, 28)))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 10**9))
    with pytest.raises(UserError, match=r"1,000,000,000 rows.*limits"):
        codim.read_data(tmp_path)


def save_twice(folder, suffix, write):
    for name in ("a/0", "a/1", "b/0", "b/1"):
        (folder / name).parent.mkdir(exist_ok=True)
        write(folder / f"{name}{suffix}", name.startswith("b"))


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., 0], PIXELS[..., 0] * np.uint16(257)], ids=["RGB", "L", "16"])
def test_a_tiff_is_turned_as_its_tag_says(tmp_path, pixels, orientation, turns):
    save_twice(tmp_path, ".tif", lambda path, b: Image.fromarray(pixels[+b]).save(path, tiffinfo={274: orientation}))
    expected = np.atleast_3d(np.rot90(pixels[0], turns)).transpose(2, 0, 1) / np.iinfo(pixels.dtype).max
    np.testing.assert_array_equal(codim.read_data(tmp_path)[0].x_test[0], expected.astype(np.float32))


def deep_png(channels):
    header = struct.pack(">2I5B", 1, 1, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(bytes(1 + 2 * channels)), b"IEND"
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def deep_tiff():
    tags = {256: 1, 257: 1, 258: 16, 259: 1, 262: 2, 273: 8, 277: 3, 278: 1, 279: 6}
    entries = b"".join(struct.pack("<2H2I", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I6xH", 14, len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    ("suffix", "content"),
    [*((".png", deep_png(count)) for count in (2, 3, 4)), (".tif", deep_tiff()), (".ppm", b"P6 1 1 65535 abcdef")],
    ids=["LA", "RGB", "RGBA", "TIFF", "PPM"],
)
def test_16_bits_are_never_cut_to_8(tmp_path, suffix, content):
    save_twice(tmp_path, suffix, lambda path, _: path.write_bytes(content))
    with pytest.raises(UserError, match=r"^[^\n]*16 bits in each of several channels"):
        codim.read_data(tmp_path)


@pytest.mark.parametrize(("suffix", "dtype"), [(".pgm", "<u2"), (".tif", ">u2")])
def test_16_bits_of_grey_are_read_whole(tmp_path, suffix, dtype):
    pixels = np.array([[[1, 258, 65535]], [[0, 0, 0]]], dtype)
    save_twice(tmp_path, suffix, lambda path, b: Image.fromarray(pixels[+b]).save(path))
    np.testing.assert_array_equal(codim.read_data(tmp_path)[0].x_test[0, 0], np.float32(pixels[0] / 65535))
