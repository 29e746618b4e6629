"""Compares the types and values of scalar expressions with those of an installed original."""
