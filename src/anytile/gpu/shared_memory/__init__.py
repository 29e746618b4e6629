"""Shared memory: how tiles lie in it, where buffers go, and the barriers between their uses."""
