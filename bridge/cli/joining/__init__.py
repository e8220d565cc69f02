"""Commands that make an agent of an existing program."""
