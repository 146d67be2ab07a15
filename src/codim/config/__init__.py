"""The typed config. Its defaults and descriptions live here; config/README.md is generated from them."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field, PositiveInt, ValidationError

from codim.config.comparison import Architectures, Comparison, Comparisons
from codim.config.fields import Rising, Section, keys_of
from codim.config.papers import Circles, Evaluation, Mnist, Planes, Spheres, Tradeoff, Training
from codim.config.study import Study, StudyName
from codim.errors import UserError


class Style(Section):
    width: Annotated[float, Field(ge=2, le=40)] | None = None
    """The width of every figure, in inches. If it is unset, the width comes from your Matplotlib style, or else is
    7."""
    font: Annotated[str, Field(min_length=1)] | None = None
    """The name of an installed font, or `serif`, `sans-serif` or `monospace`. If it is unset, the font comes from your
    Matplotlib style, or else is DejaVu Sans."""
    font_size: Annotated[float, Field(ge=4, le=40)] | None = None
    """The size of labels and titles, in points. Ticks, legends and footnotes scale with it. If it is unset, the size
    comes from your Matplotlib style, or else is 8.64."""
    footnotes: bool = True
    """Whether to print each figure's notes under it. Either way, they are in its metadata and in the report."""
    sheet: Path | None = None
    """A Matplotlib style, given as a `.mplstyle` file or as a name such as `ggplot`. It overrides your
    `matplotlibrc`."""


class Config(Section):
    run: Annotated[str, Field(pattern=r"^\w[\w.-]*$", coerce_numbers_to_str=True)] | None = None
    """A name for this run. If it is set, the figures go to `figures/<run>/` and not to `figures/`."""
    figures: Annotated[list[str], Field(min_length=1)] | None = None
    """The figures that the whole-workflow targets, such as `all` and `models`, cover: for example `[fig9, fig10]`. If
    it is unset, they cover every figure."""
    experiments: list[Annotated[str, Field(pattern=r"^\w+(\.\w+)*$")]] = []
    """The names of your own modules that add figures with a function `declare(config)`. docs/extending.md has an
    example."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the networks run: `auto`, `cpu` or `cuda`. `auto` uses a GPU, if there is one, for MNIST and Adversarial
    Spheres, and keeps the small networks on the CPU."""
    retrainings: PositiveInt = 20
    """How many networks are trained for each curve on Circles and Planes. They differ only in their seed, and
    retraining i has the seed i."""
    seeds_per_job: PositiveInt = 10
    """How many retrainings one job handles. A smaller number spreads the work over more cores, but every job takes a
    moment to start. Changing it retrains the networks."""
    codimensions: Rising[Annotated[int, Field(ge=1, le=20_000)]] = [1, 10, 100, 500]
    """The codimensions at which Circles and Planes are run. The codimension is the number of input coordinates less the
    dimension of the data's own curve or surface."""
    circles: Circles = Circles()
    planes: Planes = Planes()
    training: Training = Training()
    evaluation: Evaluation = Evaluation()
    tradeoff: Tradeoff = Tradeoff()
    mnist: Mnist = Mnist()
    spheres: Spheres = Spheres()
    architectures: Architectures = Architectures()
    style: Style = Style()
    comparisons: Comparisons = {}
    """Your own experiments, by name. Each is drawn as `figures/<name>.pdf`. docs/comparisons.md lists their keys."""
    studies: dict[StudyName, Study] = {}
    """Studies of your own data and models, by name. The target `studies` runs them. docs/study-reference.md lists their
    keys."""


def load_config(values: Mapping[str, Any]) -> Config:
    """Validate Snakemake's config. The error names each bad key."""
    try:
        return Config.model_validate({key: value for key, value in values.items() if key != "pathvars"})
    except ValidationError as error:
        raise UserError("\n".join(map(_explain, error.errors()))) from None


def _explain(fault: Mapping[str, Any]) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        if fault["loc"][0] == "comparisons" and len(fault["loc"]) == 3:
            near = get_close_matches(fault["loc"][2], Comparison.model_fields, n=1)
            hint = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(Comparison.model_fields)}"
            return f"config key {key} is unknown: {hint}"
        known = [name for name, _, _ in keys_of(Config())]
        near = get_close_matches(key.lower(), known, n=1) or [name for name in known if name.endswith(f".{key}")]
        return f"config key {key} is unknown" + (f": did you mean {near[0]}?" if near else "")
    message = fault["msg"].removeprefix("Value error, ")
    return f"config key {key}: {message}" + ("" if isinstance(fault["input"], dict) else f" (got {fault['input']!r})")


def refuse_repeated_keys(path: Path) -> None:
    """Refuse a file with two equal keys, of which YAML would silently lose the first."""
    pending = [yaml.compose(path.read_bytes().replace(b"\t", b" "), yaml.SafeLoader)]  # JSON may have tabs
    for node in pending:
        if isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                if (name := str(key.value)) in lines and name != "<<":
                    where = f"lines {lines[name]} and {key.start_mark.line + 1}"
                    raise UserError(f"{path} has the key {name} twice, on {where}: merge them into one.")
                lines[name] = key.start_mark.line + 1
                pending.append(value)
