"""The driver of NVIDIA's back end."""

from anytile.triton._host.driver import NvidiaDriver as CudaDriver
