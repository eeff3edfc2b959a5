"""The scikit-learn estimators. They hold parameters and attributes, and leave the work to other modules."""
