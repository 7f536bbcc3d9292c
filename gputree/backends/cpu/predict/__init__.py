"""Predictions and SHAP values."""
