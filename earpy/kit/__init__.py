"""The researcher's kit: evaluating and replaying policies, and learning models."""
