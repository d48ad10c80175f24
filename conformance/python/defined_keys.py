"""Calls each `add_` method of gguf-py's writer, and prints every key that comes of it with its type and its value."""
import inspect
import json

from gguf import GGUFValueType, GGUFWriter

SCALARS = {"int": 1, "float": 1.0, "bool": True, "str": "1"}
SAMPLES = {**SCALARS, **{f"Sequence[{name}]": [value] for name, value in SCALARS.items()}}


def type_name(field):
    if field.type != GGUFValueType.ARRAY:
        return field.type.name.lower()
    return f"{(field.sub_type or GGUFValueType.get_type(field.value[0])).name.lower()}[]"


writer = GGUFWriter(None, "llama")
for name, method in inspect.getmembers(writer, inspect.ismethod):
    parameters = inspect.signature(method).parameters
    samples = [SAMPLES.get(str(each.annotation).split(" | ")[-1]) for each in parameters.values()]
    # Those with a key or a layer's name among their parameters write whatever they are told to.
    if name.startswith("add_") and samples and None not in samples and not {"key", "dense"} & set(parameters):
        method(*samples)

fields = writer.kv_data[0].items()
print(json.dumps([{"key": key, "type": type_name(field), "value": field.value} for key, field in fields]))
