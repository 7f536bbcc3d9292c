"""A small language on Numba: routines, structs, vectors and teams. Only here are its private parts used."""
