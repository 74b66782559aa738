"""Recovering the true transcript, and detecting attacks."""
