"""Time series forecasts, and the HTTP routes for entropy-randomized learning."""
