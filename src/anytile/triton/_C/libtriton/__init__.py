"""It has no `ir`, as tools take that for a sign that they can read a kernel's TTIR."""
