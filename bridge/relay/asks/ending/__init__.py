"""Ending an ask, and the deadlines and repairs that lead to it."""
