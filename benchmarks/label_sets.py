"""Large label sets, and what TGI's default cap of 5 top tokens costs. The server is the stand-in."""

from os.path import commonprefix

import numpy as np
import torch
from transformers import DynamicCache

from benchmarks.tasks import SMALL, RememberedEmbeddings, classifier_for, command_line, draws, load_task, print_table
from langchain_bayespe import TGI, Transformers
from langchain_bayespe.backends.local.onednn import lay_out_weights
from langchain_bayespe.stats import fit_combiner, metrics
from tests.servers.models import RealModel, Scores
from tests.servers.tgi import TGIStandIn


class PrefixCachedModel(RealModel):
    """Reuses the start of an earlier prompt, as TGI does, so that the run takes minutes and not hours."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        lay_out_weights(self.model.model, torch.float32)
        self._caches = {}

    @torch.inference_mode()
    def predict(self, tokens: list[int]) -> Scores:
        wording = tuple(tokens[:40])
        earlier, cache = self._caches.pop(wording, ([], DynamicCache()))
        shared = len(commonprefix([earlier, tokens[:-1]]))  # noqa: RUF071 (lists of tokens, not paths)
        if shared < len(earlier):
            cache.crop(shared - len(earlier))
        hidden = self.model.model(torch.tensor([tokens[shared:]]), cache=cache).last_hidden_state
        self._caches = dict([*self._caches.items()][-9:]) | {wording: (tokens, cache)}
        logits = self.model.lm_head(hidden[0, -1]).double()
        return Scores(range(len(logits)), logits.numpy(), logits.logsumexp(0).item())


def fitted_metrics(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    results = []
    for fit, test in draws(len(y)):
        probabilities = fit_combiner(scores[fit], y[fit]).predict_proba(scores[test])
        results.append((metrics.nll(probabilities, y[test]), metrics.accuracy(probabilities, y[test])))
    return np.mean(results, axis=0)


def cost_of_the_cap(arguments, local, server) -> None:
    table = []
    for name in ("trec", "dbpedia", "clinc"):
        task = load_task(arguments.data, name)
        inputs, y = task.inputs[: arguments.rows], task.y[: arguments.rows]
        exact, capped = (classifier_for(task, model, arguments.cache).label_scores(inputs) for model in (local, server))
        exact, capped = fitted_metrics(exact, y), fitted_metrics(capped, y)
        table.append([name, exact[0], capped[0], capped[0] / exact[0], exact[1], capped[1]])
    print_table(["Task", "NLL, local", "NLL, top 5", "Ratio", "Accuracy, local", "Accuracy, top 5"], table)


def many_labels(arguments, server) -> None:
    embeddings, table = RememberedEmbeddings(), []
    for name, prompts, splits in (
        ("clinc", 5, draws(arguments.rows)),
        ("banking77", 2, [(range(385), range(385, 635))]),
    ):
        task = load_task(arguments.data, name)
        settings = {"instructions": [task.instruction] * prompts}
        bare = classifier_for(task, server, arguments.cache, method="uniform", **settings).batch(
            task.inputs[: arguments.rows]
        )
        accuracies = []
        for fit, test in splits:
            classifier = classifier_for(task, server, arguments.cache, embeddings=embeddings, **settings)
            classifier.fit(*task.rows(fit))
            accuracies.append(metrics.accuracy(classifier.predict_proba(task.rows(test)[0]), task.y[test]))
        table.append([name, len(fit), np.mean(accuracies), np.mean([each["calls"] for each in bare]) / prompts])
    print_table(["Task", "Fitting rows", "Accuracy with embeddings, top 5", "Requests a prompt"], table)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--rows", type=int, default=150)
    arguments = parser.parse_args()
    with TGIStandIn(PrefixCachedModel(SMALL), model_id="SmolLM2-360M", record=False) as stand_in:
        server = TGI(stand_in.url, timeout=300, deadline=600, max_concurrency=4)
        cost_of_the_cap(arguments, Transformers(SMALL, dtype="float32"), server)
        many_labels(arguments, server)
