"""The cells that PyTorch's LSTM and GRU call on any device but the CPU, made of ordinary operators.

They take the products of the input and of the state with their weights. Autograd differentiates their parts,
so their last result, which is only for PyTorch's fused gradients, is empty.
"""

import torch
from torch import Tensor


def lstm(
    of_input: Tensor,
    of_state: Tensor,
    cell: Tensor,
    bias: Tensor | None = None,
    state_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    admit, forget, new, emit = (_biased(of_input, bias) + _biased(of_state, state_bias)).chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
    return emit.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def _gru(
    of_input: Tensor,
    of_state: Tensor,
    state: Tensor,
    bias: Tensor | None = None,
    state_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    x, h = _biased(of_input, bias).chunk(3, 1), _biased(of_state, state_bias).chunk(3, 1)
    reset, keep = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    new = (x[2] + reset * h[2]).tanh()
    return (state - new) * keep + new, state.new_empty(0)


def _biased(product: Tensor, bias: Tensor | None) -> Tensor:
    return product if bias is None else product + bias.to(product.dtype)


CELLS = {
    torch.ops.aten._thnn_fused_lstm_cell.default: lstm,
    torch.ops.aten._thnn_fused_gru_cell.default: _gru,
}
