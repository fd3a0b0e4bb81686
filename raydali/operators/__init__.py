"""Each operator, declared once. Operators work out shapes and parameters on the host; kernels apply them."""
