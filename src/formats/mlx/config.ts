// The config.json of an MLX model, from its source's and from the types that its tensors were given.
import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { withDtype } from '../../checkpoint/side-files.js';
import { type AffineScheme, affineOf, MLX_MXFP4 } from '../../quant/mlx/index.js';
import type { TypedTensor } from '../../tensor/draft.js';
import { type Role, roleOfMatrix } from '../../tensor/roles.js';
import { CONFIG_NAME } from '../../text/config.js';
import { parseDocument } from '../../text/json-document.js';
import type { MlxDraft } from './draft.js';
import { adaptForMlx, type ModeScheme, mlxConfigText, setQuantization, setTied } from './settings.js';

export interface MlxConfigRequest {
  /** Absent for an MLX source whose tensors were not matched to a tensor map. */
  readonly draft?: Pick<MlxDraft, 'model' | 'hasHead'>;
  readonly tensors: readonly TypedTensor[];
  /** The scheme to state once. Modules on any other are listed. */
  readonly scheme?: AffineScheme;
  readonly floatType?: string;
  /** The roles that are listed whatever their scheme, as mlx-lm lists its routers. */
  readonly listed?: readonly Role[];
}

const MXFP4_SCHEME: ModeScheme = { bits: 4, group: 32, mode: 'mxfp4' };

/** config.json made true of these tensors. */
export function mlxConfig(
  { config, configText }: Pick<HfCheckpoint, 'config' | 'configText'>,
  { draft, tensors, scheme, floatType, listed }: MlxConfigRequest,
): string | undefined {
  if (config instanceof Error) throw config;
  if (configText === undefined) return undefined;
  const document = parseDocument(
    floatType === undefined ? configText : withDtype(configText, floatType),
    config?.location ?? CONFIG_NAME,
  );
  if (draft) {
    adaptForMlx(document, draft.model.architecture, draft.model.config);
    setTied(document, !draft.hasHead);
  }
  const modules = tensors.flatMap((tensor) => {
    const { name, dtype } = tensor;
    const own = dtype === MLX_MXFP4 ? MXFP4_SCHEME : affineOf(dtype);
    return own
      ? [
          {
            name: name.replace(/\.weight$/, ''),
            scheme: own,
            isListed: listed?.includes(roleOfMatrix(tensor)) ?? false,
          },
        ]
      : [];
  });
  setQuantization(document, modules, scheme);
  return mlxConfigText(document);
}
