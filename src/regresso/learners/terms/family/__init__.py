"""What only a likelihood family needs of a fit of terms."""
