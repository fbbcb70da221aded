"""Values, errors and protocols that every other layer shares. No I/O."""
