"""Compiler passes, in one package for each phase."""
