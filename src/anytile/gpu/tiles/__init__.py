"""Rewrites that fit tile IR to a GPU, before anything is laid out."""
