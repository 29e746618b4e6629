"""Analyses, which read a function and change nothing. `index` is the way in for integers."""
