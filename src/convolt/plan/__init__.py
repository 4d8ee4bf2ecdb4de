"""A plan as plain data, and the engine file that holds it."""
