"""The target."""
