"""Which thread holds which element of a tile, and how that is chosen."""
