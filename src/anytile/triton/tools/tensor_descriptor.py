"""Tensor descriptors that are made on the host."""

from anytile.triton._host.wrappers import TensorDescriptor
