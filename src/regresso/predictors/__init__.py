"""What a fitted model predicts with: a sum of terms or an ensemble, and its intervals."""
