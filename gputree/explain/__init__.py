"""Fitted models in words and pictures, and their SHAP values."""
