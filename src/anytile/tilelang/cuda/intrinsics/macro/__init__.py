"""The emitters of matrix instructions."""
