"""Answers: checking and storing them, and watching them as they are written."""
