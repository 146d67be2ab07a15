"""Where the workflow that comes with the package is."""

from pathlib import Path


def project_root() -> Path:
    """The folder with the Snakefile, the config and the profiles: inside a wheel, or else the checkout."""
    package = Path(__file__).resolve().parent
    return package / "project" if (package / "project").is_dir() else package.parents[1]


def snakefile() -> str:
    """The path of codim's Snakefile, for `include:` or `module:` in a Snakefile of your own."""
    return str(project_root() / "Snakefile")
