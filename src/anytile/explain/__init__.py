"""Shows what each kernel of a program was compiled to, and why."""
