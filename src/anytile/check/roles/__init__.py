"""Checks hand-written warp roles: their barriers, and what those order in shared memory."""
