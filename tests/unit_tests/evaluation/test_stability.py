import math
import re
from dataclasses import replace

import pytest

from langchain_bayespe import ConfigurationError, FakeModel, InputError, stability
from tests.support import TEAMS, classifier

EXAMPLES = [f"example {number}" for number in range(6)], TEAMS * 2
TEST = [f"ticket {number}" for number in range(4)], ["billing", "billing", "billing", "sales"]


class Copycat(FakeModel):
    """Repeats the answer of the last example."""

    async def read(self, prompt, labels):
        shown = re.findall(r"Answer: (\w+)", prompt.text)
        return await super().read(replace(prompt, input=shown[-1] if shown else ""), labels)


def test_accuracy_follows_the_examples_that_are_shown():
    result = stability(classifier(Copycat({team: team for team in TEAMS})), *EXAMPLES, *TEST, k=3)
    by_kind = {kind: [each.examples for each in result.trials if each.varies == kind] for kind in result.spread}
    first, second, third = by_kind["number"][-1]
    assert by_kind["number"] == [(), (first,), (first, second), (first, second, third)]
    assert by_kind["order"] == [(first, second, third), (second, third, first), (third, first, second)]
    assert sorted(by_kind["choice"]) == [(row,) for row in range(6)]

    bare, *others = result.trials
    assert bare.fairness == pytest.approx(math.log(3))
    for trial in others:
        assert trial.accuracy == TEST[1].count(EXAMPLES[1][trial.examples[-1]]) / 4
        assert trial.fairness < 0.1
    assert result.spread["choice"] == 0.75
    assert "75 with the choice" in " ".join(str(result).split())


def test_bad_input_is_refused_before_any_call():
    triage = classifier()
    with pytest.raises(InputError, match="not among the test rows; got 0"):
        stability(triage, *TEST, *TEST)
    with pytest.raises(InputError, match="no test rows"):
        stability(triage, *EXAMPLES, [], [])
    with pytest.raises(ConfigurationError, match="k must"):
        stability(triage, *EXAMPLES, *TEST, k=0)
    assert not triage.model.prompts
