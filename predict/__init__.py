"""A saved model, or bare class names, applied to new videos."""
