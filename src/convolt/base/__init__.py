"""What every room shares: errors, dtypes, targets."""
