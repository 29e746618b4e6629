"""Programs make a cuBLAS handle as they are imported, to time it beside their kernels."""

from anytile import lacking as _lacking


class cublas:
    class CublasLt:
        """It can be made, but multiplies nothing."""

        matmul = gemm = _lacking.name("triton._C.libtriton.nvidia.cublas")

        def __init__(self, workspace: object) -> None:
            pass
