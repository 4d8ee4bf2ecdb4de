"""Instance, group and layer norm."""
