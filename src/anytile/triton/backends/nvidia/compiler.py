"""The options of NVIDIA's back end. Its other names lead into Triton's own compiler."""

from anytile.triton._host.backends import BackendOptions as CUDAOptions
from anytile.triton._host.backends import BaseBackend as CUDABackend
from anytile.triton._host.backends import min_dot_size
