"""A convolution's three gradients (dx, dw, dbias), tuned as one operation."""

import torch
import torch.nn.functional as F
from torch import Tensor

import rabbet

Gradients = tuple[Tensor, Tensor, Tensor]


@rabbet.tunable("example::convolution_backward")
def convolution_backward(dy: Tensor, x: Tensor, w: Tensor) -> Gradients:
    """For stride 1 and no padding."""
    dx, dw, dbias = torch.ops.aten.convolution_backward(
        dy, x, w, [w.size(0)], [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [True, True, True]
    )
    return dx, dw, dbias


@convolution_backward.choice("decomposition")
def as_products(dy: Tensor, x: Tensor, w: Tensor) -> Gradients:
    rows = dy.flatten(2)
    dx = F.fold(w.flatten(1).mT @ rows, x.shape[2:], w.shape[2:])
    dw = (rows @ F.unfold(x, w.shape[2:]).mT).sum(0).view_as(w)
    return dx, dw, dy.sum((0, 2, 3))


@convolution_backward.choice("fills")
def one_by_one(dy: Tensor, x: Tensor, w: Tensor, *, out: Gradients) -> None:
    dx, dw, dbias = out
    dx.copy_(F.conv_transpose2d(dy, w))
    dw.copy_(F.conv2d(x.transpose(0, 1), dy.transpose(0, 1)).transpose(0, 1))
    torch.sum(dy, (0, 2, 3), out=dbias)


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device, dtype = ("cuda", torch.bfloat16) if on_gpu else ("cpu", torch.float32)
    shapes = (4, 32, 16, 16), (4, 16, 18, 18), (32, 16, 3, 3)
    dy, x, w = (torch.randn(shape, device=device, dtype=dtype) for shape in shapes)
    print("gradients", *(list(g.shape) for g in convolution_backward(dy, x, w)))
    for name, microseconds, rejected in convolution_backward.timings(dy, x, w):
        print(f"{name:14}", rejected or f"{microseconds:.0f} us")


if __name__ == "__main__":
    main()
