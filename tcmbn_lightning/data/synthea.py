"""Synthea's synthetic patients, as a plain events table."""

from tcmbn_lightning.data.module import EventsData
from tcmbn_lightning.data.simulator import Shape


class SyntheaData(EventsData):
    """Patients' conditions and medications from a plain events table, or simulated events of Table 1's shape."""

    set_name = "synthea"
    simulated_shape = Shape(2500, 43, 300.0, {"condition": 130, "medication": 102}, one_of_each_group=False)
