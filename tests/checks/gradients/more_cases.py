"""Score checkers on the cases beyond `gradient_cases`."""

import sys

from tests.checks.gradients import fresh_cases, further_cases, hard_cases, later_cases, unseen_cases
from tests.gradient_cases import score

CASES = [
    case
    for part in (hard_cases, fresh_cases, further_cases, unseen_cases, later_cases)
    for case in part.CASES
]

if __name__ == "__main__":
    sys.exit(score.main(CASES))
