"""The parts of DALI's `experimental` package that raydali offers."""
