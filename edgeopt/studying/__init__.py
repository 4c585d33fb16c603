"""The search over recipes for the best model within a budget."""
