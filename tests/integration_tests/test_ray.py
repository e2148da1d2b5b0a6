import os
import signal
from pathlib import Path

from langchain_bayespe import FakeModel
from tests.support import classifier, rows, stated_odds


def test_a_killed_worker_loses_no_row(tmp_path, monkeypatch):
    triage = classifier(min_confidence=0.8).fit(*rows(50))
    triage.save(tmp_path / "triage.json")
    texts, killed = [*rows(200, seed=1)[0], ""], tmp_path / "killed"

    def dies_once_midway(text):
        if text == texts[120] and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return stated_odds(text)

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps the cluster on loopback.
    # Without this file, Ray asks cloud metadata services where it runs, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    import ray  # It reads these settings on import.

    from integrations.ray.classify import classify

    with ray.init(address="local", num_cpus=3, include_dashboard=False, object_store_memory=200 * 2**20):
        dataset = ray.data.from_items(
            [{"id": row, "text": text} for row, text in enumerate(texts)], override_num_blocks=8
        )
        labelled = classify(dataset, tmp_path / "triage.json", lambda: FakeModel(dies_once_midway), batch_size=25)
        *results, empty = sorted(labelled.take_all(), key=lambda row: row["id"])
    assert killed.exists()
    assert [(row["predicted"], row["confidence"]) for row in results] == [
        (each["label"], each["confidence"]) for each in triage.batch(texts[:-1])
    ]
    assert "empty" in empty["error"]
