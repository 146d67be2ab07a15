"""Faults that the user can mend."""


class UserError(ValueError):
    """Its message names the cause and the remedy, so the workflow shows it without a traceback."""


class NonFiniteScores(ValueError):
    """A model returned NaN or infinite scores."""
