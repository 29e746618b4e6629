"""Autotuning."""

from anytile.tilelang._host.autotuner import AutoTuner, autotune, set_autotune_inputs

__all__ = ["AutoTuner", "autotune", "set_autotune_inputs"]
