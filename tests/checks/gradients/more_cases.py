"""Score checkers on the cases beyond `gradient_cases`."""

import sys

from tests.checks.gradients import fresh_cases, further_cases, hard_cases, unseen_cases
from tests.gradient_cases import score

CASES = [*hard_cases.CASES, *fresh_cases.CASES, *further_cases.CASES, *unseen_cases.CASES]

if __name__ == "__main__":
    sys.exit(score.main(CASES))
