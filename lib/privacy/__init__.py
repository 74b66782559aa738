"""Hiding chosen words in speech."""
