"""Training, model selection, evaluation and the model file. It imports no web or SQL code."""
