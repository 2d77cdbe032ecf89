"""The elastic net on standardised columns, of which the first is the constant."""
