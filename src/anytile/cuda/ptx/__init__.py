"""From thread IR to PTX."""
