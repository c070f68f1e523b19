"""Apply a trained model: predictions, explanations, metrics and their output formats."""
