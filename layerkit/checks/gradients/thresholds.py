"""Every number by which the checker decides something, with its reason.

Steps are relative: a step of h moves each element by h times its share of the direction, which is
about the element's own size. A *spacing* is the distance from one float to the next. Most values
are powers of two, and separate two regimes that lie orders of magnitude apart.
"""

import numpy as np

# Floats

#: The spacing of float64 at 1.
EPSILON = float(np.finfo(np.float64).eps)
#: The significant bits of float32, float16 and bfloat16.
SHORT_FLOAT_BITS = (24, 11, 8)
#: No slope is trusted beyond this share of itself. It is float32's spacing, so that a float32
#: constant in backward passes, and with DEVIATIONS it stays below one part in a million.
PRECISION = 2.0**-23
#: The same for a layer that is found to compute in float16 or bfloat16.
HALF_PRECISION = 2.0**-9
#: The few operations of a layer that computes in a short float err by this many of its spacings.
SPACINGS_PER_LAYER = 4
#: So this is the precision of one that computes in float32.
FLOAT32_PRECISION = SPACINGS_PER_LAYER * PRECISION
#: A long sum, or the same sum in another order, errs by up to this many spacings.
SPACINGS_PER_SUM = 16
#: Relative noise above this is a half float's: it lies midway between float32's and float16's.
HALF_PRECISION_NOISE = 2.0**-15
#: A gradient within this factor of its dtype's largest value may overflow on the way.
OVERFLOW_HEADROOM = 16
#: By inputs of this size, every exponential gate has saturated in float64.
SATURATING_INPUT = 2.0**10

# Verdicts

#: A disagreement counts beyond this many deviations; chance gives that twice in a billion.
DEVIATIONS = 6.0
#: A pass needs the power to see a lost factor of two, the mildest of the common gross mistakes.
WEAKEST_PASS = 0.5
#: Errors of 1e-5 must show, so a resolution that is coarser than a fifth of that is followed up.
SHARP_RESOLUTION = 2e-6
#: A single element is followed up well before an error of WEAKEST_PASS could hide in it.
SHARP_ELEMENT_RESOLUTION = WEAKEST_PASS / 8
#: A gradient counts as zero only if a slope of this size would have shown.
LARGEST_UNSEEN_SLOPE = WEAKEST_PASS / 4
#: Forward counts as still along a direction if this share of its outputs never changes.
STILL_OUTPUTS = 1 / 2

# Cost

#: Up to this many elements, extra measurements are cheap enough to take without need.
SMALL_ARRAY = 10_000
#: Scans over all steps for one larger leaf; with their tests they stay within 150 forward calls.
SCANS_PER_LARGE_LEAF = 3
#: A kink costs a scan at a point nearby, and as many calls again in jitters.
SCANS_PER_KINK = 2
#: The median of a sample of this size is within a few percent of the whole array's.
MEDIAN_SAMPLE = 500
#: Outputs are read in blocks of this many, which keeps the temporaries in the cache.
OUTPUTS_PER_BLOCK = 4096
#: From this many on, reading a scan of them all takes longer than finding one block that is wrong.
MANY_OUTPUTS = 100_000

# Groups of leaves

#: With fewer leaves than this, a group saves too few calls to pay for its tries on a doubt.
FEWEST_IN_GROUP = 6
#: Factors for the quick steps. A whole model bends sooner than a layer, and some of its thousands
#: of ReLUs lie within those steps of their kink;
FINER_GROUP_STEPS = (1 / 16, 1 / 128, 1 / 1024)
#: and some of its parameters move the outputs by little more than their rounding.
COARSER_GROUP_STEPS = (16, 128)
#: A model's float32 gradient is measured on its own only if it differs from the float64 one at this
#: many further points too. Each costs five calls, where the measurement costs hundreds per leaf.
FURTHER_FLOAT32_POINTS = 3
#: They lie 128 spacings of float32 away, so that their rounding errors are independent.
FURTHER_FLOAT32_STEP = 2.0**-16

# Directions

#: An array of tiny values moves by at most this many times its typical size, or even the finest
#: step would jump over all of its structure.
TINY_INPUT_REACH = 2**12
#: A step small enough to leave the domain only from its very edge.
EDGE_STEP = 2.0**-44
#: The largest step times this stays below 1, so an element moves as far as it can toward zero.
LONGEST_REACH = 3
#: Far beyond the quick steps, so a point nearby is clear of the kinks; and beyond bfloat16's
#: spacing, so ties part there too.
NEARBY = 2.0**-5
#: Where the domain is narrow, the way to a point nearby is divided by each of these in turn.
NEARBY_RETREATS = (1, 64, 4096)
#: A mask of −inf outlasts a step of this size, and a pole such as log 0 does not.
MASK_STEP = 2.0**-8

# Central differences

#: Two steps at which float64's rounding and an ordinary curvature both stay near 1e-10.
QUICK_STEPS = np.array([2.0**-18, 2.3 * 2.0**-18])
#: The quick steps suffice for an output whose uncertainty is within this share of its slope.
QUICK_UNCERTAINTY = 8 * PRECISION
#: They must suffice for this share of the outputs; the rest may have slopes that nearly cancel.
QUICK_OUTPUTS = 0.999
#: If fewer than one output in this many moves, they may stand on stairs wider than those steps.
OUTPUTS_PER_MOVING_ONE = 10
#: All steps, as powers of two. The finest moves a float64 by a few hundred spacings. The coarse
#: ones lie close together, because half precision leaves little room between noise and curvature.
STEP_EXPONENTS = np.array([*range(-44, -15, 4), -13, *range(-11, -1)], float)
#: Each step is multiplied by a number in this range, so that none keeps time with forward's stairs.
STEP_VARIATION = (0.85, 1.15)
#: Up to this pair of steps, near 1e-6, curvature is far below float64's rounding.
LAST_FINE_PAIR = 5
#: Steps whose ratio is below this are close: extrapolation removes most of their difference.
CLOSE_STEP_RATIO = 3
#: At most this share of that difference is then left as truncation error.
CLOSE_STEP_TRUNCATION = 1 / 2
#: One departure from a smooth course is a small sample, so this many times its size is allowed.
UNPREDICTED_MARGIN = 2
#: A coarser estimate must lie within this many summed uncertainties of the finer one.
STEP_AGREEMENT = 4.0
#: Noise above this share of the outputs' range is a fast oscillation, and cannot be averaged.
LARGEST_NOISE = 1 / 8
#: One-sided slopes that differ by less than this share of their mean are no kink.
SMALLEST_KINK = 1e-4
#: A slope is infinite if it grows over this many of the finest pairs of steps,
DIVERGENCE_PAIRS = 4
#: each time by this factor, as that of x log x does, the slowest in use,
DIVERGENCE_GROWTH = 1.02
#: while the change itself does not shrink toward the coarser step, as noise sometimes would.
DIVERGENCE_STEADINESS = 0.999

# Stairs

#: Stairs up to a few spacings of bfloat16 may be rounding; wider ones are the layer's own shape.
WIDEST_STAIR = 2.0**-5
#: Stairs within a few spacings of float32 are too fine to be meant,
FINEST_MEANT_STAIR = 2.0**-21
#: if they are also this low beside the outputs, unlike those of a count.
LOWEST_MEANT_STAIR = 8 * FINEST_MEANT_STAIR
#: Steps double, so a stair may be first seen at this many times its width or height.
STAIR_OVERSHOOT = 2
#: Float16 stairs may stand on float32 ones. No layer rounds to more formats than that.
NESTED_STAIRS = 2
#: A smooth bend grows with the square of the step, or at an inflection with this power.
SMOOTH_BEND_POWER = 3
#: A bend is abrupt if it is this many times what curvature and noise allow.
ABRUPT_BEND = 2
#: Noise explains a bend of up to this many times its own size.
NOISE_PER_BEND = 8
#: An output is still straight while its bend is within this share of its change. An exponential
#: outgrows any power too, but only once it is no longer straight.
STRAIGHT_BEND = 1 / 8
#: Halvings that tell a jump from a kink, unless that lies in the last 16,000th of the interval.
JUMP_HALVINGS = 15
#: A jump is at least this share of the bend: more stairs than that would have shown earlier.
LOWEST_JUMP = 1 / 256
#: In two halvings a kink's height falls to a quarter, and a jump's stays; this lies between.
LASTING_JUMP = 1 / 2
#: If more than this share of the stepped outputs has no slope, the jumps are a sawtooth.
SAWTOOTH_OUTPUTS = 1 / 2

# Telling a short float from a quantiser

#: The values of this many outputs are enough to show a grid or a float format,
OUTPUTS_SAMPLED = 200
#: and the changes of this many to sharpen the estimate of a grid's spacing.
OUTPUTS_FOR_SPACING = 8
#: A quotient this near to an integer is one; far above float64's error, far below chance.
WHOLE_NUMBER = 1e-6
#: A count of grid cells is known to this many spacings of float64.
GRID_SPACINGS = 64
#: A grid's spacing must match the measured jump, and its counts be known, to this share.
GRID_MATCH = 0.01
#: A spacing that two decimal digits give to this share is decimal.
DECIMAL_MATCH = 1e-9
#: Times a constant, a short float's significand may count up to this many more bits of cells.
SCALED_FLOAT_BITS = 2
#: The last bit is looked at in the smallest quarter of the values, and in at least eight.
SMALLEST_VALUES_DIVISOR, FEWEST_SMALLEST_VALUES = 4, 8
#: A float sets its last bit in half of its values, and a fixed grid in none of the small ones.
ODD_SIGNIFICANDS = 0.25
#: Just before and just past the midpoint between two floats, in spacings.
BEFORE_MIDPOINT, PAST_MIDPOINT = 0.499, 0.501
#: Forward jumps at that midpoint if this share of its change happens there,
SUDDEN_CHANGE = 1 / 4
#: in this share of the outputs that change at all.
SUDDEN_OUTPUTS = 0.9

# The vector-Jacobian test

#: An upstream scale far enough from 1 to trip a clipped or flushed gradient, and safe in float32.
WIDE_UPSTREAM_SCALE = 2.0**20
#: The same for half precision, which would overflow.
NARROW_UPSTREAM_SCALE = 2.0**3
#: A layer whose precision is finer than this has no half float inside.
FULL_PRECISION = 100 * PRECISION
#: Even float16 holds upstream gradients that differ by this factor side by side.
NARROWEST_BAND = 2.0**8
#: More bands of outputs than this would cost many calls for outputs that hardly matter.
MOST_BANDS = 6
#: Up to this many outputs, a test of each one alone costs about as much as a scan of all steps.
FEW_OUTPUTS = 64
#: A slope whose terms cancel is known no better than one of this share of the typical slope.
CANCELLED_SLOPE = 1 / 32
#: With aligned signs, errors that the outputs share add up; this many times their sum is allowed.
SHARED_ERRORS = 1.5
#: Terms that underflow inside backward are lost, and later factors may magnify the loss by this.
UNDERFLOW_MAGNIFIED = 2.0**10
#: No error counts below this, which is 16,000 spacings of a subnormal float64.
SMALLEST_ERROR = 2.0**-1060
#: A sum of squares between these bounds has neither underflowed nor overflowed.
SAFE_SQUARES = (1e-280, 1e280)
#: A solver in backward may stop at an absolute tolerance of 1e-12, which leaves up to this error.
SOLVER_RESIDUAL = 1e-10

# A backward that is declared to be approximate

#: The root mean square over this many upstream gradients is within a third of its true value,
UPSTREAMS = 8
#: so this many times the declared accuracy is allowed,
ACCURACY_MARGIN = 1.5
#: and this many times the uncertainty of the slopes, which is an upper bound already.
ACCURACY_DEVIATIONS = 2
#: Steps above this may stride over the stairs of a solver's forward.
COARSE_STEP = 2.0**-14

# Screening

#: An error of this share of the whole gradient makes a point a candidate,
SCREEN_ERROR = 1e-6
#: or in a short float, this many times the root of its spacing.
SCREEN_MARGIN = 2
#: Multiples of the usual step: a finer one avoids kinks, and a coarser one noise.
SCREEN_STEPS = (1, 1 / 16, 8)

# Explaining a disagreement

#: Factors for the upstream gradient that change every rounding, and so show backward's own.
ODD_FACTORS = (0.53, 0.61, 0.67, 0.71, 0.79, 0.83, 0.89, 0.97)
#: Factors that change no rounding, so that a linear backward scales exactly.
EXACT_FACTORS = (-1.0, 0.25, 4.0)
#: Scaling is at fault if it moves the claim by this share of the error,
SCALING_SHARE = 1 / 4
#: and addition if it does by this share, and by the second of the claim's terms.
ADDITION_SHARE, ADDITION_TERMS = 1 / 8, 1 / 32
#: Backward may round by this many times the layer's precision, relative to its terms.
FAIR_ROUNDING = 32
#: A gate that is stuck on its last digit explains no more than this, even in bfloat16.
LARGEST_STUCK_ERROR = 4 * HALF_PRECISION
#: An output that is this many times less certain in the second measurement is left out of it,
#: or it would drown all the others.
LESS_CERTAIN = 8
#: Kinks within the step explain an error if they move backward's mean by this share of it.
BLUR_SHARE = 1 / 2

# Kinks

#: A little beyond the finest steps: a jitter crosses the kinks that they cannot resolve.
JITTER = 2.0**-38
#: Pairs of opposite jitters. One pair already sees both sides of every simple kink.
FEW_PAIRS = 4
#: Before a verdict rests on not having seen a gradient, this many more pairs look for it.
MANY_PAIRS = 16
#: These miss a side that one jitter in twenty reaches once in 500,000 times.
MOST_PAIRS = 128
#: Their sizes. Uneven ones reach the narrow sides of stacked kinks; and among so many jitters, the
#: usual size has too few floats to land on, so some would still be tied.
UNEVEN_JITTERS = (2.0**5, 2.0**10)
#: A few jitters miss the extreme gradients, so their range is widened by this many widths.
JITTER_MARGIN = 2.0
#: Over a stair's width the gradient changes smoothly too, so a wide margin would hide much.
STAIR_MARGIN = 0.5
#: The jitters' range need only come within this share of what a comparison allows.
JITTER_SLACK = 1 / 2
#: On stairs, a jitter goes this many of their widths, to be sure of reaching the next one.
STAIR_JITTER = 2
#: Steps for one-sided slopes: fine enough to cross only the kink at the point itself.
KINK_STEPS = QUICK_STEPS / 16
#: A kink has the same two slopes at these wider steps, which noise has not.
WIDER_KINK_STEPS = QUICK_STEPS / 3
#: Slopes that differ by less than this share of a kink's jump count as the same.
SAME_SLOPE = 1e-3
#: One of three tied elements is the median of this many directions once in 60,000 times.
SMOOTHNESS_DIRECTIONS = 11
#: A mistake at a kink, or a NaN, is in the formula, so it shows at the first few places tried.
PLACES_TRIED = 3

# Diagnosis

#: Up to this many elements are each measured on their own.
ELEMENTS_MEASURED = 256
#: Of a larger region, this many are sampled; that gives the wrong share to within a tenth.
ELEMENTS_SAMPLED = 32
#: A region of up to twice that many costs little more, and is measured whole.
REGION_MEASURED = 2 * ELEMENTS_SAMPLED
#: The rows and columns around the worst element of a large array that are measured for drawing.
WINDOW = (3, 5)
#: Far enough that a ratio which fits by chance at one point no longer does.
ELSEWHERE = 2.0**-3
#: An error must be this many times what is allowed to have a cause; else anything would fit.
CLEAR_ERROR = 2
#: Backward is right around a kink if it errs there by under this share of its error on it.
RIGHT_AROUND_KINK = 1 / 4
#: This many wrong elements must all keep one use's share, for overwriting to be the cause.
OVERWRITTEN_ELEMENTS = 6
#: A use's share is kept whole if backward has it to this precision, which half floats reach.
WHOLE_SHARE = 1 / 100
#: An error shows its form only in the elements where it is this many times what is allowed,
CLEAR_DIFFERENCE = 30
#: and in this many more of those than the form has free factors.
SPARE_ELEMENTS = 2
#: The form is sought along every set of this many last axes.
AXES_TRIED = 5
#: Wrong elements on one side of zero are mentioned if that would happen by chance so rarely.
CONFINED_BY_CHANCE = 1 / 20
#: Forward is flat if this share of the elements has no slope; a quantiser's scale gives a few one.
FLAT_ELEMENTS = 3 / 4
#: It is stepped if a small move leaves this share of its outputs as they were.
STEPPED_OUTPUTS = 0.9
#: An error below this may be a solver's, so the report mentions the option for those.
SMALL_ERROR = 0.01
#: A factor matches a length only if it is known to this fraction of the gap to the next length.
LENGTH_MATCH = 0.1

# The contract's comparisons

#: Two runs of the same arithmetic agree to this, even where threads change the order of a sum.
SAME_ARITHMETIC = 1e-6
#: Two routes to one result, as with and without a graph, agree to this even in float32.
SAME_RESULT = 1e-4
#: Another layout changes the order of sums, which may be in float16 inside the layer.
SAME_REORDERED = 4e-3
#: Inputs are nudged by about float32's rounding, to see how far that alone moves the results.
NUDGE = 1e-6
#: One nudge is a small sample of the rounding, so this many times its effect is allowed.
NUDGE_MARGIN = 30
#: Two values must differ in the same way this many times, or forward may just be random.
REPEATS = 4
#: At a derived input, an error below this share of the usual gradient is put down to rounding.
NEGLIGIBLE = 1e-9
#: Mistakes at large inputs are gross, while their products magnify a saturated gate's noise.
NEGLIGIBLE_AT_LARGE_INPUTS = 1e-5
#: A backward that rounds its input to float32 errs by 1e-4 at a mean of 1,000.
NEGLIGIBLE_AT_LARGE_MEAN = 1e-3
#: An output this many times larger than at the example lies on a pole,
POLE_GROWTH = 1e12
#: unless the inputs have grown by more than this factor.
INPUT_GROWTH = 10
#: Forward is ill-conditioned if this relative change of its inputs moves an output by this share,
CHAOS_STEP, CHAOS_CHANGE = 1e-10, 1e-5
#: and by more than this many roundings.
CHAOS_ROUNDINGS = 100
