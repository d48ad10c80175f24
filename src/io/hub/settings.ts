// The variables and files that huggingface_hub reads, in its order, so that one login serves both.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { WeightsmithError } from '../../errors.js';
import { decodeText } from '../../text/decode.js';
import { accessing } from '../descriptor.js';
import { basicAuthorization, parseHttpUrl, requireHttpUrl } from '../http/url.js';
import { statIfPresent } from '../local.js';

interface Login {
  readonly authorization: string;
  /** Where it came from, for messages: "the token in HF_TOKEN". */
  readonly description: string;
}

function variable(name: string): string | undefined {
  return process.env[name]?.trim() || undefined;
}

function isOn(value: string | undefined): boolean {
  return /^(1|on|yes|true)$/i.test(value ?? '');
}

/** Expands `~` and `$NAME`, which reach us as they are from a .env file or a container's settings. */
function pathVariable(name: string): string | undefined {
  return variable(name)
    ?.replace(/^~(?=$|[\\/])/, () => os.homedir())
    .replace(/\$(\w+)|\$\{(\w+)\}/g, (text, bare?: string, braced?: string) => variable(bare ?? braced ?? '') ?? text);
}

export function userCacheFolder(): string {
  return pathVariable('XDG_CACHE_HOME') ?? path.join(os.homedir(), '.cache');
}

function hubHome(): string {
  return pathVariable('HF_HOME') ?? path.join(userCacheFolder(), 'huggingface');
}

export function cacheFolder(): string {
  return pathVariable('HF_HUB_CACHE') ?? pathVariable('HUGGINGFACE_HUB_CACHE') ?? path.join(hubHome(), 'hub');
}

export function isOffline(): boolean {
  return isOn(variable('HF_HUB_OFFLINE') ?? variable('TRANSFORMERS_OFFLINE'));
}

const endpointText = (): string => variable('HF_ENDPOINT') ?? 'https://huggingface.co';

export function hubEndpoint(): URL {
  return requireHttpUrl(endpointText(), 'HF_ENDPOINT');
}

/** The trimmed text of a token or ref file, or undefined if it is absent or blank. */
export function readTrimmedText(file: string): string | undefined {
  if (!statIfPresent(file)?.isFile()) return undefined;
  return decodeText(accessing('read', file, () => fs.readFileSync(file))).trim() || undefined;
}

function bearerLogin(token: string, description: string): Login {
  const joined = token.replace(/[\r\n]/g, '');
  if (/^[!-~]+$/.test(joined)) return { authorization: `Bearer ${joined}`, description };
  const message = `Cannot use ${description}: it holds a space or a character that no token has. Copy it again.`;
  throw new WeightsmithError('usage', message);
}

export function hubLogin(): Login | undefined {
  const basic = basicAuthorization(hubEndpoint());
  if (basic) return { authorization: basic, description: 'the password in HF_ENDPOINT' };
  if (isOn(variable('HF_HUB_DISABLE_IMPLICIT_TOKEN'))) return undefined;
  for (const name of ['HF_TOKEN', 'HUGGING_FACE_HUB_TOKEN']) {
    const token = variable(name);
    if (token) return bearerLogin(token, `the token in ${name}`);
  }
  const saved = readTrimmedText(pathVariable('HF_TOKEN_PATH') ?? path.join(hubHome(), 'token'));
  return saved === undefined ? undefined : bearerLogin(saved, 'the token of the saved login');
}

/** Undefined if HF_ENDPOINT is no URL, which need not stop a job that reads from elsewhere. */
export function endpointIfValid(): URL | undefined {
  return parseHttpUrl(endpointText());
}

/** A plain URL gets the login only if it lies on the Hub's own origin. */
export function hubAuthorizationFor(url: URL): string | undefined {
  return url.origin === endpointIfValid()?.origin ? hubLogin()?.authorization : undefined;
}
