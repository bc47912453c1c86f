"""The forward pass: the loss, and the exponentials that the product's epilogue stores."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.fx import Node
from torch.fx.node import map_arg

from rabbet.cross_entropy.pattern import CrossEntropy, Values

_BLOCK = 128  # columns that one tile holds
# Exponentials are of the distance from the target's logit. A block whose largest is further above
# that than this is shifted by more, and then the whole row has to be brought to that shift.
_LARGEST_EXPONENT = 60
# Centres the stored values and their factors in the range of a float.
_STORED_SCALE = 2.0**-43
_LOWEST_SHIFT = -1e30


class Saved(NamedTuple):
    """What the backward pass needs of each target's row: nodes, or their values."""

    classes: Any
    scale: Any  # of its stored exponentials
    total: Any  # of its exponentials
    # Its two parts, each times the derivative of the target's score by its logit.
    others: Any
    own: Any


class _Piece(NamedTuple):
    """Whole blocks of the product's columns."""

    first_column: int
    weight: torch.Tensor
    bias: torch.Tensor | None

    def product_with(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.weight if self.bias is None else torch.addmm(self.bias, x, self.weight)


class _Blocks(NamedTuple):
    """The epilogue's results. Each has an element for each row and block, or `stored` a block."""

    stored: torch.Tensor  # the scaled exponentials times the scores' derivative; 0 at the target
    shifts: torch.Tensor
    sums: torch.Tensor  # of the exponentials, without the target's
    distances: torch.Tensor  # the sums of the scores less the reference, for smoothing


def _arguments(node: Node, known: Values) -> tuple[Any, ...]:
    return map_arg(node.args, known.get)


def rounded(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Eager rounds the logits and their gradient. Rows that are alike round alike, so those errors
    do not average out, and a training run follows eager's losses closely only if it shares them."""
    return x.to(dtype).float()


def _stored_scale(rounding_error: torch.Tensor) -> torch.Tensor:
    """Differences of rounded logits take few values, so many rows' exponentials would round alike,
    and bias the gradient. The error of its target's logit gives each row a scale of its own."""
    return (1 + rounding_error.nan_to_num().clamp(-0.5, 0.5)) * _STORED_SCALE


def _pieces(weight: torch.Tensor, bias: torch.Tensor | None) -> list[_Piece]:
    """A short last block is padded in a piece of its own, so that the others are not copied."""
    columns = weight.size(1)
    whole, padding = columns - columns % _BLOCK, -columns % _BLOCK
    pieces = [_Piece(0, weight[:, :whole], None if bias is None else bias[:whole])]
    if padding:
        by_classes = weight.stride(0) == 1
        rest = weight[:, whole:]
        rest = F.pad(rest.T, (0, 0, 0, padding)).T if by_classes else F.pad(rest, (0, padding))
        rest_of_bias = None if bias is None else F.pad(bias[whole:], (0, padding))
        pieces.append(_Piece(whole, rest, rest_of_bias))
    return pieces


def _blocks_of(
    found: CrossEntropy,
    known: Values,
    piece: _Piece,
    product: torch.Tensor,
    classes: torch.Tensor,
    reference: torch.Tensor,
    scale: torch.Tensor,
) -> _Blocks:
    """The epilogue of the piece's product. `reference` is the least shift of each row."""
    first, weight, _ = piece
    logits = rounded(product.float(), product.dtype).unflatten(1, (-1, _BLOCK))
    scores = found.forward.compute(logits, logits, known)
    numbers = torch.arange(weight.size(1), dtype=torch.int32, device=product.device) + first
    numbers = numbers.view(-1, _BLOCK)
    distances = scores - reference[..., None]
    if first + weight.size(1) > found.columns:
        scores = scores.where(numbers < found.columns, -math.inf)
        distances = distances.where(numbers < found.columns, 0)
    scores = scores.where(numbers != classes.int()[:, None, None], -math.inf)
    shifts = torch.maximum(scores.amax(2) - _LARGEST_EXPONENT, reference)
    exponentials = (scores - shifts[..., None]).exp()
    stored = found.backward.compute(exponentials * scale[..., None], logits, known).to(
        product.dtype
    )
    return _Blocks(stored, shifts, exponentials.sum(2), distances.sum(2))


def _for_every_row(
    found: CrossEntropy, known: Values, classes: torch.Tensor, x: torch.Tensor
) -> torch.Tensor:
    """The rows that the loss leaves out get class 0, like those that it ignores."""
    if not found.forward.drops_rows:
        return classes
    rows = found.forward.move(torch.arange(x.size(0), device=x.device)[:, None], known)
    return classes.new_zeros(x.size(0)).index_put((rows.flatten(),), classes)


def forward_pass(found: CrossEntropy, known: Values) -> list[torch.Tensor]:
    """The logits, the operands of `scale_rarely`, what the loss reads of the log-probabilities, and
    Saved. Only the loss's rows are computed, unless the logits are kept."""
    *biases, x, weight = _arguments(found.product, known)
    _, targets, _, _, ignored = _arguments(found.loss, known)
    bias = biases[0] if biases else None
    targets = targets.long()
    classes = targets.where(targets != ignored, 0)
    if found.keeps_logits:
        classes = _for_every_row(found, known, classes, x)
    else:
        x = found.forward.move(x, known)

    unrounded = (x.float() * weight.T.index_select(0, classes).float()).sum(1, keepdim=True)
    if bias is not None:
        unrounded = unrounded + bias.index_select(0, classes).float()[:, None]
    target_logit = rounded(unrounded, x.dtype)
    scale = _stored_scale(unrounded - target_logit)
    target_score = found.forward.compute(target_logit, target_logit, known)
    reference = target_score.clamp(min=_LOWEST_SHIFT)

    logits, blocks = [], []
    for piece in _pieces(weight, bias):
        product = piece.product_with(x)
        logits.append(product[:, : found.columns - piece.first_column])
        blocks.append(_blocks_of(found, known, piece, product, classes, reference, scale))
    stored, shifts, sums, distances = (torch.cat(parts, 1) for parts in zip(*blocks, strict=True))

    shift = shifts.amax(1, keepdim=True)
    factors = (shifts - shift).exp()
    others, own = (sums * factors).sum(1, keepdim=True), (target_score - shift).exp()
    total = others + own
    logarithm = total.log()
    picked = target_score - shift - logarithm
    row_sums = distances.sum(1, keepdim=True) - found.columns * (shift - reference + logarithm)
    if found.keeps_logits:
        picked, row_sums = (found.forward.move(column, known) for column in (picked, row_sums))
    differ = (shift != reference).any()
    others, own = (found.backward.compute(part, target_logit, known) for part in (others, own))
    for_loss = picked.expand(-1, found.columns), row_sums
    saved = Saved(classes, scale, total, others, own)
    return [torch.cat(logits, 1), stored, factors, differ, *for_loss, *saved]
