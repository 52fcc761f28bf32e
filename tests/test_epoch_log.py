import re

import pytest
from helpers import ADIN_OVERRIDES
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


@pytest.mark.parametrize(("overrides", "epoch_count"), [([], 2), (ADIN_OVERRIDES, 4)], ids=["dccdn", "adin"])
def test_short_epochs_log_losses_and_remaining_time(train, tmp_path, overrides, epoch_count):
    history = train("out", *overrides, "data.targets", "[]")["history"]
    expected = [entry["losses"]["identity"] for entry in history]
    pattern = rf"^Epoch (\d)/{epoch_count}  identity (\S+) .* eta (\d:\d\d:\d\d)$"
    epochs, losses, etas = zip(*re.findall(pattern, (tmp_path / "out/train.log").read_text(), re.MULTILINE))
    assert list(map(int, epochs)) == list(range(1, epoch_count + 1)) and etas[-1] == "0:00:00"
    assert list(map(float, losses)) == pytest.approx(expected, abs=1e-4)
    events = EventAccumulator("out").Reload().Scalars("Train/identity")
    assert [event.value for event in events] == pytest.approx(expected)
