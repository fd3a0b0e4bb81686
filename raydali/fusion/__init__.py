"""Work that several operators share, as plain data: image plans and formulas."""
