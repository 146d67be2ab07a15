"""Settings of the experiment on the tradeoff between norms (Figure 2). The paper states none."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from codim.config.fields import Rising, Section


class Tradeoff(Section):
    dimensions: Rising[Annotated[int, Field(ge=2, le=2000)]] = [2, 5, 10, 25, 50, 100]
    """Dimensions of the space that holds the two spheres."""
    retrainings: PositiveInt = 5
    """Networks per dimension."""
    samples: PositiveInt = 5000
    """Training points on each sphere."""
    hidden_units: PositiveInt = 200
    """Width of the one hidden layer."""
    epochs: PositiveInt = 30
    """Passes over the training set. The budget rises over the first half."""
    learning_rate: PositiveFloat = 0.01
    """For Adam. It falls linearly to 0."""
    share_of_reach: Annotated[float, Field(gt=0, le=1)] = 0.8
    """The L∞ budget of training, as a share of the L∞ reach 1/√d."""
    effort: PositiveFloat = 0.1
    """Of the search for exact radii. These networks are hard: at 1, fewer points stay open, and it takes far longer."""
