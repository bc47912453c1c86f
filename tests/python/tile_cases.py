"""The kinds of fault in cases.py, in a form that every target's own matrix kernel takes.

Operands are bf16 with aligned strides, and no size fills its last tile. They hold -1, 0 and 1, and
K is small, so every product is exact in bf16 and eager's rounding hides nothing.
"""

import torch
import torch.nn.functional as F

from comparison import whole

M, K, N = 136, 72, 200


def _signs(device, *shape):
    return whole(device, *shape, limit=1, dtype=torch.bfloat16)


def case_epilogue_stores_transposed(device):
    def f(x, w, bias):
        return (x @ w + bias).relu().t().contiguous()

    return f, (_signs(device, M, K), _signs(device, K, M), _signs(device, M))


def case_operand_is_also_residual(device):
    def f(x, w, bias):
        return x + F.linear(x, w, bias)

    return f, (_signs(device, M, K), _signs(device, K, K), _signs(device, K))


def case_scales_and_ignored_addend(device):
    def f(c, nans, x, w):
        scaled = F.leaky_relu(torch.addmm(c, x, w, beta=-3.0, alpha=0.25), 0.5)
        return scaled, torch.addmm(nans, x, w, beta=0).relu()

    nans = _signs(device, N) * float("nan")
    return f, (_signs(device, N), nans, _signs(device, M, K), _signs(device, K, N))


def case_addend_has_wider_dtype(device):
    def f(x, w, c):
        return x.t() @ w + c

    return f, (_signs(device, K, M), _signs(device, K, N), torch.randn(M, N).to(device))


def case_sibling_outputs_stay_dense(device):
    def f(x, wq, wk, wv):
        return F.linear(x, wq), F.linear(x, wk), F.linear(x, wv)

    return f, (_signs(device, M, K), *(_signs(device, n, K) for n in (N, 72, 72)))


def case_expanded_batch_and_sliced_operand(device):
    def f(a, b):
        return torch.bmm(a, b[:, :, 8 : 8 + N]).relu()

    return f, (_signs(device, 1, M, K).expand(3, M, K), _signs(device, 3, K, N + 16))


def case_lines_of_odd_length(device):
    def f(x, w, y):
        return (x @ w).relu(), x.t() @ y

    return f, (_signs(device, M, K + 1), _signs(device, K + 1, N), _signs(device, M, N))


def case_equal_outputs_do_not_alias(device):
    def f(x, w):
        return (x @ w).relu(), (x @ w).relu(), x @ w > 0

    return f, (_signs(device, M, K), _signs(device, K, N))


def case_nan_wins_and_ties_take_first(device):
    def f(x, w, c):
        y = (x @ w + c).clamp(-5, 5)
        return y.amax(1), y.argmax(1), y.argmin(1)

    c = _signs(device, M, N)
    c[0, 0] = c[1, 17] = c[M - 1, N - 1] = c[3, 4] = c[3, 130] = float("nan")
    return f, (_signs(device, M, K), _signs(device, K, N), c)


def case_padding_stays_out_of_reductions(device):
    def f(x, w):
        y = (x @ w).float() + 100
        return y.sum(0), (-y).amax(0)

    return f, (_signs(device, M, K), _signs(device, K, N))


def case_downcast_round_trip_rounds(device):
    def f(x, w):
        y = (x @ w).float() * 37 + 1000
        return y - y.bfloat16().float()

    return f, (_signs(device, M, K), _signs(device, K, N))


def case_update_applies_once(device):
    def f(total, x, w):
        return total.addmm_(x, w)

    def later_calls(total, x, w):
        yield total, x, w

    f.later_calls = later_calls
    return f, (_signs(device, M, N), _signs(device, M, K), _signs(device, K, N))


def case_update_of_an_operand(device):
    def f(x, w):
        return x.copy_(x @ w)

    return f, (_signs(device, M, N), _signs(device, N, N))


def case_offset_and_sizes_change(device):
    def f(x, w):
        return (x @ w.t()).relu()

    pool = _signs(device, M * K + 8)

    def later_calls(x, w):
        for start in (8, 1):
            yield pool[start : start + M * K].view(M, K), w
        for rows in (M + 3, 9):
            yield _signs(device, rows, K), w

    f.later_calls = later_calls
    return f, (pool[: M * K].view(M, K), _signs(device, N, K))


def case_softmax_of_a_row_that_is_all_masked(device):
    def f(x, w, keep):
        return (x @ w).float().masked_fill(~keep, float("-inf")).softmax(-1)

    keep = torch.ones(M, N, dtype=torch.bool, device=device).tril(-1)
    return f, (_signs(device, M, K), _signs(device, K, N), keep)


def case_sizes_become_empty(device):
    def f(x, w, bias):
        y = (x @ w + bias).relu()
        return y, y.float().sum(0)

    def later_calls(x, w, bias):
        yield x[:0], w, bias
        yield x[:, :0], w[:0], bias
        yield x, w[:, :0], bias[:0]

    f.later_calls = later_calls
    return f, (_signs(device, M, K), _signs(device, K, N), _signs(device, N))


def case_weights_strides_and_scalars_change(device):
    def f(x, w, scale):
        return (x @ w).relu() * scale

    def later_calls(x, w, scale):
        yield x, w.neg_(), scale
        yield x, _signs(device, K, N), 4.0
        yield _signs(device, M, K + 8)[:, :K], _signs(device, N, K).t(), 0.5

    f.later_calls = later_calls
    return f, (_signs(device, M, K), _signs(device, K, N), 2.0)
