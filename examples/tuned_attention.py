"""Attention's output and log-sum-exp, tuned among several implementations."""

import torch
from torch import Tensor

import rabbet

aten = torch.ops.aten


@rabbet.tunable("example::attention")
def attention(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    scores = q.float() @ k.float().mT * q.size(-1) ** -0.5
    return (scores.softmax(-1) @ v.float()).to(q.dtype), scores.logsumexp(-1)


@attention.choice("decomposition")
def compiled(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    scores = (q @ k.mT).float() * q.size(-1) ** -0.5
    return scores.softmax(-1).to(v.dtype) @ v, scores.logsumexp(-1)


# Each back end lays its log-sum-exp out in a way of its own, and all must give the reference's.
if torch.cuda.is_available():

    @attention.choice()
    def flash(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        output, logsumexp, *_ = aten._scaled_dot_product_flash_attention(q, k, v)
        return output, logsumexp

    @attention.choice()
    def cudnn(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        output, logsumexp, *_ = aten._scaled_dot_product_cudnn_attention(q, k, v, None, True)
        return output, logsumexp.view(q.shape[:-1])

else:

    @attention.choice()
    def flash_for_cpu(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        output, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v)
        return output, logsumexp.contiguous()


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device, dtype = ("cuda", torch.bfloat16) if on_gpu else ("cpu", torch.float32)
    q, k, v = (torch.randn(2, 4, 256, 64, device=device, dtype=dtype) for _ in range(3))
    output, logsumexp = torch.compile(lambda: attention(q, k, v), backend="rabbet")()
    print(f"output {list(output.shape)}, log-sum-exp {list(logsumexp.shape)}")
    for name, microseconds, rejected in attention.timings(q, k, v):
        print(f"{name:14}", rejected or f"{microseconds:.0f} us")


if __name__ == "__main__":
    main()
