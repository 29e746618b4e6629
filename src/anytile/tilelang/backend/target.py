"""The target, which is always shown as CUDA. A kernel runs where its arrays live."""

__all__ = ["determine_target"]


def determine_target(target: object = "auto", return_object: bool = False) -> object:
    """Gives "cuda" for "auto", and any other target as it is."""
    return "cuda" if target == "auto" else target
