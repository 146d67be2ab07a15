"""Settings of the experiment on the tradeoff between norms (Figure 2). The paper states none."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from codim.config.fields import Rising, Section


class Tradeoff(Section):
    dimensions: Rising[Annotated[int, Field(ge=2, le=2000)]] = [2, 5, 10, 25, 50, 100]
    """Figure 2 trains networks to be robust under L∞ on two concentric spheres, and measures them under L2. These are
    the dimensions d of its input space."""
    retrainings: PositiveInt = 5
    """The number of Figure 2's networks in each dimension."""
    samples: PositiveInt = 5000
    """The number of training points on each sphere."""
    hidden_units: PositiveInt = 200
    """The width of the network's one hidden ReLU layer."""
    epochs: PositiveInt = 30
    """The number of passes over the training set. The budget of training rises to its full size over the first half."""
    learning_rate: PositiveFloat = 0.01
    """Adam's learning rate at the start. It falls linearly to 0."""
    share_of_reach: Annotated[float, Field(gt=0, le=1)] = 0.8
    """The L∞ budget of training, as a share of 1/√d, which is the largest budget that any classifier could
    withstand."""
    effort: PositiveFloat = 0.1
    """Scales the length of the search for each point's nearest error. These networks are hard to solve: at 1, more
    points get an exact answer, but the search takes far longer."""
