// Chooses each GGUF tensor's type from a preset, rules and llama-quantize's flags.

import { type Warning, warningIf } from '../errors.js';
import { groupBy } from '../group-by.js';
import { typeThatFits } from '../quant/ggml/index.js';
import type { Chosen } from '../quant/requantize.js';
import { encodingOf, rowLength } from '../tensor/encoding.js';
import type { TensorInfo } from '../tensor/weight.js';
import { describeTensors } from '../text/phrases.js';
import { assignFittingRules, assignRules } from './assign.js';
import { isPlainMatrix, isQuantizable, LOOKUP_TABLES } from './exemptions.js';
import { isEmbedding, isHead, Mix, PER_LAYER_EMBEDDING } from './mix.js';
import type { ModelTraits, Preset } from './presets.js';
import { describeRule, type Rule, type RuleList } from './rules.js';

/** Of the tensors that are no plain matrices, those that llama.cpp multiplies or looks up like any other. */
export function runsInAnyType({ name }: TensorInfo): boolean {
  return /ffn_gate_inp(_shexp)?\.weight$/.test(name) || LOOKUP_TABLES.includes(name);
}

/** All that decides the types of a GGUF's tensors. The fields after `rules` are llama-quantize's flags. */
export interface Recipe {
  readonly preset?: Preset;
  readonly rules?: RuleList;
  readonly pure?: boolean;
  readonly leaveOutputTensor?: boolean;
  readonly outputTensorType?: string;
  readonly tokenEmbeddingType?: string;
}

type Choice = Pick<Chosen, 'dtype' | 'reason' | 'misfit'>;

/** Applies a recipe to one model, tensor by tensor in loader order. */
export class TypeChooser {
  readonly #recipe: Recipe;
  readonly #model: ModelTraits;
  readonly #mix: Mix | undefined;
  readonly #ruleOf: ReadonlyMap<string, Rule>;
  readonly #ruleWarnings: readonly Warning[];
  readonly #overruled: { readonly name: string; readonly cause: string }[] = [];
  readonly #ruled: TensorInfo[] = [];

  constructor(recipe: Recipe, model: ModelTraits, tensors: readonly TensorInfo[]) {
    const { preset, pure, rules } = recipe;
    const isMixed = preset && !pure && encodingOf(preset.base).kind === 'quantized';
    const names = tensors.map(({ name }) => name);
    const obstacle = (tensor: TensorInfo, type: string): string | undefined => runtimeObstacle(tensor, type, model);
    // Under llama.cpp's reading, what a rule cannot change is told by `rule-ignored`.
    const assignment =
      rules?.reading === 'segments'
        ? assignFittingRules(rules, tensors, obstacle, { castsFp8: true })
        : rules && assignRules(rules, names);
    this.#recipe = recipe;
    this.#model = model;
    this.#mix = isMixed ? new Mix(preset, model, tensors) : undefined;
    this.#ruleOf = assignment?.ruleOf ?? new Map();
    this.#ruleWarnings = assignment?.warnings ?? [];
  }

  /** Undefined for a tensor that keeps its type. */
  next(tensor: TensorInfo): Choice | undefined {
    const wanted = this.#wanted(tensor);
    if (!wanted) return undefined;
    const columns = rowLength(tensor.shape);
    const dtype = typeThatFits(wanted.dtype, columns);
    if (dtype === wanted.dtype) return wanted;
    const misfit = `rows of ${columns} do not fit ${wanted.dtype}'s blocks of ${encodingOf(wanted.dtype).blockValues}`;
    return { dtype, reason: `${wanted.reason}, but ${misfit}`, misfit };
  }

  /** What there is to say of the rules, once every tensor has been asked about. */
  warnings(): Warning[] {
    const overruled = [...groupBy(this.#overruled, ({ cause }) => cause)].map(([cause, tensors]) => ({
      code: 'rule-ignored',
      message: `Rules do not apply to ${describeTensors(tensors)}: ${cause}.`,
    }));
    const { preset, rules } = this.#recipe;
    const isFloatType = preset && encodingOf(preset.base).kind === 'float';
    const differsFromLlamaCpp = rules?.reading === 'search' && isFloatType && this.#ruled.length > 0;
    const message = `Rules were applied to ${describeTensors(this.#ruled)}. llama-quantize ignores them under a float type.`;
    return [...this.#ruleWarnings, ...overruled, ...warningIf(differsFromLlamaCpp, 'rules-applied', message)];
  }

  #wanted(tensor: TensorInfo): Choice | undefined {
    const { preset, rules, leaveOutputTensor, outputTensorType, tokenEmbeddingType } = this.#recipe;
    const rule = this.#ruleOf.get(tensor.name);
    const ruled = rule && { dtype: rule.type, reason: describeRule(rule) };
    const overrule = (dtype: string, cause: string): void => {
      if (rule && rule.type !== dtype) this.#overruled.push({ name: tensor.name, cause });
    };

    const isExempt = !isQuantizable(tensor, this.#model);
    if (isExempt && rule && rules?.reading === 'segments') return ruled;
    const isLeft = leaveOutputTensor && isHead(tensor);
    if (isLeft || isExempt) {
      overrule(tensor.dtype, isLeft ? '--leave-output-tensor comes first' : 'llama.cpp never quantizes them');
      return rule?.type === tensor.dtype ? ruled : undefined;
    }
    // The table for each layer is large, so a rule that names it wins over the flag.
    const isNamedTable = rule && tensor.name === PER_LAYER_EMBEDDING && !this.#model.followsB9222;
    const flagged =
      (isEmbedding(tensor) && !isNamedTable && byFlag('--token-embedding-type', tokenEmbeddingType)) ||
      (isHead(tensor) && byFlag('--output-tensor-type', outputTensorType));
    if (flagged) {
      overrule(flagged.dtype, `${flagged.reason} comes first`);
      return flagged;
    }
    if (ruled) {
      this.#ruled.push(tensor);
      // llama.cpp does not count a ruled tensor, which shifts the preset for later layers. A recipe leaves them be.
      if (rules?.reading === 'segments') this.#mix?.next(tensor);
      return ruled;
    }
    const tiedHead = this.#mix?.servesAsHead(tensor) && byFlag('--output-tensor-type', outputTensorType);
    if (tiedHead || !preset) return tiedHead || undefined;
    const ofTable = isEmbedding(tensor) || isHead(tensor) ? preset.tables : undefined;
    return { dtype: ofTable ?? this.#mix?.next(tensor) ?? preset.base, reason: `type ${preset.name}` };
  }
}

function byFlag(flag: string, dtype: string | undefined): Choice | undefined {
  return dtype === undefined ? undefined : { dtype, reason: flag };
}

function runtimeObstacle(tensor: TensorInfo, type: string, model: ModelTraits): string | undefined {
  if (isPlainMatrix(tensor, model) || type === tensor.dtype || type === 'F32' || runsInAnyType(tensor))
    return undefined;
  const found = `makes ${tensor.name} ${type}, which llama.cpp cannot run: it needs that tensor as F32.`;
  return `${found} The rule matches no other kind of tensor, so remove it or give it f32.`;
}
