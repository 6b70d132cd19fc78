"""Losses and distances. An empty distance takes the 1-norm, since `vector_norm` refuses some others."""

import torch
from torch import Tensor

from .building import composes


@composes("_cdist_forward")
def distances(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(
        a[..., None, :] - b[..., None, :, :], p if a.numel() * b.numel() else 1, -1
    )


@composes("_pdist_forward")
def distances_within(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], p if x[1:].numel() else 1, -1)


@composes("multilabel_margin_loss_forward", widens=False)
def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """PyTorch's decomposition adds a loss for each place after a row's last label. Its kernel does not."""
    rows, labels = torch.atleast_2d(x, target)
    is_label = (labels < 0).cumsum(-1) == 0
    chosen = rows.gather(-1, torch.where(is_label, labels, 0))
    classes = torch.arange(rows.shape[-1], device=x.device)
    is_target = (torch.where(is_label, labels, -1)[:, :, None] == classes).any(1)
    margins = (1 - chosen[:, :, None] + rows[:, None]).relu()
    counted = is_label[:, :, None] & ~is_target[:, None]
    loss = (torch.where(counted, margins, 0).sum((1, 2)) / rows.shape[-1]).reshape(x.shape[:-1])
    reduced = (torch.clone, torch.mean, torch.sum)[reduction](loss)
    return reduced, is_target.to(x.dtype).reshape(target.shape)
