"""`read_data` beside pandas or Pillow with scikit-learn's split, on one core. A number scales the rows."""

import gzip
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.model_selection import train_test_split
from timing import Work, header, one_core, report

import codim

rng = np.random.default_rng(0)


def split(frame: pd.DataFrame) -> object:
    labels = pd.factorize(frame.pop("label"), sort=True)[0]
    frame = frame if all(kind.kind == "f" for kind in frame.dtypes) else pd.get_dummies(frame)
    return train_test_split(frame.to_numpy(np.float32), labels, stratify=labels, test_size=0.2)


def numbers(count: int, width: int) -> pd.DataFrame:
    return pd.DataFrame(rng.normal(size=(count, width))).add_prefix("x").assign(label=np.arange(count) % 10)


def csv(path: Path, frame: pd.DataFrame, digits: int, kind: str = "", **dialect: str) -> None:
    frame.to_csv(path, index=False, float_format=f"%.{digits}g", **dialect)
    task = f"`read_data`, CSV, {len(frame):,} × {frame.shape[1] - 1:,}, {digits} digits{kind}"
    peers: dict[str, Work] = {
        "pandas": lambda: split(pd.read_csv(path, **dialect)),
        "pandas with Arrow": lambda: split(pd.read_csv(path, engine="pyarrow", **dialect)),
    }
    report(task, partial(codim.read_data, path), peers)


def images(folder: Path, count: int) -> None:
    for number in range(count):
        (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(
            folder / f"{number % 10}/{number}.png"
        )

    def with_pillow() -> object:
        files = sorted(folder.glob("*/*.png"))
        x, y = np.stack([Image.open(file).convert("RGB") for file in files]), [file.parent.name for file in files]
        return train_test_split(x.transpose(0, 3, 1, 2) / np.float32(255), y, stratify=y, test_size=0.2)

    report(f"`read_data`, {count:,} PNGs of 32 × 32", partial(codim.read_data, folder), {"Pillow": with_pillow})


def mnist(folder: Path) -> None:
    packed = [path.read_bytes() for path in folder.glob("*.gz")]
    peers: dict[str, Work] = {"gzip alone": lambda: [gzip.decompress(file) for file in packed]} if packed else {}
    report("`read_mnist`", partial(codim.read_mnist, folder), peers)


def main(folder: Path, scale: float) -> None:
    for count, width, digits in ((200, 4, 5), (2000, 784, 5), (200, 5000, 17), (100_000, 10, 5), (100_000, 10, 17)):
        csv(folder / "data.csv", numbers(int(scale * count), width), digits)
    long = numbers(int(scale * 100_000), 10)
    csv(folder / "data.csv", long, 5, ", decimal commas", sep=";", decimal=",")
    words = {name: rng.choice(["red", "green", "blue"], len(long)) for name in ("x0", "x1", "x2")}
    csv(folder / "data.csv", long.assign(**words), 5, ", 3 columns of text")
    letters = pd.DataFrame(rng.choice([*"ACGT"], (int(scale * 300), 1000))).add_prefix("site ")
    csv(folder / "data.csv", letters.join(numbers(len(letters), 1)), 5, ", 1,000 columns of text")
    long.to_parquet(path := folder / "data.parquet")
    peers: dict[str, Work] = {"pandas": lambda: split(pd.read_parquet(path))}
    report(f"`read_data`, Parquet, {len(long):,} × 10", partial(codim.read_data, path), peers)
    images(folder / "images", int(scale * 2000))
    if "CODIM_MNIST_DIR" in os.environ:
        mnist(Path(os.environ["CODIM_MNIST_DIR"]))


if __name__ == "__main__":
    one_core()
    header()
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), float(sys.argv[1]) if sys.argv[1:] else 1)
