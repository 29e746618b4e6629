"""Kept for libraries that import Gluon."""
