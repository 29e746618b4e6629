"""Private. What any GPU needs: lays tiles out over threads, and lowers them to one thread."""
