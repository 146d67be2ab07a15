"""The same study on a user's own data and model."""
