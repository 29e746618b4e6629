"""Stand-ins for the original's wrappers of outside tools."""
