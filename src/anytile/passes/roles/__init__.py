"""Runs warp roles on a target that has no warps, by letting them take turns at their waits."""
