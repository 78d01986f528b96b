"""Raise the forms that front ends emit to `linalg_ext` ops."""
