"""The indices of the k largest or smallest elements."""
