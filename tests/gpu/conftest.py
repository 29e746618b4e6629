"""CUDA is the target that runs these."""

from tests.cuda.conftest import check, layouts, texts  # noqa: F401
