"""What is saved follows the format's own schema, whatever the classes are called."""

import json

import jsonschema
import pytest
from projects import ROOT
from pydantic import Field, TypeAdapter
from ruamel.yaml import YAML
from studies import line, scorer_for

import fabnb
from fabnb.formats.model_file import FORMAT, read_model, write_model
from fabnb.models.blend import Calibration
from fabnb.serving.scorer import Scorer
from fabnb.study.stored import Stored

SCHEMA = YAML(typ="safe").load(ROOT / "fabnb" / "formats" / f"model_{FORMAT}.yaml")
SHAPING = {"type", "enum", "const", "items", "prefixItems", "anyOf", "oneOf", "propertyNames"}


def shape(part, records):
    """A schema's keys and types, with each record in place of its name, and without any prose."""
    if isinstance(part, list):
        return [shape(inner, records) for inner in part]
    if not isinstance(part, dict):
        return part
    if "$ref" in part:
        return shape(records[part["$ref"].removeprefix("#/$defs/")], records)
    found = {key: shape(value, records) for key, value in part.items() if key in SHAPING}
    if "properties" in part:
        found["keys"] = {key: shape(value, records) for key, value in part["properties"].items()}
    elif "additionalProperties" in part:
        found["values"] = shape(part["additionalProperties"], records)
    return found


def written_by(kind):
    schema = TypeAdapter(kind).json_schema(mode="serialization")
    return shape(schema, schema.get("$defs", {}))


def test_the_classes_write_exactly_the_keys_and_types_of_the_schema():
    """If a field was only renamed, give it an alias. Any other change needs a new format."""
    assert written_by(Scorer) == shape(SCHEMA["$defs"]["whole_model"], SCHEMA["$defs"])


def test_a_saved_model_is_valid_and_names_no_class(tmp_path):
    scorer_for(line()).save(tmp_path)
    saved = json.loads((tmp_path / "model.json").read_bytes())
    jsonschema.validate(saved, SCHEMA)
    assert saved["fabnb"] == fabnb.__version__
    assert not [name for name in ("Scorer", "Blend", "Encoding") if name in json.dumps(saved)]

    saved["model"]["trust"]["renamed"] = saved["model"]["trust"].pop("chambers")
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(saved, SCHEMA)


def test_renaming_a_class_and_a_field_needs_no_migration(tmp_path):
    class PlattScaling(Stored):
        steepness: float = Field(alias="slope")
        intercept: float

    assert written_by(PlattScaling) == written_by(Calibration)
    write_model(Calibration(slope=2, intercept=1), tmp_path / "old")
    assert read_model(PlattScaling, tmp_path / "old").steepness == 2
    write_model(PlattScaling(steepness=2, intercept=1), tmp_path / "new")
    assert (tmp_path / "new").read_bytes() == (tmp_path / "old").read_bytes()
