"""Asking the model whether its own answer is correct (Tonolini et al., 2024, appendix C.1)."""

import numpy as np

from langchain_bayespe.ensemble.ensemble import Ensemble
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.prompts.variants import Example
from langchain_bayespe.running.bulk import for_each
from langchain_bayespe.running.steps import all_or_raise
from langchain_bayespe.stats.arrays import renormalise
from langchain_bayespe.task.answers import Answers
from langchain_bayespe.task.rows import Rows

_QUESTION = "Is the above answer correct? Answer yes or no."


async def self_assessed(ensemble: Ensemble, rows: Rows, first: Answers) -> Answers:
    """The first prompt's answer gets the probability of "yes", and the other labels share the rest."""
    prompter = await ensemble.prompter()
    answers = first.probabilities.argmax(axis=1)

    def question(row: int) -> Prompt:
        text = rows.texts[row]
        [examples] = prompter.examples.for_input(text, [0], hide_self=True)
        # Rendering the input as a solved example puts the answer in the model's own turn.
        solved = prompter.variants[0].render(text, [*examples, Example(text=text, label=answers[row])])
        return Prompt((*solved.turns[:-1], _QUESTION), "Answer:", input=text)

    readings = all_or_raise(
        await for_each(
            len(answers),
            lambda row: prompter.scorer.read(question(row), ("yes", "no")),
            window=prompter.window(1),
            stop_on_error=True,
        )
    )
    yes, no = np.exp(renormalise(np.array([reading.scores for reading in readings]))).T
    n_labels = first.probabilities.shape[1]
    probabilities = np.where(answers[:, None] == np.arange(n_labels), yes[:, None], no[:, None] / (n_labels - 1))
    return Answers.of(probabilities, first.calls + np.array([reading.calls for reading in readings]), first.answered)
