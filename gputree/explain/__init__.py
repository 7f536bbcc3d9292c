"""Fitted models in words."""
