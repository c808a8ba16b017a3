"""Quadrature nodes and samplers for the solver."""
