"""Small programs made of the parts that people combine: `race.py --suite blocks`.

Each is a linear layer followed by norms, pools, activations and reductions.
"""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from workloads import Maker

Block = Callable[..., Tensor]
Made = tuple[Block, tuple[Tensor, ...]]
WORKLOADS: dict[str, tuple[str, Callable[[Maker], Made]]] = {}


def after_linear(group: str, rows: int, k: int, width: int) -> Callable[[Block], Block]:
    """The block takes the layer's result, and a gain and a shift for each of its columns."""

    def register(block: Block) -> Block:
        def program(x: Tensor, weight: Tensor, bias: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
            return block(F.linear(x, weight, bias), gain, shift)

        def make(m: Maker) -> Made:
            return program, (m.x(m.rows(rows), k), m.w(width, k), *(m.x(width) for _ in range(3)))

        WORKLOADS[block.__name__] = (group, make)
        return block

    return register


def batch_norm(y: Tensor, gain: Tensor | None, shift: Tensor | None) -> Tensor:
    return F.batch_norm(y, None, None, gain, shift, training=True)


@after_linear("group_norm", 4096, 1024, 2048)
def group_norm_silu(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return F.silu(F.group_norm(y, 64, gain, shift))


@after_linear("group_norm", 1024, 8192, 8192)
def wide_groups_hardtanh(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return F.hardtanh(F.group_norm(y, 16, gain, shift), -2, 2)


@after_linear("group_norm", 2048, 2048, 4096)
def group_norm_min_bias(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return F.group_norm(y, 256, gain, shift).min(1, keepdim=True).values + shift


@after_linear("group_norm", 8192, 512, 960)
def mish_odd_groups(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return F.group_norm(F.mish(y), 32, gain, shift)


@after_linear("group_norm", 4096, 1024, 8192)
def few_groups_swish_twice(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    h = F.group_norm(y, 2, gain, shift)
    h = h * h.sigmoid() * gain
    return h * h.sigmoid()


@after_linear("group_norm", 16384, 256, 512)
def tiny_groups_leaky(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    h = F.leaky_relu(F.group_norm(y, 128, gain, shift))
    return h + h


@after_linear("group_norm", 4096, 768, 3072)
def group_norm_of_maps(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    maps = y.view(-1, 48, 8, 8)
    return F.avg_pool2d(F.group_norm(maps, 12, gain[:48], shift[:48]).relu(), 2)


@after_linear("batch_norm", 4096, 1024, 4096)
def batch_norm_relu(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return batch_norm(y, gain, shift).relu()


@after_linear("batch_norm", 1024, 4096, 8192)
def batch_norm_scale_softmax(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return (batch_norm(y, gain, shift) * 1.5).softmax(1)


@after_linear("batch_norm", 16384, 512, 1000)
def gelu_batch_norm_mean(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return batch_norm(F.gelu(y), gain, shift).abs().mean(1)


@after_linear("batch_norm", 8192, 1024, 1024)
def frozen_batch_norm_hardswish(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return F.hardswish(F.batch_norm(y, shift, gain.square() + 1, gain, shift))


@after_linear("batch_norm", 2048, 2048, 8192)
def instance_norm_residual(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return (F.instance_norm(y[:, None, None]).flatten(1) + shift) * gain


@after_linear("batch_norm", 4096, 512, 6272)
def instance_norm_of_maps(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return F.instance_norm(y.view(-1, 32, 14, 14), weight=gain[:32], bias=shift[:32]).tanh()


@after_linear("pool", 4096, 2048, 8192)
def max_pool_sum_scale(y: Tensor, _gain: Tensor, _shift: Tensor) -> Tensor:
    return F.max_pool1d(y[:, None], 2).squeeze(1).sum(1) * 0.5


@after_linear("pool", 1024, 8192, 8192)
def average_pool_gelu_max(y: Tensor, _gain: Tensor, _shift: Tensor) -> Tensor:
    return (F.gelu(F.avg_pool1d(y[:, None], 16).squeeze(1)) * 2).max(1).values


@after_linear("pool", 8192, 512, 3072)
def maxout_of_three_norm(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return F.layer_norm(F.max_pool1d(y, 3), (1024,), gain[:1024], shift[:1024])


@after_linear("pool", 4096, 1024, 4096)
def overlapping_pool_elu(y: Tensor, _gain: Tensor, _shift: Tensor) -> Tensor:
    return F.max_pool1d(F.elu(y), 3, stride=2, padding=1)


@after_linear("pool", 4096, 768, 5000)
def adaptive_pool_softmax(y: Tensor, _gain: Tensor, _shift: Tensor) -> Tensor:
    return F.adaptive_avg_pool1d(y.relu(), 300).softmax(-1)


@after_linear("pool", 2048, 1024, 8192)
def padded_pool_of_maps(y: Tensor, _gain: Tensor, _shift: Tensor) -> Tensor:
    return F.max_pool2d(y.view(-1, 8, 32, 32).relu(), 3, 2, 1).sigmoid()


@after_linear("pool", 16384, 768, 768)
def pool_over_tokens_normalize(y: Tensor, _gain: Tensor, _shift: Tensor) -> Tensor:
    tokens = y.tanh().view(-1, 128, 768).transpose(1, 2)
    return F.normalize(F.adaptive_max_pool1d(tokens, 1).squeeze(2))


@after_linear("row", 4096, 2048, 8192)
def wide_layer_norm_gelu(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return F.gelu(F.layer_norm(y, (8192,), gain, shift))


@after_linear("row", 1024, 8192, 8192)
def gelu_softmax(y: Tensor, _gain: Tensor, _shift: Tensor) -> Tensor:
    return F.gelu(y).softmax(1)


@after_linear("row", 16384, 1024, 4096)
def sigmoid_logsumexp_mish(y: Tensor, _gain: Tensor, _shift: Tensor) -> Tensor:
    total = (y.sigmoid() * 2).clamp(0.1, 1.5).logsumexp(1, keepdim=True)
    return total * F.mish(total)


@after_linear("row", 8192, 640, 1531)
def standardize_softplus(y: Tensor, gain: Tensor, _shift: Tensor) -> Tensor:
    return F.softplus((y - y.mean(1, keepdim=True)) / (y.std(1, keepdim=True) + 1e-5)) * gain


@after_linear("row", 4096, 1024, 6144)
def glu_rms_norm(y: Tensor, gain: Tensor, _shift: Tensor) -> Tensor:
    return F.rms_norm(F.glu(y), (3072,), gain[:3072])


@after_linear("row", 32768, 256, 256)
def log_softmax_entropy(y: Tensor, gain: Tensor, _shift: Tensor) -> Tensor:
    logs = (y * gain).log_softmax(1)
    return -(logs.exp() * logs).sum(1)


@after_linear("row", 64, 4096, 8192)
def few_rows_group_norm_selu(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return F.selu(F.group_norm(y, 8, gain, shift)).sum(1)


@after_linear("mixed", 4096, 1024, 2048)
def centred_columns_row_norm(y: Tensor, _gain: Tensor, _shift: Tensor) -> Tensor:
    return (y - y.mean(0)).norm(dim=1)


@after_linear("mixed", 4096, 1024, 1024)
def softmax_running_sum(y: Tensor, _gain: Tensor, _shift: Tensor) -> Tensor:
    return y.softmax(1).cumsum(1)


@after_linear("mixed", 8192, 768, 2304)
def softsign_smooth_l1_loss(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return F.smooth_l1_loss(F.softsign(y) * gain, shift.expand_as(y))
