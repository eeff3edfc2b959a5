"""The scikit-learn estimators for `gpukm.methods`. They hold parameters and attributes, and compute nothing."""
