"""NVIDIA's back end, as far as libraries ask about it."""
