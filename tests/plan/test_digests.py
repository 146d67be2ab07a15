"""What a digest covers."""

import ast
import os
import subprocess
import sys

import pytest

from codim.cache.digests import ast_digest, code_from
from codim.errors import UserError
from codim.studies.sources import _model_source

FILES = {
    "net.py": "import json, kit.deep.layers\nfrom loose.part import *\ndef build():\n    import late\n",
    "late.py": (
        '"""Doc."""\ntry:\n    import a\nexcept ImportError:\n    import b\nelse:\n    import c\n'
        "finally:\n    import d\nmatch f'{a:>3}':\n    case 1:\n        import e\n"
    ),
    **{f"{name}.py": f"{name} = lambda: 1 if {name} else None  # comment\n" for name in "abcde"},
    "kit/__init__.py": "from . import base\n",
    "kit/base.py": "import net\n",
    "kit/deep/__init__.py": "",
    "kit/deep/layers.py": "from ..sizes import WIDTH\nfrom . import act\n",
    "kit/deep/act.py": "slope = 0.1\n",
    "kit/sizes.py": "WIDTH = 3\n",
    "kit/unused.py": "x = 1\n",
    "loose/part.py": "y = 2\n",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_an_installed_model_is_known_by_its_own_package_alone(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.chdir(folder / "loose")
    files = {os.path.relpath(file, folder) for file in _model_source("kit.deep.layers:build").files}
    assert files == {name for name in FILES if name.startswith("kit/")} - {"kit/unused.py"}


def digest(*modules):
    code = f"from codim.cache.digests import *; print(code_of(Path('a.py'), frozenset({modules!r})).digest)"
    return subprocess.check_output([sys.executable, "-B", "-c", code], text=True)


@pytest.mark.parametrize(
    ("name", "counts"),
    [("loose/part.py", True), ("kit/__init__.py", True), ("e.py", True), ("kit/unused.py", False)],
)
def test_a_digest_covers_the_users_modules_that_can_run(folder, name, counts):
    before = digest("net")
    (folder / name).write_text(FILES[name] + "\nEDITED = True")
    assert (digest("net") != before) == counts


@pytest.mark.parametrize(
    "text",
    [
        "import codim\nf = codim.projection_attack",
        "import codim as c\ndef f(): return c.projection_attack",
        "import codim.errors\nf = codim.projection_attack",
        "from codim import projection_attack as attack",
        "import codim\ndef f(name): return getattr(codim, name)",
    ],
)
def test_public_names_count_as_imports(folder, text, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    (folder / f"{folder.name}.py").write_text(text)
    modules = code_from([folder.name])
    assert "codim.attacks.projection" in modules
    assert ("codim.datasets.mnist" in modules) == ("getattr" in text)


def test_a_meaning_follows_the_code_and_not_its_words():
    texts = ["f(a, b)", "f(a)(b)", "f(b, a)", "f(a, 'b')", "f(1)", "f(1.0)", "f(True)", "{**a, b: c}", "{b: c, **a}"]
    texts += ["if a:\n b\n c", "if a:\n b\nc", "+".join("a" * 1500)]
    assert len({ast_digest(ast.parse(text)) for text in texts}) == len(texts)
    assert ast_digest(ast.parse('def f():\n "Words."\n g(a,\n b)  # more')) == ast_digest(ast.parse("def f(): g(a, b)"))


def test_a_syntax_error_names_its_file(folder):
    (folder / "kit/sizes.py").write_text("WIDTH =")
    with pytest.raises(UserError, match=r"sizes\.py is not valid Python"):
        _model_source("net:build")
