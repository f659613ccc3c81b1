"""Figures and self-contained HTML pages, from numbers computed elsewhere."""
