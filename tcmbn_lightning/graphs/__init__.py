"""Which labels go together: from a covariance to a sparse precision matrix, and from that to a graph."""
