import importlib
import sys

from codim import kernels

HEAD = "from codim.kernels import kernel\n"
FILES = {
    "__init__.py": "",
    "sizes.py": "STEP = 1\n",
    "inner.py": f"{HEAD}from toy import sizes\n@kernel()\ndef step(x):\n    return x + sizes.STEP\n",
    "outer.py": f"{HEAD}from toy.inner import (\n    step,\n)\n@kernel()\ndef twice(x):\n    return step(step(x))\n",
}


def test_a_kernel_is_compiled_again_only_when_a_file_built_into_it_changes(tmp_path, monkeypatch):
    def run():
        twice = importlib.import_module("toy.outer").twice
        result = twice(0), bool(twice.stats.cache_hits)
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]
        kernels._sources_checksum.cache_clear()
        return result

    (tmp_path / "toy").mkdir()
    for name, text in FILES.items():
        (tmp_path / "toy" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert run() == (2, False)
    assert run() == (2, True)
    (tmp_path / "toy/sizes.py").write_text("STEP = 10\n")
    assert run() == (20, False)
