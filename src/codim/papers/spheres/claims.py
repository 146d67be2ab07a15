"""Claims of Adversarial Spheres (Gilmer et al. 2018), as a published summary of that paper reports them."""

from functools import partial

from codim.papers.claim import Claim, above, below, near
from codim.papers.spheres import quantities as measure
from codim.papers.spheres.quantities import final

_SOURCE = "Adversarial Spheres, second-hand from a summary"
_ONE_RUN = "One training run, whose batch size and learning rate the summary does not give."
_START = f"{_ONE_RUN} Nor does it give the initial weights: on short runs, larger ones than ours erred far less."
_PASSES = (
    "The summary does not say how many passes were made over that set, and the result depends on it. "
    "We judge the last snapshot, and the figure shows the earlier ones."
)
_RELU, _SLICES, _QUADRATIC = ("spheres_relu",), ("spheres_slices",), ("spheres_quadratic",)
_BOUND, _MNIST = ("spheres_bound",), ("spheres_mnist",)
_trained = partial(Claim, needs="paper")  # about a network that saw 50 million points
_on_fixed_set = partial(final, variant="fixed_set")

# fmt: off
CLAIMS = [
    _trained(
        "spheres-relu-no-errors", _SOURCE, "The ReLU network makes no error on 20 million fresh points.",
        "0", "Error rate on the worse sphere", below(1e-6), _RELU,
        partial(final, quantity=measure.counted_error), caveat=_START,
    ),
    _trained(
        "spheres-relu-attack", _SOURCE, "The manifold attack still finds errors on the spheres.",
        "found", "Share of starts that reach an error", above(0.9), _RELU,
        partial(final, quantity=measure.attack_success), caveat=_ONE_RUN,
    ),
    _trained(
        "spheres-relu-distance", _SOURCE, "The mean distance to an error is 0.18.",
        "0.18", "The attack's mean distance", near(0.18, 0.05), _RELU,
        partial(final, quantity=measure.mean_distance), caveat=_ONE_RUN,
    ),
    Claim(
        "spheres-closest-pair", _SOURCE, "The closest pair of 10,000 random points is 1.25 apart.",
        "1.25", "Distance on the inner sphere", near(1.25, 0.05), _RELU, measure.closest_pair,
        caveat="One draw, with no interval.", trained=False,
    ),
    _trained(
        "spheres-errors-are-near", _SOURCE, "Errors are far nearer to a point than other samples are.",
        "0.14", "The attack's mean distance over the closest pair's", below(0.25), _RELU,
        measure.distance_over_closest_pair, "conclusion", "The attack bounds that distance from above.",
    ),
    _trained(
        "spheres-low-dimensions", _SOURCE, "Below 100 dimensions the attack fails.",
        "fails", "Share of starts that reach an error", below(0.05), _RELU,
        measure.success_in_low_dimensions, caveat=_ONE_RUN, enough=measure.trained_long_in_low_dimensions,
        takes="a network below 100 dimensions with the paper's amount of training (the config key "
        "spheres.long_dimensions)",
    ),
    _trained(
        "spheres-slices-round", _SOURCE, "In random planes the decision boundary is nearly a circle.",
        "nearly circular", "Its greatest radius over its least", below(1.1), _SLICES, measure.roundness,
        caveat=_ONE_RUN,
    ),
    _trained(
        "spheres-slices-spike", _SOURCE, "Along adversarial directions it runs well past the outer sphere.",
        "well past", "Its greatest radius over R", above(1.2), _SLICES, measure.protrusion, caveat=_ONE_RUN,
    ),
    _trained(
        "spheres-quadratic-perfect", _SOURCE, "50 million fresh points make the quadratic network perfect.",
        "0", "Number of αᵢ out of range", below(0.5), _QUADRATIC,
        partial(final, quantity=measure.axes_out_of_range, variant="online"),
        caveat=_ONE_RUN,
    ),
    _trained(
        "spheres-quadratic-axes", _SOURCE, "A set of a million points leaves 325 of 500 αᵢ out of range.",
        "325", "Number of αᵢ out of range", near(325, 50), _QUADRATIC,
        partial(_on_fixed_set, quantity=measure.axes_out_of_range), caveat=_PASSES,
    ),
    _trained(
        "spheres-quadratic-rate", _SOURCE, "That network's estimated error rate is 1e-20.",
        "-20", "log₁₀ of the normal estimate", near(-20, 3), _QUADRATIC,
        partial(_on_fixed_set, quantity=partial(measure.log10_error, method="normal")),
        caveat=_PASSES,
    ),
    _trained(
        "spheres-quadratic-attack", _SOURCE, "The attack finds errors of that network.",
        "found", "Share of starts that reach an error", above(0.9), _QUADRATIC,
        partial(_on_fixed_set, quantity=measure.attack_success),
        caveat=f"{_PASSES} A start on a sphere that has no error at all counts as a failure.",
    ),
    _trained(
        "spheres-accurate-yet-wrong", _SOURCE, "A network can be all but perfect with most αᵢ out of range.",
        "no error in 10 million", "log₁₀ of the least exact error rate of such a snapshot", below(-7),
        _QUADRATIC, measure.error_while_mostly_wrong, "conclusion",
    ),
    Claim(
        "spheres-ignored-input", _SOURCE, "At n = 2000, an error of 1e-14 allows ignoring 62% of the input.",
        "0.62", "The largest share that can be ignored", near(0.62, 0.02), _QUADRATIC,
        partial(measure.ignorable, dimension=2000, error=1e-14),
        caveat="The summary does not say how the threshold was set; ours is the best one.", trained=False,
    ),
    Claim(
        "spheres-under-bound", _SOURCE, "No network's errors are farther away than the cap bound allows.",
        "a theorem", "Mean distance over the bound", below(1), _BOUND, measure.share_of_bound, "conclusion",
        "Exact for quadratic networks; for the others, the attack's distance and a counted rate.",
    ),
    Claim(
        "spheres-near-bound", _SOURCE, "Every architecture comes fairly close to that bound.",
        "fairly close", "Mean distance over the bound", above(0.5), _BOUND, measure.share_of_bound,
        caveat="For ReLU networks the attack may overstate the distance.",
    ),
    Claim(
        "spheres-mnist-variance", _SOURCE, "A few principal directions hold most of MNIST's variance.",
        "most", "Share of the first 20", above(0.5), _MNIST, partial(measure.leading_variance, components=20),
        trained=False,
    ),
    Claim(
        "spheres-mnist-half-space", _SOURCE, "On MNIST, a half-space as error set beats the spheres' bound.",
        "comparatively high", "Distance along the first direction at 1% error, over the bound", above(2),
        _MNIST, partial(measure.top_half_space, share=0.01), "conclusion",
        "The bound is that of a sphere with MNIST's dimension and total variance.", trained=False,
    ),
]
# fmt: on
