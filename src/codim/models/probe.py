"""Find out by trial how a user's torch model must be called, and what its outputs mean."""

import copy
import math
from contextlib import nullcontext, suppress
from itertools import chain

import torch
from torch import Tensor, nn

from codim.errors import UserError, summary_of
from codim.models.outputs import (
    Evidence,
    Kind,
    Origins,
    Place,
    Returning,
    SavedTensors,
    SoftmaxSpy,
    as_logits,
    as_rows,
    at_least_float32,
    at_place,
    can_be,
    far_scores,
    holds_other_labels,
    place_of,
    score_kind,
)

_TRIED_VALUES = 2**14
_ASK = (
    "the model returns one column, which could be a logit or a {0}. Say which, with "
    'codim.Returning(model, "logits") or codim.Returning(model, "{1}"). For `codim study`, return that '
    "from the function that you give to --model."
)
_FAILED = (
    "the model fails on some rows, which an attack may have changed ({0}). Name any columns of codes, "
    "as an embedding takes, in `fixed`, and give `bounds` within which it works."
)


class TorchProbe:
    """Gives the logits of any number of rows like `x`, as the model is now: in evaluation mode, unless `training`.

    The model gets a copy of the rows, in a precision and in batches that it takes. Trying it leaves no trace.
    A model that must be `repeatable` is refused if it is random. With `logits`, that is what it is known to return.
    """

    def __init__(
        self, model: nn.Module, x: Tensor, *, training: bool = False, repeatable: bool = True, logits: bool = False
    ) -> None:
        self.model, self.training = model, training
        self.fewest, self.most = _export_limits(model)
        self.place: Place | None = None
        self.kind: Kind = "logits"
        self.dtype, self.slack, self.proven, self.squashes = x.dtype, 1e-5, 1, False
        self.passes_gradient: bool | None = None
        count = min(16, max(2, _TRIED_VALUES // max(1, x[0].numel())))
        rows = x.detach()[torch.linspace(0, len(x) - 1, count).long()]
        saved, self.saved = SavedTensors(model), None
        with torch.random.fork_rng([x.device] if x.is_cuda else []), torch.no_grad():
            try:
                self._try(rows, repeatable and not training, logits)
            finally:
                if saved.restore() and not training:
                    self.saved = saved

    def __call__(self, x: Tensor) -> Tensor:
        """Compute logits, which require a gradient only if one can pass: to `x`, or in training to the weights."""
        if not self.dtype.is_floating_point and (x.requires_grad or (x != x.round()).any()):
            raise UserError(
                "the model takes only whole numbers, as an embedding does, so a small change has no meaning for it. "
                "Give the layers after the embedding, and the embedded rows."
            )
        if self.training:
            return self._call_in_batches(x)
        if x.requires_grad and torch.is_grad_enabled():
            if self.passes_gradient is None:
                self.passes_gradient = self._try_gradient(x[:2])
            if self.passes_gradient:
                return self._call_in_batches(x)
        with torch.no_grad():
            return self._call_in_batches(x.detach())

    def hides_gradient(self, logits: Tensor) -> bool:
        """Whether its probabilities have rounded to 0 or 1 in some row of `logits`, though a gradient can pass."""
        return bool(self.kind == "probabilities" and self.passes_gradient and (logits.topk(2).values[:, 1] < -80).any())

    def _call_in_batches(self, x: Tensor) -> Tensor:
        if len(x) > self.most:
            return torch.cat([*map(self._call_in_batches, x.split(int(self.most)))])
        try:
            logits = self._logits(x)
        except (RuntimeError, AssertionError, ValueError, IndexError) as error:
            if isinstance(error, UserError):
                raise
            if len(x) <= self.proven:
                is_trial = x.requires_grad and self.passes_gradient is None
                if self.training or is_trial or isinstance(error, torch.OutOfMemoryError):
                    raise
                raise UserError(_FAILED.format(f"{type(error).__name__}: {summary_of(error)}")) from error
            self.most = max(self.proven, len(x) // 2)  # it may have a limit of its own, or be out of memory
            return self._call_in_batches(x)
        self.proven = max(self.proven, len(x))
        return logits

    def _logits(self, x: Tensor) -> Tensor:
        with SoftmaxSpy() if self.squashes else nullcontext() as seen:
            scores = self._scores(x)
        if self.saved:
            self.saved.restore()
        if (self.kind == "probabilities" or scores.shape[1] == 1) and not can_be(self.kind, scores, self.slack):
            raise UserError(
                f"the model seemed to return {self.kind.replace('_', '-')}, but some of its outputs cannot be those. "
                'If they are logits, say so with codim.Returning(model, "logits").'
            )
        logits = as_logits(scores, self.kind)
        return (logits if seen is None else seen.restore_precision(logits, self.slack))[: len(x)]

    def _scores(self, x: Tensor) -> Tensor:
        """What the model returns (n, columns) for one batch, which is filled up to the fewest rows that it takes."""
        given = x[torch.arange(self.fewest, device=x.device) % len(x)] if len(x) < self.fewest else x
        output = self.model(given.to(self.dtype, copy=True))
        if self.place is None:
            with Origins() as origins:
                output = output if isinstance(output, Tensor) else self.model(given := given.to(self.dtype, copy=True))
            place = place_of(output, given, origins)
            if holds_other_labels(output, at_place(output, place), given, origins):
                raise UserError(
                    "the model returns labels beside its scores, and those may not follow the scores. If its label is "
                    'always its highest score, say so with codim.Returning(model, "logits"). Otherwise give a function '
                    "that returns its labels."
                )
            self.place = place
        scores = as_rows(at_place(output, self.place), len(given))
        if scores.dtype in (torch.float16, torch.bfloat16):
            self.slack = 2 * torch.finfo(scores.dtype).eps
        return scores.to(x.device, torch.promote_types(at_least_float32(scores.dtype), x.dtype), copy=True)

    def _all_scores(self, x: Tensor) -> Tensor:
        return torch.cat([self._scores(part)[: len(part)] for part in x.split(self.proven)])

    def _try(self, rows: Tensor, repeatable: bool, logits: bool) -> None:
        random_state = torch.get_rng_state()
        scores = self._first_call(rows)
        self.kind = "logits" if logits else self._kind_of(rows, scores)
        if not repeatable:
            self.fewest = max(self.fewest, int(min(2, self.most)))
            return
        # A model that draws random numbers may not use them, or only seldom.
        self._check_repeatable(rows, scores, 1 if random_state.equal(torch.get_rng_state()) else 16)
        self._check_alone(rows, scores)

    def _first_call(self, rows: Tensor) -> Tensor:
        """Call the model to find the precision that it takes, and whether it takes only one row at a time."""
        own = [each.dtype for each in chain(self.model.parameters(), self.model.buffers()) if each.is_floating_point()]
        dtypes, errors = dict.fromkeys([rows.dtype, *own, torch.float32, torch.float64]), []
        if (rows == rows.round()).all():
            dtypes[torch.int64] = None  # an embedding takes no floats
        for size in dict.fromkeys([int(min(self.most, len(rows))), 1]):
            for dtype in dtypes:
                self.proven, self.dtype = size, dtype
                try:
                    scores = self._all_scores(rows)
                except Exception as error:  # the user's code may raise anything
                    errors.append((dtype not in own, error))
                    continue
                if size == 1:
                    self.most = min(self.most, self.fewest)
                return scores
        if isinstance(cause := min(errors, key=lambda each: each[0])[1], IndexError) and _has_embedding(self.model):
            raise UserError(_FAILED.format(f"IndexError: {summary_of(cause)}")) from cause
        raise cause

    def _kind_of(self, rows: Tensor, scores: Tensor) -> Kind:
        single = scores.shape[1] == 1
        if single and (scores >= 0).all() and (_are_whole(scores) or scores.max() > 1):
            self._check_has_two_sides(rows)
        if not single and any(isinstance(layer, Returning) for layer in self.model.modules()):
            return "logits"

        def watch(kind: Kind) -> Evidence:
            with SoftmaxSpy() as spy:
                watched = self._scores(rows[: self.proven])
            return Evidence(spy.input_logits(as_logits(watched, kind), self.slack) is not None, spy.took_logarithm)

        found = score_kind(scores, lambda: far_scores(self._all_scores, rows), watch, self.slack)
        if not found.is_sure:
            name = "probability" if found.kind == "probabilities" else "log-probability"
            raise UserError(_ASK.format(name, found.kind))
        self.squashes = found.is_squashed
        return found.kind

    def _check_has_two_sides(self, rows: Tensor) -> None:
        """Refuse labels and percentages, which are never negative and so as logits would all mean class 1."""
        if not len(far := far_scores(self._all_scores, rows)) or far.min() < 0 or far.max() <= 1 + self.slack:
            return
        with SoftmaxSpy() as seen:
            count = len(self._scores(rows[: self.proven]))
        if _are_whole(far) or (seen.last is not None and seen.last.numel() in (count, 2 * count)):
            raise UserError(
                "the model returns one column that is never negative and exceeds 1, as labels or percentages do. Let "
                'it return a logit or a probability. If this is its logit, use codim.Returning(model, "logits").'
            )

    def _check_repeatable(self, rows: Tensor, scores: Tensor, times: int) -> None:
        first = as_logits(scores, self.kind)
        for _ in range(times):
            if (as_logits(self._all_scores(rows), self.kind) - first).abs().max() > self.slack * first.abs().max():
                raise UserError(
                    "the model's answer for a row changes from call to call, so it has no one label to attack. "
                    "Dropout and noise belong to training mode: let eval() end them, and call it before any export."
                )

    def _check_alone(self, rows: Tensor, scores: Tensor) -> None:
        """Check that a row gets the same answer in any batch. A model that squeezes its batch gets a lone row twice."""
        finite = scores.nan_to_num(0, 0, 0)
        odd = int((finite - finite.mean(0)).abs().amax(1).argmax())  # a batch's statistics hardly move a typical row
        allowed = 0.03 * (finite.max() - finite.min()) + 10 * self.slack * finite.abs().max().clamp_min(1)
        for fewest in dict.fromkeys([self.fewest, max(self.fewest, min(2, self.proven))]):
            self.fewest = fewest
            with suppress(Exception):
                alone = self._scores(rows[odd, None])[0]
                if alone.shape == scores[0].shape and not ((alone - scores[odd]).abs() > allowed).any():
                    return
        raise UserError(
            "the model's answer for a row changes with the batch, as with batch norm in training mode. "
            "Let its batch norm keep running statistics, and call eval() before exporting it."
        )

    def _try_gradient(self, x: Tensor) -> bool:
        if any(each.is_inference() for each in chain(self.model.parameters(), self.model.buffers())):
            self.model, self.saved = copy.deepcopy(self.model), None  # autograd takes no tensor of inference mode
        x = x.detach().requires_grad_()
        try:
            return torch.autograd.grad(self._call_in_batches(x).sum(), x, allow_unused=True)[0] is not None
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:  # NumPy inside, an operator with no derivative, or none of its output needs one
            return False


def _has_embedding(model: nn.Module) -> bool:
    return any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in model.modules())


def _are_whole(scores: Tensor) -> bool:
    return bool((scores == scores.round()).all() and scores.max() < 2**16)


def _export_limits(model: nn.Module) -> tuple[int, float]:
    """The fewest and the most rows that the exports in a model take."""
    fewest, most = 1, math.inf
    for layer in model.modules():
        if (ranges := getattr(layer, "range_constraints", None)) is not None:
            rows = layer.graph.find_nodes(op="placeholder")[0].meta["val"].shape[0]  # type: ignore[union-attr, operator]
            if isinstance(rows, int):
                fewest, most = max(fewest, rows), min(most, rows)
            elif limits := ranges.get(rows.node.expr):
                fewest, most = max(fewest, int(limits.lower)), min(most, float(limits.upper))
    return fewest, most
