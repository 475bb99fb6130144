"""SFTL's arithmetic, on numbered objects and standardised values. It knows nothing of tables or of Lightning.

Shapes use M for the modes, R for the largest rank, D for the size of an object's state, and W = R + R(R + 1)/2 for a
packed row: a vector, then the lower triangle of a symmetric matrix, row by row.
"""
