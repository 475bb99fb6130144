from functools import partial

import pandas as pd
import pytest

from streamkit.errors import UserError
from tcmbn_lightning import SyntheaData
from tests.helpers import as_rows, loaded_file, write_files
from tests.tcmbn_lightning.sources.helpers import assert_holds, days

loaded_synthea = partial(loaded_file, source=SyntheaData)
HEADER = "START,STOP,PATIENT,ENCOUNTER,CODE,DESCRIPTION\n"
FILES = {
    "output/csv/conditions.csv": HEADER + "1970-01-05,,p,a,01,Cough\n1970-01-21,,p,b,01,cough\n",
    "output/csv/medications.csv": HEADER + "1970-01-03T12:00:00Z,,p,a,7,Syrup\n1970-01-31,,p,,7,Syrup\n",
}
VISITS = "a,1970-01-02,p,9,Visit\nunused,1970-01-10,p,8,Check\n"


def test_without_encounters_an_event_is_at_its_earliest_row():
    write_files(FILES)
    events = {(2.5, "Cough [01]"), (2.5, "Syrup [7]"), (20, "Cough [01]"), (30, "Syrup [7]")}
    assert {row[1:] for row in as_rows(loaded_synthea("output"))} == events


@pytest.mark.parametrize("header", ["Id,START", "ID,DATE"])
def test_encounters_give_the_time_and_a_label_of_their_own(header):
    write_files(FILES | {"output/csv/encounters.csv": f"{header},PATIENT,CODE,DESCRIPTION\n{VISITS}"})
    data = loaded_synthea("output")
    events = {(1, "Visit [9]"), (1, "Cough [01]"), (1, "Syrup [7]"), (20, "Cough [01]"), (30, "Syrup [7]")}
    assert {row[1:] for row in as_rows(data)} == events
    assert data.schema.groups == ["condition", "medication", "encounter"]


def test_half_an_export_is_refused():
    write_files({"conditions.csv": FILES["output/csv/conditions.csv"]})
    with pytest.raises(UserError, match=r"medications.csv is missing"):
        loaded_synthea(".")


@pytest.mark.parametrize("name", ["synthea", "synthea_current"])
def test_the_real_exports_equal_a_reading_by_pandas(real_data, name):
    folder = real_data(name)
    rows = pd.concat(pd.read_csv(folder / f"{kind}.csv", dtype=str) for kind in ("conditions", "medications"))
    times = days(rows.START).groupby(rows.ENCOUNTER.array).min()
    if name == "synthea_current":
        visits = pd.read_csv(folder / "encounters.csv", dtype=str).rename(columns={"Id": "ENCOUNTER"})
        rows = pd.concat([rows, visits[visits.ENCOUNTER.isin(rows.ENCOUNTER)]])
        times = days(visits.set_index("ENCOUNTER").START)
    labels = rows.groupby("CODE").DESCRIPTION.transform("min") + " [" + rows.CODE + "]"
    assert_holds(loaded_synthea(folder), rows.assign(entity=rows.PATIENT, time=rows.ENCOUNTER.map(times), label=labels))


def test_patients_give_birth_sex_and_death_unless_that_is_turned_off():
    write_files(FILES | {"output/csv/patients.csv": "Id,BIRTHDATE,DEATHDATE,GENDER\np,1960-01-01,1970-02-10,F\n"})
    events = loaded_synthea("output").events
    assert (events.ends.tolist(), events.side.of_entities.values.tolist()) == ([40], [-3653, 1])
    assert loaded_synthea("output", attributes=False).events.side is None
    assert len(as_rows(loaded_synthea("output", where="group == 'condition' and time < '1970-02-01'"))) == 2
