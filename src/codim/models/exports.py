"""Read a .pt2 file of `torch.export`."""

import re
import zipfile
from io import BytesIO
from pathlib import Path

import torch
from torch import fx, nn
from torch.export.passes import move_to_device_pass

from codim.errors import UserError
from codim.models.extras import summary_of

_EXPORT = (
    "Export it with torch.export.save(torch.export.export(model.eval(), (batch,), "
    'dynamic_shapes=[{0: torch.export.Dim("batch")}]), path), on a batch of at least two rows.'
)
_CARD = re.compile(rb'\{"type": "(?:cuda|mps|xpu)", "index": \w+\}')
_WITH_A_MODE = ("dropout", "batch_norm", "rrelu", "attention", "lstm", "gru", "rnn")


def read_export(path: Path, device: torch.device | str | None = None) -> nn.Module:
    try:
        with zipfile.ZipFile(path) as archive:  # torch would log a traceback for each way that it tries
            if any(name.endswith("/data.pkl") for name in archive.namelist()):
                raise ValueError("torch.save or TorchScript wrote it")
            is_staying = device is None and torch.cuda.is_available()
            program = torch.export.load(path if is_staying else _for_processor(archive) or path)
    except Exception as error:  # a damaged file raises almost anything
        raise UserError(f"{path} is not a torch.export file ({summary_of(error)}). {_EXPORT}") from None
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    if len(inputs) != 1:
        raise UserError(f"{path} takes {len(inputs)} inputs, but codim has only the features to give it.")
    for graph in (each for each in program.graph_module.modules() if isinstance(each, fx.GraphModule)):
        if node := next((node for node in graph.graph.nodes if _is_training(node, graph)), None):
            raise UserError(f"{path} was exported in training mode, which {node.target} keeps for good. {_EXPORT}")
    if device is not None:  # `Module.to` would miss the devices that are written into the graph
        program = move_to_device_pass(program, str(device))
    return program.module()


def _for_processor(archive: zipfile.ZipFile) -> BytesIO | None:
    """A copy that names no GPU, if the archive names one. Torch loads an export only on the card that made it."""
    names = archive.namelist()
    if not any(_CARD.search(archive.read(name)) for name in names if name.endswith(".json")):
        return None
    with zipfile.ZipFile(copy := BytesIO(), "w") as moved:
        for name in names:
            content = archive.read(name)
            if name.endswith(".json"):
                content = _CARD.sub(b'{"type": "cpu", "index": null}', content)
            elif content.startswith(b"PK") and zipfile.is_zipfile(BytesIO(content)):  # pickled tensors
                torch.save(torch.load(BytesIO(content), "cpu", weights_only=False), pickled := BytesIO())
                content = pickled.getvalue()
            moved.writestr(name, content)
    copy.seek(0)
    return copy


def _is_training(node: fx.Node, graph: nn.Module) -> bool:
    """Whether `node` draws random numbers or uses the batch's statistics, as it would not in evaluation mode."""
    if node.op != "call_function" or not any(word in str(node.target) for word in _WITH_A_MODE):
        return False
    named = node.normalized_arguments(graph, normalize_to_only_use_kwargs=True)
    given = named.kwargs if named else {}
    if "batch_norm" in str(node.target) and given.get("running_mean") is None:
        return False  # instance norm decomposes to this
    is_on = given.get("train") or given.get("training") or given.get("dropout_p")
    return bool(is_on and given.get("p", given.get("dropout", 1)))
