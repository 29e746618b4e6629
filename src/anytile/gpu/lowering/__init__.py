"""From block IR to thread IR."""
