"""Copies an F32 GGUF with its vectors as F16, as some converters write them."""
import sys

from gguf import GGUFReader, GGUFWriter

reader = GGUFReader(sys.argv[1])
writer = GGUFWriter(sys.argv[2], reader.fields["general.architecture"].contents())
for key, field in reader.fields.items():
    if not key.startswith(("GGUF.", "general.architecture")):
        writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
for tensor in reader.tensors:
    writer.add_tensor(tensor.name, tensor.data.astype("float16") if tensor.data.ndim == 1 else tensor.data)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
