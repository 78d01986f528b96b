"""Tools that find what is wrong by compiling and running programs."""
