"""The trained model, its card and its file format."""
