// What the readers of quantized weights need to know of a model's layers, from its architecture's tensor map.

import { WeightsmithError } from '../errors.js';
import { architectureOfConfig } from '../models/index.js';
import { tensorMapOf } from '../models/shared/mlx.js';
import { completeSettings } from '../models/shared/settings.js';
import type { LayerFacts } from '../quant/read.js';
import { type Config, textConfig } from '../text/config.js';
import { shapesIn } from './translate.js';

/** A fault in the config is for a later step to report. */
function inputWidths(outer: Config): Map<string, number | undefined> {
  const architecture = architectureOfConfig(outer);
  if (!architecture) return new Map();
  try {
    const config = completeSettings(architecture, textConfig(outer).with({ vocab_size: 1 }));
    return new Map(
      tensorMapOf(architecture, config).flatMap((rule) => {
        const shapes = shapesIn(rule, rule.mlx.written);
        return rule.mlx.written.names.map((name, place) => [name, shapes[place]?.at(-1)] as const);
      }),
    );
  } catch (error) {
    if (error instanceof WeightsmithError) return new Map();
    throw error;
  }
}

export function layerFactsOf(config: Config): LayerFacts {
  return {
    conv1d: () => architectureOfConfig(textConfig(config))?.text.inputsFirst,
    inputWidths: () => inputWidths(config),
  };
}
