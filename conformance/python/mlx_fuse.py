"""For each job, saves a random adapter as mlx-lm's trainer does, and runs mlx-lm's fuse on it."""
import json
import sys
from pathlib import Path

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm import fuse
from mlx_lm.tuner.utils import linear_to_lora_layers
from mlx_lm.utils import load_model

mx.set_default_device(mx.cpu)

for job in json.loads(sys.argv[1]):
    mx.random.seed(0)
    config = {"fine_tune_type": "lora", "num_layers": 16, "lora_parameters": {"dropout": 0.0, **job["lora"]}}
    model, _ = load_model(Path(job["base"]))
    model.freeze()
    linear_to_lora_layers(model, config["num_layers"], config["lora_parameters"])
    trained = tree_flatten(model.trainable_parameters())
    tensors = {name: value + 0.002 * mx.random.normal(value.shape) for name, value in trained}
    mx.save_safetensors(str(Path(job["adapter"], "adapters.safetensors")), tensors)
    Path(job["adapter"], "adapter_config.json").write_text(json.dumps(config))
    sys.argv = ["fuse", "--model", job["base"], "--adapter-path", job["adapter"], "--save-path", job["merged"]]
    sys.argv += job.get("flags", [])
    fuse.main()
