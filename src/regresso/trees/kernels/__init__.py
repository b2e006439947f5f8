"""The compiled loops that grow trees and take rows down them. Importing any of them loads Numba."""
