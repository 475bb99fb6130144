import numpy as np

from tests.sftl_lightning.helpers import waves
from tests.tcmbn_lightning.report.test_report import HOSTILE


def test_a_tensors_report_sets_it_beside_the_last_value(lightning):
    frame = waves(times=40).drop_duplicates(["site", "sensor", "time"]).replace({"site": {waves().site[0]: HOSTILE}})
    frame.to_csv("waves.csv", index=False)
    options = "--data.modes=[site, sensor]", "--model.tuning_passes=0", "--report=true"
    page = (lightning("fit", "--config=tensor", "--data.path=waves.csv", *options).folder / "report.html").read_text()
    changes = frame.groupby(["site", "sensor"]).value.diff()[frame.time >= frame.time.iloc[len(frame) // 2]]
    assert f"against {np.sqrt((changes**2).mean()):.4g} from repeating" in page
    assert (page.count("<img"), "&lt;img src=x" in page) == (2, True)
