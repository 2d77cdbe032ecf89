"""The library's remedies, which name Python's arguments, as they are put on the command line.

Where no flag does what an argument does, the remedy is left out or points to Python.
"""

import re

_IN_OTHER_WORDS = {
    # Formulas and responses
    r"Supply (your own|a function of your own) with env=(\{.*\})?\.$": "Your own functions need Python.",
    r"Give long vectors through env=": "Long vectors need Python",
    r'Give it "treatment" in contrasts=\.$': "Use --contrasts COL=treatment.",
    r'use family="(\w+)"\.$': r"use --family \1.",
    r'With two levels, use output="logistic"\.$': "With two levels, use --model glm --family binomial.",
    # Standard errors and tests
    r'With cluster=, vcov may be "HC0" or "HC1"': "With --cluster, --vcov may be HC0 or HC1",
    r'Use vcov="HC1"\.$': "Use --vcov HC1.",
    r"Use type=2\.$": "Use --type 2.",
    r'drop1\(\) and confint\(method="profile"\) still apply': "The tests of betahat anova still apply",
    # Searches that do not converge
    r"as in start=\{'(.*)': 1\}\.$": r"as in --start \1=1.",
    r"^start names ": "--start names ",
    r"named in start=\.$": "named in --start.",
    r"Pass start=\.$": "Give --start.",
    r"Try another start, bounds, or": "Try another --start, or",
    r"Pass start=, add an intercept, or use another link": "Add an intercept, or use another --link",
    r"Try another link, fewer terms, or start=": "Try another --link, or fewer terms",
    r"Raise decay or max_steps, or use fewer nodes.*": "Raise --decay, or give --hidden fewer nodes.",
    r" If the predictors should matter, hold out more rows, or give validation=None\.$": "",
    r"^validation=\S+ (can hold out .*) Give validation=None.*": r"A network \1 Use another --model.",
    # Selection
    r"Use eliminate\(\), which": "Use --method eliminate, which",
    r'Set max_size (.*), or use method="forward"': r"Set --max-size \1, or use --method lasso",
    r" Give lambdas=\.$": "",
    r"lm, glm, penalized, regsubsets and a Gaussian glmnet": "lm, glm, subsets and a Gaussian lasso",
    # Prediction
    r"^back_transform undoes": "--back-transform undoes",
    r'Use kind="confidence" for the mean, or simulate\(\).*': "Use --interval confidence for the mean.",
    r"Give weights for others\.$": "Give --weights for others.",
    r"To open a file of data, use bh\.read\.$": "The model comes first, and then the data.",
    r" load opens a saved model; bh\.datasets\.load gives the example data\.$": "",
}


def with_flags(message: str) -> str:
    for remedy, other in _IN_OTHER_WORDS.items():
        message = re.sub(remedy, other, message)
    return message
