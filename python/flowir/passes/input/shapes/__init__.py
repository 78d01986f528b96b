"""Guard the shapes that ops need, and simplify by what the guards establish."""
