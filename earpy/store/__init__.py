"""The accounts' database."""
