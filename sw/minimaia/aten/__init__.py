"""Runs PyTorch's ATen operators on a device, for `torch.compile` and for the eager device alike. Internal.

`dispatch` hands an operator to its lowering, which queues steps on values. When the outermost operator or
graph ends, the steps are fused and given to the kernels. Importing this package registers nothing.
"""
